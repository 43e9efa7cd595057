"""One model's maps and scores of the cohort: what the store has, what is left, and keeping what comes."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from adapters import EXPLAINERS
from adapters.provenance import BACKGROUND, FROM_FILE
from harness.digests import digest
from harness.evaluation.samples import Sample
from harness.evaluation.scoring import Evaluation, Explained, Scored, WorkLeft
from harness.evaluation.selection import ChosenExplainer, Combination
from harness.execution.allocator import tidy_now_and_then
from harness.execution.model_source import ModelSource
from harness.execution.pool import Emit, WorkerContext
from harness.metrics.planted.twins import Lesson
from harness.metrics.score import Score
from harness.stages.cohort import Cohort
from harness.stages.models import Model
from harness.stages.twins import StoredTwins, Twins, weights_of
from reports.maps import Array

TASKS_A_WORKER = 4


@dataclass(frozen=True)
class ScoreTask:
    """The core's evaluation of some samples, whose stored maps are given as files."""

    model: str
    source: ModelSource
    traits: Collection[str]
    work: list[WorkLeft]
    twins: StoredTwins
    explains_masks: bool
    """Whether a segmentation's regions are the masks, and not the predicted ones."""

    def __call__(self, worker: WorkerContext, emit: Emit) -> None:
        def emit_and_tidy(result: Explained | Scored) -> None:
            emit(result)
            tidy_now_and_then()

        work, selection = deepcopy(self.work), worker.selection
        for left in work:
            left.maps = {
                key: np.load(map_) if isinstance(map_, Path) else map_ for key, map_ in left.maps.items()
            }
        evaluation = Evaluation(
            worker.classifier(self.source),
            worker.data.samples,
            selection.for_images(self.model, self.traits),
            list(selection.combinations(self.model, self.traits)),
            emit_and_tidy,
            partial(weights_of, self.twins),
            worker.data.samples.source.mask if self.explains_masks else None,
        )
        worker.within_memory(lambda: evaluation.run(work, worker.batch_size))


class StoredMaps:
    """A map's key holds the version of every explainer that it came from, which only computing it shows."""

    def __init__(self, model: Model) -> None:
        self.model, self.store = model, model.store
        self.explains_masks = getattr(model.suite.cohort, "region", None) == "mask"
        self._mask_of = cache(lambda sample: model.data.samples.inputs(sample)["mask"])

    def path(self, explainer: ChosenExplainer, sample: Sample) -> Path:
        """Where the map of today's explainers is, if there is one. Its name is the map's key."""
        sources, _ = self.store.get(self._slot(explainer, sample)) or ([], None)
        return self.store.file(
            "maps", digest(self._slot(explainer, sample), self.versions(sources, sample)), ".npy"
        )

    def seconds(self, explainer: ChosenExplainer, sample: Sample) -> float:
        return self.store.get(self._slot(explainer, sample))[1]

    def keep(self, explainer: ChosenExplainer, result: Explained) -> Path:
        assert result.map is not None
        self.store.put(self._slot(explainer, result.sample), (result.sources, result.seconds))
        self.store.put_array(path := self.path(explainer, result.sample), result.map)
        return path

    def versions(self, sources: Iterable[str], sample: Sample | None = None) -> dict[str, str | None]:
        """Today's version of each explainer, of the background, and of the image's finished maps."""
        return {source: self._version(source, sample) for source in sources}

    def _version(self, source: str, sample: Sample | None) -> str | None:
        try:
            if source.startswith(FROM_FILE):
                name, options = json.loads(source.removeprefix(FROM_FILE))
                file_of = EXPLAINERS[name].from_file
                options = EXPLAINERS[name].resolve(options)
                return file_of(sample.image, **options) if file_of and sample else None
            return (
                self.model.data.samples.background_digest
                if source == BACKGROUND
                else EXPLAINERS[source].version
            )
        except ValueError:  # No longer registered.
            return None

    def _slot(self, explainer: ChosenExplainer, sample: Sample) -> str:
        # Two ids may have the same pixels and different finished maps.
        own = [sample.image] if explainer.entry.from_file else []
        own += [self._mask_of(sample)] if self.explains_masks else []
        return digest(
            "map of", self.model.fingerprint, sample.pixels, sample.target, sample.seed, explainer.key, *own
        )


