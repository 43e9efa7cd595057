"""Training a study's models, each after its parent, and storing their weights."""

import gc
import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from torch.autograd.graph import save_on_cpu
from tqdm import tqdm

from harness import progress
from harness.data.leaks import fingerprints
from harness.execution.model_source import ModelSource
from harness.execution.pool import Emit, Pool, Progress, WorkerContext
from harness.refusal import Refusal
from harness.stages.models import Model
from model_zoo.training.loop import Diverged, Examples, Training, read_checkpoint
from model_zoo.training.recipes import Recipe
from model_zoo.weights.files import Weights, read_card
from reports.atomic import drafting, replacing

IN_MAIN_MEMORY = "Training keeps its activations in main memory, which is several times slower."


@dataclass(frozen=True)
class TrainTask:
    """Saves its state after every epoch, and goes on from there."""

    start: ModelSource
    recipe: Recipe
    checkpoint: Path

    @classmethod
    def of(cls, model: Model, key: str) -> "TrainTask":
        """`key` names its checkpoint."""
        return cls(model.start, model.recipe, model.checkpoint(key))

    def __call__(self, worker: WorkerContext, emit: Emit) -> None:
        emit(self.finished(worker, emit, worker.data.examples).best_weights())

    def finished(
        self, worker: WorkerContext, emit: Emit, examples: Callable[[NDArray[np.int64]], Examples]
    ) -> Training:
        worker.clear()
        train, val = (examples(worker.data.dataset.ordered(split)) for split in ("train", "val"))

        def to_the_end() -> Training:
            training = Training(worker.build(self.start), self.recipe, train, val, self.start.request.seed)
            self._resume(training)
            while not training.finished:
                self._epoch(training, emit)
            return training

        try:
            with suppress(torch.OutOfMemoryError):
                return to_the_end()
            # Smaller batches would have other statistics, and give other weights.
            progress.say(f"{self.start.place}: out of GPU memory. {IN_MAIN_MEMORY}")
            gc.collect()
            with save_on_cpu():
                return to_the_end()
        except Diverged as error:
            raise Refusal(f"{self.start.place}: {error}") from error
        except torch.OutOfMemoryError as error:
            raise Refusal(
                f"{self.start.place}: the device ran out of memory. Lower this model's `batch_size`; "
                "what was finished is kept."
            ) from error

    def _epoch(self, training: Training, emit: Emit) -> None:
        done = len(training.history) * len(training.labels)

        def advance(images: int) -> None:
            nonlocal done
            emit(Progress(done := done + images))

        advance(0)
        epoch = training.run_epoch(advance)
        emit(
            Progress(
                done, f"epoch {len(training.history)}: loss {epoch.loss:.3f}, validation F1 {epoch.f1:.3f}"
            )
        )
        torch.save(training.state_dict(), content := BytesIO())  # Writing itself, torch hides a full disk.
        with replacing(self.checkpoint) as temporary:
            temporary.write_bytes(content.getbuffer())

    def _resume(self, training: Training) -> None:
        if state := read_checkpoint(self.checkpoint):
            training.load_state_dict(state)
        elif self.checkpoint.exists():
            progress.say(f"{self.checkpoint} is damaged; this model trains again from its start.")


def train(models: Sequence[Model], pool: Pool, on_trained: Callable[[Model], None]) -> None:
    waiting = [model for model in models if not model.is_ready]
    for model in set(models) - set(waiting):  # A kill may have come between its weights and this.
        model.checkpoint(model.key).unlink(missing_ok=True)
    while wave := [model for model in waiting if model.parent not in waiting]:
        with ExitStack() as bars:
            pool.run((TrainTask.of(model, model.key), _Receiver(model, bars, on_trained)) for model in wave)
        waiting = [model for model in waiting if model not in wave]


@dataclass
class _Receiver:
    """Shows one training's progress, and keeps its weights."""

    model: Model
    bars: ExitStack
    on_trained: Callable[[Model], None]
    bar: tqdm | None = None

    def __call__(self, result: Progress | Weights) -> None:
        if isinstance(result, Progress):
            self._show(result)
            return
        _keep(self.model, result.trained_on(_seen(self.model)))
        self.model.checkpoint(self.model.key).unlink(missing_ok=True)
        self.on_trained(self.model)
        if self.bar is not None:
            self.bar.close()

    def _show(self, state: Progress) -> None:
        if self.bar is None:
            images = self.model.recipe.epochs * len(self.model.data.dataset.rows("train"))
            self.bar = self.bars.enter_context(
                progress.bar(f"Training {self.model.label}", images, "image", state.done)
            )
        if state.note:
            self.bar.set_postfix_str(state.note)
        self.bar.update(state.done - self.bar.n)


def _keep(model: Model, weights: Weights) -> None:
    # In a folder, since safetensors has temporary files of its own. It has its own errors too.
    with model.store.writing(model.weights_file) as temporary, drafting(temporary.parent) as draft:
        try:
            weights.write(draft / "weights")
        except SafetensorError as error:
            if not (number := re.search(r"os error (\d+)", str(error))):
                raise
            raise OSError(int(number[1]), os.strerror(int(number[1]))) from error
        with (draft / "weights").open("r+b") as file:
            os.fsync(file.fileno())  # The checkpoint goes next, and the power may fail.
        (draft / "weights").replace(temporary)


def _seen(model: Model) -> list[str]:
    """Its own images, and those of the weights that it started from."""
    table, start = model.data.dataset.table, model.parent.file if model.parent else model.origin.source
    inherited = read_card(start) if isinstance(start, Path) else None
    return [*fingerprints(table[table["split"] != "test"]), *(inherited.seen if inherited else ())]
