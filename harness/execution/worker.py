"""A Dask worker's side: it opens the study once, and does one task at a time."""

import pickle
import random
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from contextvars import copy_context
from copy import copy
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, cast

import cloudpickle
import torch
from distributed import Client, Queue, WorkerPlugin, get_worker

from harness.execution.allocator import keep_freed_memory
from harness.execution.pool import WorkerContext
from harness.refusal import Refusal
from harness.study.machine import Machine
from harness.study.opening import Study, study_of
from harness.study.plugins import own_entries, plugged_in

# Seeding and hooks belong to the whole process, and each further thread would start its own OpenMP team.
_ONE_THREAD = ThreadPoolExecutor(1)


class StudyPlugin(WorkerPlugin):
    """The scheduler hands it to every worker, also to one that joins later."""

    def __init__(self, study: Study, name: str) -> None:
        assert study.folder is not None
        self.name, self.is_dismissed = name, False
        self.marker = study.folder.resolve() / "store" / "study.txt"
        self.opening = pickle.dumps((study.suite, study.place, study.quick, study.folder.resolve()))
        self.machine = study.machine.asked
        self.versions = _versions(study)
        self.entries, self.dataset = cloudpickle.dumps(own_entries()), cloudpickle.dumps(study.data.dataset)

    def setup(self, worker: Any) -> None:
        _give_dask_its_own_random()

    @cached_property
    def context(self) -> WorkerContext:
        if not self.marker.is_file():
            raise Refusal(
                f"A worker cannot see {self.marker.parents[1]}. Choose an --out on a file system that all "
                "workers share, under the same path."
            )
        keep_freed_memory()
        torch.set_num_threads(get_worker().state.nthreads)
        suite, place, quick, folder = pickle.loads(self.opening)
        self.opened = ExitStack()
        self.opened.enter_context(plugged_in(suite, place, pickle.loads(self.entries)))
        machine = Machine.choose(replace(self.machine, workers=None, scheduler=None), suite.dataset.size)
        study = self.opened.enter_context(
            study_of(suite, place, quick, folder, machine, pickle.loads(self.dataset))
        )
        if _versions(study) != self.versions:
            raise Refusal(
                "A worker has other code than this run started with. Install the same version of the harness "
                "and of its plug-ins everywhere, then run again."
            )
        return WorkerContext(study.data, study.selection, machine.batch_size)

    @cached_property
    def results(self) -> Queue:
        """Through a client of its own: the worker's would outlive the run and keep calling."""
        worker = get_worker()
        security: Any = copy(worker.security)  # A worker has been given no client's key.
        security.tls_client_key, security.tls_client_cert = security.tls_worker_key, security.tls_worker_cert
        client = Client(worker.scheduler.address, security=security, set_as_default=False)
        return self.opened.enter_context(closing(Queue(self.name, self.opened.enter_context(client))))

    def teardown(self, worker: Any) -> None:
        self.is_dismissed = True
        vars(self).pop("context", None)
        vars(self).pop("opened", ExitStack()).close()


def _give_dask_its_own_random() -> None:
    """Its event loop draws from Python's global stream, which a task has seeded and is watching."""
    own = SimpleNamespace(**runpy.run_module("random"))
    for name, module in list(sys.modules.items()):
        if name.startswith(("dask.", "distributed.")) and vars(module).get("random") is random:
            vars(module)["random"] = own


def _versions(study: Study) -> list[str]:
    return [e.entry.version for e in study.selection.explainers] + [
        m.entry.version for m in study.selection.metrics
    ]


def perform(name: str, key: str, task: bytes) -> None:
    plugin = cast(StudyPlugin, get_worker().plugins[name])

    def emit(result: Any) -> None:
        if plugin.is_dismissed:
            raise Refusal("The run has ended.")
        plugin.results.put(pickle.dumps((key, result)))

    _ONE_THREAD.submit(copy_context().run, lambda: pickle.loads(task)(plugin.context, emit)).result()
