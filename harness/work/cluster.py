"""The pool of Dask workers. They read the run's folder, and send their results to the driver."""

import pickle
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any

from distributed import Client, Future, KilledWorker, as_completed

from harness import progress
from harness.refusal import Refusal
from harness.study import Study
from harness.work.bench import Emit, Progress, Task
from harness.work.local_workers import local_scheduler
from harness.work.worker import Briefing, perform

CONNECT_SECONDS = 15


class Cluster:
    def __init__(self, client: Client, name: str, least: int) -> None:
        self._client, self._name, self._least = client, name, least
        self._running: dict[str, Emit] = {}
        client.subscribe_topic(name, self._relay)

    @property
    def workers(self) -> int:
        return max(self._least, len(self._client.nthreads()))

    def run(self, tasks: Iterable[tuple[Task, Emit]]) -> None:
        """Only a few more tasks are out than there are workers, so memory does not grow with the study."""
        waiting, out = iter(tasks), as_completed(loop=self._client.loop)
        while True:
            out.update([self._submit(*task) for task in islice(waiting, self._room())])
            if out.is_empty():
                return
            self._collect(next(out))

    def _room(self) -> int:
        return max(0, 2 * self.workers - len(self._running))

    def _submit(self, task: Task, receive: Emit) -> Future:
        key = f"{type(task).__name__.lower()}-{uuid.uuid4().hex}"
        self._running[key] = receive
        # As bytes, so that the scheduler need not import what a task is made of.
        return self._client.submit(perform, self._name, key, pickle.dumps(task), key=key)

    def _collect(self, future: Future) -> None:
        receive = self._running.pop(str(future.key))
        try:
            results, error = pickle.loads(future.result())
        except KilledWorker as killed:
            raise Refusal(
                "Several workers died on the same task, most likely for lack of memory. Use fewer --workers "
                "or a lower --batch-size; what was finished is kept."
            ) from killed
        for result in results:
            receive(result)
        if error:
            raise error

    def _relay(self, event: Any) -> None:
        _, (key, *fields) = event
        if receive := self._running.get(key):
            receive(Progress(*fields))


@contextmanager
def cluster(study: Study) -> Iterator[Cluster]:
    asked, name = study.machine.asked, f"harness-{uuid.uuid4().hex}"
    with ExitStack() as stack:
        client = stack.enter_context(
            connect(asked.scheduler or stack.enter_context(local_scheduler(study.machine)))
        )
        client.register_plugin(Briefing(study), name=name)
        stack.callback(_dismiss, client, name)
        if asked.scheduler and not client.nthreads():
            progress.say(f"Waiting for a worker to join {asked.scheduler}.")
        yield Cluster(client, name, asked.workers or 1)


def connect(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Refusal(
            f"--scheduler {address}: no Dask scheduler answers there. Give the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from error


def _dismiss(client: Client, name: str) -> None:
    if client.status == "running":
        client.unregister_worker_plugin(name)
