"""What a task works with, and the pool that runs tasks in this process."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import torch

from harness import progress
from harness.evaluation.selection import Selection
from harness.execution.allocator import tidy_now_and_then
from harness.execution.model_source import ModelSource
from harness.refusal import Refusal
from harness.study.data import Data
from model_zoo import Classifier

Emit = Callable[[Any], None]
"""Hands a result to the driver."""


class Progress(NamedTuple):
    done: int
    note: str = ""


class WorkerContext:
    """What all the tasks of one process share: the data, the explainers and metrics, and the last model."""

    def __init__(self, data: Data, selection: Selection, batch_size: int) -> None:
        self.data, self.selection, self.batch_size = data, selection, batch_size
        self._built: tuple[ModelSource, Classifier] | None = None

    def build(self, source: ModelSource) -> Classifier:
        """A new classifier on the device. Nothing in it is chosen by timing, so a training repeats."""
        return source.build(self.data.trial_images, self.data.device)

    def classifier(self, source: ModelSource) -> Classifier:
        """One in its fastest memory format, kept until another is asked for."""
        if self._built is None or self._built[0] != source:
            self.clear()
            self._built = source, source.build(self.data.trial_images, self.data.device, self.batch_size)
        return self._built[1]

    def clear(self) -> None:
        if self._built:
            self._built[1].forget_derived()
        self._built = None
        tidy_now_and_then()

    def within_memory(self, resume: Callable[[], None]) -> None:
        """Call it until it returns, with half the batch size after each lack of memory."""
        while True:
            try:
                return resume()
            except torch.OutOfMemoryError as error:
                if self.batch_size == 1:
                    raise Refusal(
                        "The device ran out of memory on a single image. Lower dataset.size, or choose "
                        "another --device; what was finished is kept."
                    ) from error
            self.batch_size //= 2
            torch.cuda.empty_cache()
            progress.say(f"Out of memory: going on with batches of {self.batch_size}.")


Task = Callable[[WorkerContext, Emit], None]


class Pool(Protocol):
    @property
    def workers(self) -> int: ...

    def run(self, tasks: Iterable[tuple[Task, Emit]]) -> None:
        """Do each task, and give its results, in order, to the function beside it."""


class ThisProcess:
    workers = 1

    def __init__(self, context: WorkerContext) -> None:
        self._context = context

    def run(self, tasks: Iterable[tuple[Task, Emit]]) -> None:
        for task, receive in tasks:
            task(self._context, receive)
