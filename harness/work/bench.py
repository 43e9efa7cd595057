"""What a task works with, and the pool that runs tasks in this process."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import torch

from harness import progress
from harness.allocator import tidy_now_and_then
from harness.members import Members
from harness.refusal import Refusal
from harness.study import Study
from harness.work.blueprint import Blueprint
from model_zoo import Classifier

Emit = Callable[[Any], None]
"""Hands a result to the driver."""


class Progress(NamedTuple):
    done: int
    note: str = ""


class Bench:
    def __init__(self, study: Study) -> None:
        self.study, self.batch_size = study, study.machine.batch_size
        self._built: tuple[Blueprint, Classifier] | None = None

    @cached_property
    def members(self) -> Members:
        return Members(self.study)

    def classifier(self, blueprint: Blueprint) -> Classifier:
        """On the device. It is kept until another is asked for."""
        if self._built is None or self._built[0] != blueprint:
            self.clear()
            self._built = blueprint, blueprint.build(self.study.trial_images, self.study.machine.device)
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


Task = Callable[[Bench, Emit], None]


class Pool(Protocol):
    @property
    def workers(self) -> int: ...

    def run(self, tasks: Iterable[tuple[Task, Emit]]) -> None:
        """Do each task, and give its results, in order, to the function beside it."""


class ThisProcess:
    workers = 1

    def __init__(self, study: Study) -> None:
        self._bench = Bench(study)

    def run(self, tasks: Iterable[tuple[Task, Emit]]) -> None:
        for task, receive in tasks:
            task(self._bench, receive)
        self._bench.clear()
