"""The task that retrains a model on images without the pixels that one explainer ranks first."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from adapters import Probe
from adapters.baselines import Baseline, hiders
from harness.metrics.case import require_finite
from harness.metrics.removal import removal_steps
from harness.metrics.score import Score
from harness.refusal import NO_ROOM
from harness.task_scores import task_scores
from harness.work.bench import Bench, Emit
from harness.work.blueprint import Blueprint
from harness.work.training import Train
from model_zoo import Classifier
from model_zoo.training.loop import Examples, predict

Rows = NDArray[np.int64]


class Retrained(NamedTuple):
    percent: int
    accuracy: Score
    sources: Collection[str] = ()


@dataclass(frozen=True)
class Retrain:
    trained: Blueprint
    explainer: str
    options: dict[str, Any]
    baseline: Baseline
    trainings: dict[int, Train]
    """By the percentage that is hidden."""

    def __call__(self, bench: Bench, emit: Emit) -> None:
        study, model, size = bench.study, bench.classifier(self.trained), bench.study.dataset.size
        # On disk, since a byte for every pixel of a data set may not fit in memory.
        with TemporaryFile(dir=study.folder / "cache") as file:
            sources = set[str]()
            try:
                bench.within_memory(lambda: self._rank(bench, model, file, sources))
            except Exception as error:
                for percent in self.trainings:
                    emit(Retrained(percent, _failed(error)))
                return
            percentiles = np.memmap(file, np.uint8, "r").reshape(-1, size, size)
            for percent, train in self.trainings.items():
                try:
                    examples = partial(self._without, bench, model, percentiles, percent)
                    accuracy = Score.attempt(partial(float, _accuracy(bench, train, examples)))
                except Exception as error:
                    accuracy = _failed(error)
                emit(Retrained(percent, accuracy, sorted(sources)))

    def _rank(self, bench: Bench, model: Classifier, file: IO[bytes], sources: set[str]) -> None:
        """The predicted class is explained: a map of the label would write the label into a test image."""
        rows = np.concatenate([bench.study.ordered(split) for split in ("train", "val", "test")])
        for batch in np.array_split(rows, -(-len(rows) // bench.batch_size)):
            targets = predict(model, bench.study.examples(batch), len(batch)).argmax(1)
            probe = bench.members.probe_of(model, batch.tolist(), targets.tolist(), bench.batch_size)
            with probe.accounting() as account:
                maps = require_finite(probe.explain(self.explainer, **self.options))
            sources |= account.sources
            for row, map_, seed in zip(batch, maps, probe.seeds, strict=True):
                # Not through a memory map, where a full disk kills the process.
                file.seek(int(row) * map_.numel())
                file.write(
                    (removal_steps(map_, 1, seed) * 100 // map_.numel()).byte().cpu().numpy().tobytes()
                )
        file.flush()

    def _without(
        self, bench: Bench, model: Classifier, percentiles: NDArray[Any], percent: int, rows: Rows
    ) -> Examples:
        def images(positions: Rows) -> Tensor:
            batch = rows[positions]
            probe: Probe = bench.members.probe_of(model, batch.tolist(), [0] * len(batch), len(batch))
            ((_, hider),) = hiders(probe, self.baseline)
            return hider(torch.from_numpy(percentiles[batch] < percent).to(model.device))

        return Examples(bench.study.dataset.labels(rows), images)


def _failed(error: Exception) -> Score:
    """A full disk stops the run: every other retraining would fail too."""
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        raise error
    return Score.failed(error)


def _accuracy(bench: Bench, train: Train, examples: Callable[[Rows], Examples]) -> float:
    training, test = train.finished(bench, lambda _: None, examples), examples(bench.study.ordered("test"))
    classifier = training.classifier.eval()
    classifier.network.body.load_state_dict(training.best)
    logits = predict(classifier, test, train.recipe.batch_size)
    return task_scores(classifier.card, logits, test.labels)["balanced_accuracy"]
