"""The pool of Dask workers. They read the run's folder, and send each result to the driver as it comes."""

import pickle
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice

from distributed import Client, Future, KilledWorker, Queue, Security

from harness import progress
from harness.execution.local_workers import local_scheduler
from harness.execution.pool import Emit, Task
from harness.execution.worker import StudyPlugin, perform
from harness.refusal import Refusal
from harness.study import Study

CONNECT_SECONDS, POLL_SECONDS = 15, 0.25
ADVICE = "Use fewer --workers or a lower --batch-size; what was finished is kept."


class Cluster:
    def __init__(self, client: Client, name: str, least: int, may_work: Callable[[], bool]) -> None:
        self._client, self._name, self._least, self._may_work = client, name, least, may_work
        self.results = Queue(name, client)
        self._running: dict[str, tuple[Future, Emit]] = {}

    @property
    def workers(self) -> int:
        return max(self._least, len(self._client.nthreads()))

    def run(self, tasks: Iterable[tuple[Task, Emit]]) -> None:
        """Only a few more tasks are out than there are workers, so memory does not grow with the study."""
        waiting = iter(tasks)
        while True:
            for task, receive in islice(waiting, max(0, 2 * self.workers - len(self._running))):
                self._submit(task, receive)
            if not self._running:
                return
            time.sleep(POLL_SECONDS)
            self._collect()

    def _submit(self, task: Task, receive: Emit) -> None:
        key = f"{type(task).__name__.lower()}-{uuid.uuid4().hex}"
        # As bytes, so that the scheduler need not import what a task is made of.
        self._running[key] = (
            self._client.submit(perform, self._name, key, pickle.dumps(task), key=key),
            receive,
        )

    def _collect(self) -> None:
        """A task that has ended has all its results in the queue, so that is read after looking."""
        ended = [key for key, (future, _) in self._running.items() if future.done()]
        for key, result in map(pickle.loads, self.results.get(batch=True)):
            if key in self._running:
                self._running[key][1](result)
        try:
            for key in ended:
                self._running.pop(key)[0].result()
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
        if asked.scheduler and not client.nthreads():
            progress.say(f"Waiting for a worker to join {asked.scheduler}.")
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
