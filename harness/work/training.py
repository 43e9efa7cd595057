"""The task that trains a model, saving its state after every epoch."""

from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import torch
from numpy.typing import NDArray

from harness import progress
from harness.refusal import Refusal
from harness.work.bench import Bench, Emit, Progress
from harness.work.blueprint import Blueprint
from model_zoo import Classifier
from model_zoo.training.loop import Diverged, Examples, Training
from model_zoo.training.recipes import Recipe
from reports import replacing


@dataclass(frozen=True)
class Train:
    start: Blueprint
    recipe: Recipe
    checkpoint: Path

    def __call__(self, bench: Bench, emit: Emit) -> None:
        emit(self.finished(bench, emit, bench.study.examples).best_weights())

    def finished(
        self, bench: Bench, emit: Emit, examples: Callable[[NDArray[np.int64]], Examples]
    ) -> Training:
        study = bench.study
        bench.clear()
        train, val = (examples(study.ordered(split)) for split in ("train", "val"))
        try:
            classifier = self.start.build(study.trial_images, study.machine.device)
            training = Training(classifier, self.recipe, train, val, self.start.request.seed)
            self._resume(training)
            while not training.finished:
                self._epoch(training, emit)
        except Diverged as error:
            raise Refusal(f"{self.start.place}: {error}") from error
        except torch.OutOfMemoryError as error:
            # Unlike that of scoring, this batch size decides the result.
            raise Refusal(
                f"{self.start.place}: the device ran out of memory. Lower this model's `batch_size`; "
                "what was finished is kept."
            ) from error
        return training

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
        if state := self._state():
            training.load_state_dict(state)
        elif self.checkpoint.exists():
            progress.say(f"{self.checkpoint} is damaged; this model trains again from its start.")

    def fits(self, classifier: Classifier) -> bool:
        """Whether the checkpoint holds this classifier's tensors."""
        stored, own = (self._state() or {}).get("classifier", {}), classifier.state_dict()
        return {key: value.shape for key, value in stored.items()} == {
            k: value.shape for k, value in own.items()
        }

    @property
    def epochs_done(self) -> int:
        return len(state["history"]) if (state := self._state()) else 0

    def _state(self) -> dict[str, Any] | None:
        try:
            with ZipFile(self.checkpoint) as archive:
                if archive.testzip():  # torch writes checksums, and does not read them.
                    return None
            return torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        except Exception:  # Damage shows as errors of many kinds.
            return None