class Result(NamedTuple):
    sample: Sample
    combination: Combination
    score: Score


class Scoring:
    """It starts with no image. `extend` adds those of a cohort."""

    def __init__(self, model: Model) -> None:
        self.model, self.store, self.maps = model, model.store, StoredMaps(model)
        self.twins = Twins(model)
        selection, traits = model.selection, model.facts.traits
        self.shown = selection.explainers_for(model.name, traits)
        self.combinations = list(selection.combinations(model.name, traits))
        self._explainers = selection.for_images(model.name, traits)
        self._inputs: dict[Sample, dict[str, str]] = {}
        self._paths: dict[Sample, dict[str, Path]] = {}
        self._missing: dict[Sample, set[str]] = {}
        self.scores: dict[Sample, dict[int, Score | None]] = {}
        """Each image's scores by their combination's position. None for one that is still to compute."""

    @property
    def cohort(self) -> list[Sample]:
        return sorted(self.scores, key=lambda sample: sample.image)

    def extend(self, cohort: Cohort, stopped: Collection[str] = ()) -> None:
        """Add the cohort's new images, for all explainers but those with the `stopped` labels."""
        data, known = self.model.data, {sample.row for sample in self.scores}
        targets = cohort.targets.get(self.model.label) or dict(enumerate(cohort.classes.tolist()))
        new = {
            int(data.test[at]): targets[at]
            for at in cohort.positions.tolist()
            if at in targets and data.test[at] not in known
        }
        going = {
            i: c for i, c in enumerate(self.combinations) if not any(e.label in stopped for e in c.explainers)
        }
        explainers = [
            *(e for e in self.shown if e.label not in stopped),
            *(e for c in going.values() for e in c.explainers),
        ]
        for sample in data.samples.of(list(new), list(new.values()), data.test[cohort.order[0]]):
            self._inputs[sample] = data.samples.inputs(sample)
            self._paths[sample] = {
                key: self.maps.path(self._explainers[key], sample) for key in {e.key for e in explainers}
            }
            self._missing[sample] = {
                key for key, path in self._paths[sample].items() if not self.store.has_array(path)
            }
            self.scores[sample] = {i: self._stored(sample, combination) for i, combination in going.items()}

    def stored_maps(self, sample: Sample) -> dict[str, Array]:
        """By their explainer's key."""
        paths = self._paths[sample].items()
        return {key: self.store.array(path) for key, path in paths if key not in self._missing[sample]}

    def explainers_left(self, sample: Sample) -> list[ChosenExplainer]:
        return [explainer for key, explainer in self._explainers.items() if key in self._missing[sample]]

    def combinations_left(self, sample: Sample) -> dict[int, Combination]:
        return {i: self.combinations[i] for i, score in self.scores[sample].items() if score is None}

    def twins_left(self) -> list[Lesson]:
        return self.twins.left((s, c.metric) for s in self.cohort for c in self.combinations_left(s).values())

    @property
    def maps_left(self) -> int:
        return sum(map(len, self._missing.values()))

    @property
    def scores_left(self) -> int:
        return sum(len(self.combinations_left(sample)) for sample in self.scores)

    @property
    def samples_left(self) -> list[Sample]:
        return [sample for sample in self.cohort if self._missing[sample] or self.combinations_left(sample)]

    def task(self, samples: list[Sample], advance: Callable[[Model], object]) -> tuple[ScoreTask, Emit]:
        model, work = self.model, [self._work_left(sample) for sample in samples]
        task = ScoreTask(
            model.name, model.finished, model.facts.traits, work, self.twins.known, self.maps.explains_masks
        )
        return task, partial(self._keep, advance)

    def results(self) -> Iterator[Result]:
        cohort = self.cohort
        for position, combination in enumerate(self.combinations):
            scores = ((sample, self.scores[sample].get(position)) for sample in cohort)
            yield from (Result(sample, combination, score) for sample, score in scores if score)

    def pictures(self) -> Iterator[tuple[Sample, Combination, Array]]:
        """The maps that metrics have kept to show how a score came about."""
        for sample, combination, _ in self.results():
            if sample.is_pictured and self.store.has_array(path := self._picture(sample, combination)):
                yield sample, combination, self.store.array(path)

    def _picture(self, sample: Sample, combination: Combination) -> Path:
        return self.store.file("pictures", self._key(sample, combination, combination.metric.key), ".npy")

    def _key(self, sample: Sample, combination: Combination, metric: str) -> str:
        maps = [self._paths[sample][explainer.key].stem for explainer in combination.explainers]
        return digest(
            "score", maps, metric, {use: self._inputs[sample][use] for use in combination.metric.entry.uses}
        )

    def _current(self, sample: Sample, combination: Combination, metric: str) -> Any:
        """What is stored, unless an explainer or image that the metric asked for has changed since."""
        value, used = self.store.get(self._key(sample, combination, metric)) or (None, {})
        return value if used == self.maps.versions(used, sample) else None

    def _stored(self, sample: Sample, combination: Combination) -> Score | None:
        record = self._current(sample, combination, combination.metric.key)
        is_damaged = sample.is_pictured and self.store.is_damaged(self._picture(sample, combination))
        return Score.from_record(record) if record and not is_damaged else None

    def _work_left(self, sample: Sample) -> WorkLeft:
        left = self.combinations_left(sample).items()
        known = {
            i: self._current(sample, combination, combination.metric.partial_key) or {}
            for i, combination in left
        }
        return WorkLeft(
            sample, [e.key for e in self.explainers_left(sample)], known, self.stored_maps(sample)
        )

    def _keep(self, advance: Callable[[Model], object], result: Explained | Scored) -> None:
        if isinstance(result, Scored):
            self._keep_score(*result)
        elif result.map is not None:
            sample, key = result.sample, result.explainer
            self._paths[sample][key] = self.maps.keep(self._explainers[key], result)
            self._missing[sample].discard(key)
        advance(self.model)

    def _keep_score(
        self, sample: Sample, position: int, score: Score, partial_results: dict[str, Any]
    ) -> None:
        combination = self.combinations[position]
        self.scores[sample][position] = Score.from_record(score.record)
        # An error may be the machine's, and a missing map may turn up: the next run tries again.
        if score.is_error or any(
            explainer.key in self._missing[sample] for explainer in combination.explainers
        ):
            return
        if score.picture is not None:
            self.store.put_array(self._picture(sample, combination), score.picture)
        used = self.maps.versions(score.sources, sample)
        if partial_results and score.value is not None:
            self.store.put(
                self._key(sample, combination, combination.metric.partial_key), (partial_results, used)
            )
        self.store.put(self._key(sample, combination, combination.metric.key), (score.record, used))


def score_tasks(
    scorings: list[Scoring], batch_size: int, workers: int, advance: Callable[[Model], object]
) -> Iterator[tuple[ScoreTask, Emit]]:
    """What is left. For several workers the tasks shrink towards the end, so that all finish together."""
    left = {scoring: scoring.samples_left for scoring in scorings}
    for scoring, samples in left.items():
        while samples:
            size = batch_size
            if workers > 1:
                size = min(size, max(1, sum(map(len, left.values())) // (TASKS_A_WORKER * workers)))
            yield scoring.task(samples[:size], advance)
            del samples[:size]
