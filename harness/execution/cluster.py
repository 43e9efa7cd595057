"""The pool of Dask workers. They read the run's folder, and send each result to the driver as it comes."""

import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Event
from typing import NamedTuple

from distributed import Client, Future, KilledWorker, Queue, Security

from harness import progress
from harness.execution.local_workers import local_scheduler
from harness.execution.pool import Emit, Task
from harness.execution.worker import StudyPlugin, perform
from harness.refusal import Refusal
from harness.study import Study

CONNECT_SECONDS, POLL_SECONDS = 15, 0.25
NO_WORKER = (
    "{} has no worker. Waiting for one to join; Slurm jobs that have ended are replaced only under `adapt`. "
    "Ctrl-C stops the run, and keeps what was finished."
)
ADVICE = "Use fewer --workers or a lower --batch-size; what was finished is kept."


class _Running(NamedTuple):
    future: Future
    receive: Emit
    worker: str


class Cluster:
    def __init__(self, client: Client, name: str, least: int, may_work: Callable[[], bool]) -> None:
        self._client, self._name, self._least, self._may_work = client, name, least, may_work
        self.results = Queue(name, client)
        self._running: dict[str, _Running] = {}
        self._has_workers, self._has_ended = True, Event()

    @property
    def workers(self) -> int:
        return max(self._least, len(self._client.nthreads()))

    def run(self, tasks: Iterable[tuple[Task, Emit]]) -> None:
        """A task goes only to an idle worker. Dask would queue one for each of a busy worker's threads."""
        waiting = iter(tasks)
        upcoming = next(waiting, None)
        while upcoming or self._running:
            for worker in self._idle_workers():
                if upcoming:
                    self._submit(*upcoming, worker)
                    upcoming = next(waiting, None)
            self._has_ended.wait(POLL_SECONDS)
            self._has_ended.clear()
            self._collect()

    def _idle_workers(self) -> list[str]:
        """The task of a worker that has died is on another than it was sent to."""
        processing = self._client.processing()
        if self._has_workers and not processing and self._least == 1:
            progress.say(NO_WORKER.format(self._client.scheduler.address))
        self._has_workers, busy = bool(processing), {task.worker for task in self._running.values()}
        return [
            w for w, keys in processing.items() if w not in busy and self._running.keys().isdisjoint(keys)
        ]

    def _submit(self, task: Task, receive: Emit, worker: str) -> None:
        key = f"{type(task).__name__.lower()}-{uuid.uuid4().hex}"
        # As bytes, so that the scheduler need not import what a task is made of.
        future = self._client.submit(
            perform, self._name, key, pickle.dumps(task), key=key, workers=[worker], allow_other_workers=True
        )
        future.add_done_callback(lambda _: self._has_ended.set())
        self._running[key] = _Running(future, receive, worker)

    def _collect(self) -> None:
        """A task that has ended has all its results in the queue, so that is read after looking."""
        ended = [key for key, task in self._running.items() if task.future.done()]
        for key, result in map(pickle.loads, self.results.get(batch=True)):
            if key in self._running:
                self._running[key].receive(result)
        try:
            for key in ended:
                self._running.pop(key).future.result()
        except KilledWorker as killed:
            raise Refusal(
                f"Several workers died on one task, most likely for lack of memory. {ADVICE}"
            ) from killed
        if not self._may_work():
            raise Refusal(f"All workers have stopped, or could not start. {ADVICE}")


@contextmanager
def cluster(study: Study) -> Iterator[Cluster]:
    asked, name = study.machine.asked, f"harness-{uuid.uuid4().hex}"
    with ExitStack() as stack:
        security = Security() if asked.scheduler else Security.temporary()
        if asked.scheduler:
            # A cluster's workers may come and go, as its jobs do.
            address, may_work = asked.scheduler, lambda: True
        else:
            address, may_work = stack.enter_context(local_scheduler(study.machine, security))
        client = stack.enter_context(_connect(address, security))
        client.register_plugin(StudyPlugin(study, name))
        pool = Cluster(client, name, asked.workers or 1, may_work)
        stack.callback(_dismiss, client, pool, name)
        yield pool


def _connect(address: str, security: Security) -> Client:
    try:
        return Client(address, timeout=CONNECT_SECONDS, security=security, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Refusal(
            f"--scheduler {address}: no Dask scheduler answers there. Give the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from error


def _dismiss(client: Client, pool: Cluster, name: str) -> None:
    """Leave nothing on a cluster that outlives the run. If it is gone, say what stopped the run instead."""
    with suppress(OSError):
        pool.results.close()
        client.unregister_worker_plugin(name)
