"""Remove and retrain: a model is trained again on images without the pixels that an explainer ranks first."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from adapters import EXPLAINERS
from adapters.baselines import Baseline, imputers
from harness.digests import digest
from harness.evaluation.selection import Combination, control
from harness.execution.model_source import ModelSource
from harness.execution.pool import Emit, WorkerContext
from harness.metrics.case import require_finite
from harness.metrics.removal import removal_steps
from harness.metrics.score import Score
from harness.refusal import NO_ROOM
from harness.stages.models import Model
from harness.stages.prediction import task_scores
from harness.stages.scoring import StoredMaps
from harness.stages.training import TrainTask
from model_zoo import Classifier
from model_zoo.training.loop import Examples, predict

Rows = NDArray[np.int64]


class Retrained(NamedTuple):
    percent: int
    accuracy: Score
    sources: Collection[str] = ()


@dataclass(frozen=True)
class RetrainTask:
    trained: ModelSource
    explainer: str
    options: dict[str, Any]
    baseline: Baseline
    trainings: dict[int, TrainTask]
    """By the percentage that is hidden."""
    scratch: Path
    """A folder on the run's disk."""

    def __call__(self, worker: WorkerContext, emit: Emit) -> None:
        model = worker.classifier(self.trained)
        # On disk, since a byte for every pixel of a data set may not fit in memory.
        with TemporaryFile(dir=self.scratch) as file:
            sources = set[str]()
            try:
                worker.within_memory(lambda: self._rank(worker, model, file, sources))
            except Exception as error:
                for percent in self.trainings:
                    emit(Retrained(percent, _failed(error)))
                return
            percentiles = np.memmap(file, np.uint8, "r").reshape(-1, *model.size)
            for percent, train in self.trainings.items():
                try:
                    examples = partial(self._without, worker, model, percentiles, percent)
                    accuracy = Score.attempt(partial(float, _accuracy(worker, train, examples)))
                except Exception as error:
                    accuracy = _failed(error)
                emit(Retrained(percent, accuracy, sorted(sources)))

    def _rank(self, worker: WorkerContext, model: Classifier, file: IO[bytes], sources: set[str]) -> None:
        """The predicted class is explained: a map of the label would write the label into a test image."""
        rows = np.concatenate([worker.data.dataset.ordered(split) for split in ("train", "val", "test")])
        samples = worker.data.samples
        for batch in np.array_split(rows, -(-len(rows) // worker.batch_size)):
            targets = predict(model, worker.data.examples(batch), len(batch)).argmax(1)
            probe = samples.probe(model, samples.of(batch.tolist(), targets.tolist()), worker.batch_size)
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
        self, worker: WorkerContext, model: Classifier, percentiles: NDArray[Any], percent: int, rows: Rows
    ) -> Examples:
        def images(positions: Rows) -> Tensor:
            batch = rows[positions]
            samples = worker.data.samples
            probe = samples.probe(model, samples.of(batch.tolist(), [0] * len(batch)), len(batch))
            ((_, imputer),) = imputers(probe, self.baseline)
            return imputer(torch.from_numpy(percentiles[batch] < percent).to(model.device))

        return Examples(worker.data.dataset.labels(rows), images)


def _failed(error: Exception) -> Score:
    """A full disk stops the run: every other retraining would fail too."""
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        raise error
    return Score.failed(error)


def _accuracy(worker: WorkerContext, train: TrainTask, examples: Callable[[Rows], Examples]) -> float:
    training, test = (
        train.finished(worker, lambda _: None, examples),
        examples(worker.data.dataset.ordered("test")),
    )
    classifier = training.classifier.eval()
    classifier.network.body.load_state_dict(training.best)
    logits = predict(classifier, test, train.recipe.batch_size)
    return task_scores(classifier.card, logits, test.labels)["balanced_accuracy"]


class Retraining:
    """Which of one model's retrainings the store lacks, and the scores that they give."""

    def __init__(self, model: Model) -> None:
        self.model, self.store, self.maps = model, model.store, StoredMaps(model)
        self.combinations = list(model.selection.split_combinations(model.name, model.first_facts.traits))
        self._random = control("random")
        self._failures: dict[str, Score] = {}
        self._keys: dict[str, str] = {}

    def wanted(self) -> dict[tuple[str, str], Combination]:
        """A combination for each explainer and metric, and one for each metric's random order."""
        both = (
            combination._replace(explainer=e)
            for combination in self.combinations
            for e in (self._random, combination.explainer)
        )
        return {(combination.explainer.key, combination.metric.key): combination for combination in both}

    def left(self, combination: Combination) -> list[int]:
        return [p for p in combination.metric.options["percents"] if self._accuracy(combination, p) is None]

    def tasks(self, advance: Callable[[], object]) -> Iterator[tuple[RetrainTask, Emit]]:
        for combination in self.wanted().values():
            if trainings := {
                p: TrainTask.of(self.model, self._run_key(combination, p)) for p in self.left(combination)
            }:
                explainer, baseline = combination.explainer, combination.metric.options["baseline"]
                task = RetrainTask(
                    self.model.finished,
                    explainer.entry.name,
                    explainer.options,
                    baseline,
                    trainings,
                    self.store.folder.parent / "cache",
                )
                yield task, partial(self._keep, combination, task, advance)

    def results(self) -> Iterator[tuple[Combination, Score]]:
        for combination in self.combinations:
            curves = {
                name: [
                    self._accuracy(combination._replace(explainer=e), p)
                    for p in combination.metric.options["percents"]
                ]
                for name, e in (("map", combination.explainer), ("random", self._random))
            }
            values = {name: [score and score.value for score in curve] for name, curve in curves.items()}
            failure = next((s for curve in curves.values() for s in curve if s and s.value is None), None)
            yield (
                combination,
                failure
                or Score.attempt(
                    partial(combination.metric.entry.function, values, **combination.metric.options)
                ),
            )

    @cached_property
    def _test(self) -> tuple[list[str], list[str]]:
        return self.model.data.content("test")

    def _key(self, combination: Combination, percent: int) -> str:
        hiding = (
            combination.explainer.key,
            percent,
            combination.metric.options["baseline"],
            combination.metric.entry.version,
        )
        if (known := repr(hiding)) not in self._keys:
            model, seed = self.model, self.model.data.seed
            self._keys[known] = digest("retrained", model.key, model.fingerprint, seed, hiding, self._test)
        return self._keys[known]

    def _run_key(self, combination: Combination, percent: int) -> str:
        """Of a checkpoint. Which plug-ins the explainer asks for is known only at the end, so all count."""
        plugins = sorted(entry.version for entry in EXPLAINERS.loaded() if not entry.is_builtin)
        return digest(self._key(combination, percent), combination.explainer.entry.version, *plugins)

    def _accuracy(self, combination: Combination, percent: int) -> Score | None:
        key = self._key(combination, percent)
        value, used = self.store.get(key) or (None, {})
        return (
            Score(value)
            if value is not None and used == self.maps.versions(used)
            else self._failures.get(key)
        )

    def _keep(
        self, combination: Combination, task: RetrainTask, advance: Callable[[], object], result: Retrained
    ) -> None:
        key = self._key(combination, result.percent)
        if result.accuracy.value is None:
            self._failures[key] = result.accuracy
        else:
            self.store.put(key, (result.accuracy.value, self.maps.versions(result.sources)))
            task.trainings[result.percent].checkpoint.unlink(missing_ok=True)
        advance()
