"""The twins that `planted` needs of one model: which the store lacks, training them, and keeping them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from adapters import Undefined
from harness.digests import digest
from harness.evaluation.samples import Sample, as_images
from harness.evaluation.selection import ChosenMetric
from harness.execution.model_source import ModelSource
from harness.execution.pool import Emit, WorkerContext
from harness.metrics import METRICS, Score
from harness.metrics.planted.metric import PLANTED, lessons
from harness.metrics.planted.twins import Lesson, background_count, half_without, train_twin
from harness.refusal import Refusal
from harness.stages.models import Model
from model_zoo.seeding import CPU
from model_zoo.shapes import sides
from model_zoo.weights.files import State
from reports.maps import Array, read

StoredTwins = Mapping[Lesson, Array | Score]
"""Each twin's weights as the bytes that torch writes, or the score that says why there is no twin."""


@dataclass(frozen=True)
class TwinTask:
    source: ModelSource
    lesson: Lesson

    def __call__(self, worker: WorkerContext, emit: Emit) -> None:
        model = worker.classifier(self.source)
        background = worker.data.samples.background_images(background_count(model.size), model.device)
        try:
            torch.save(train_twin(model, background, self.lesson), content := BytesIO())
        except torch.OutOfMemoryError as error:
            raise Refusal(
                f"{self.source.place}: the device ran out of memory while a twin trained. Lower "
                f"dataset.size, or leave out {PLANTED}; what was finished is kept."
            ) from error
        except Exception as error:
            emit(Score.failed(error))
        else:
            emit(np.frombuffer(content.getvalue(), np.uint8))


def weights_of(twins: StoredTwins, lesson: Lesson) -> State:
    if isinstance(twin := twins[lesson], Score):
        raise Undefined(twin.status)
    return torch.load(BytesIO(read(twin).tobytes()), weights_only=True)


class Twins:
    def __init__(self, model: Model) -> None:
        self.model, self.store = model, model.store
        self.known: dict[Lesson, Array | Score] = {}
        """Those that `left` has found in the store, and those trained since."""

    def left(self, to_score: Iterable[tuple[Sample, ChosenMetric]]) -> list[Lesson]:
        """What must train before these images get these metrics' scores."""
        planted = {(sample.row, m.key): m for sample, m in to_score if m.entry.name == PLANTED}
        if not planted or not self.model.first_facts.card.classifies:
            return []
        data, wanted = self.model.data, list[Lesson]()
        background = data.samples.background_images(background_count(sides(data.dataset.size)), CPU)
        with suppress(Undefined):  # There are too few images to train on, which the metric reports.
            for (row, _), metric in planted.items():
                half = half_without(as_images(data.images.pixels([row]), CPU)[0], background)
                wanted += lessons(half, self.model.suite.seed, **metric.options)
        return [lesson for lesson in dict.fromkeys(wanted) if self._is_needed(lesson)]

    def most(self) -> list[Lesson]:
        """What may have to train, while the cohort is unknown."""
        if not (model := self.model).first_facts.card.classifies:
            return []
        metrics = [m for m in model.selection.metrics if m.entry.name == PLANTED and model.name in m.models]
        halves = [0] if "train" in model.data.splits else [0, 1]
        return [lesson for m in metrics for half in halves for lesson in lessons(half, 0, **m.options)]

    def tasks(self, left: Iterable[Lesson], advance: Callable[[], object]) -> Iterator[tuple[TwinTask, Emit]]:
        for lesson in left:
            if self._is_needed(lesson):
                yield TwinTask(self.model.finished, lesson), partial(self._keep, lesson, advance)
            else:
                advance()

    def _is_needed(self, lesson: Lesson) -> bool:
        """Not if it is there, nor if the first twin of its pair has failed."""
        if lesson not in self.known:
            if status := self.store.get(self._file(lesson).stem):
                self.known[lesson] = Score(None, status)
            elif self.store.has_array(self._file(lesson)):
                self.known[lesson] = self.store.array(self._file(lesson))
        return lesson not in self.known and not isinstance(self.known.get(lesson._replace(reads=0)), Score)

    def _keep(self, lesson: Lesson, advance: Callable[[], object], result: NDArray[np.uint8] | Score) -> None:
        if isinstance(result, Score):
            self.known[lesson] = result
            if not result.is_error:  # An error may be the machine's: the next run tries again.
                self.store.put(self._file(lesson).stem, result.status)
        else:
            self.store.put_array(self._file(lesson), result)
            self.known[lesson] = self.store.array(self._file(lesson))
        advance()

    def _file(self, lesson: Lesson) -> Path:
        """A score's key holds all of this too: the model through its map, and the background as a source."""
        background, version = self.model.data.samples.background_digest, METRICS[PLANTED].version
        return self.store.file(
            "twins", digest("twin", self.model.fingerprint, background, lesson, version), ".npy"
        )
