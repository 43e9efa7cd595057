"""Explaining and scoring samples with one model. Explainers share passes, and so do metrics."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from adapters import Probe, Undefined
from adapters.provenance import Provenance
from harness.evaluation.regions import GivenRegions, images_at_once, region_of
from harness.evaluation.samples import Sample, Samples
from harness.evaluation.selection import ChosenExplainer, Combination
from harness.metrics.case import Case, ImageContext, require_finite
from harness.metrics.metric import MetricCall, Scorer
from harness.metrics.score import Score
from model_zoo import Classifier


class Explained(NamedTuple):
    sample: Sample
    explainer: str
    """Its key."""
    map: NDArray[np.float32] | None
    sources: Collection[str] = ()
    seconds: float = 0


class Scored(NamedTuple):
    sample: Sample
    combination: int
    """Its position."""
    score: Score
    partial_results: dict[str, Any]


@dataclass
class WorkLeft:
    """What is still to do for one sample."""

    sample: Sample
    explainers: list[str]
    """The keys of those whose map is missing."""
    combinations: dict[int, dict[str, Any]]
    """By position, each with the partial results that are known of it."""
    maps: dict[str, Any] = field(default_factory=dict)
    """Those that are there, by their explainer's key: an array, or the score that says why there is none."""


@dataclass(frozen=True)
class Evaluation:
    """Hands each map and score to `emit` as soon as it is there."""

    model: Classifier
    samples: Samples
    explainers: Mapping[str, ChosenExplainer]
    """By their keys."""
    combinations: Sequence[Combination]
    emit: Callable[[Explained | Scored], object]
    stored_twin: Callable[[Any], Any] | None = None
    """See `ImageContext`."""
    regions: GivenRegions | None = None
    """Without them, a segmentation's predicted regions are explained."""

    def run(self, work: Sequence[WorkLeft], batch_size: int) -> None:
        """What is done is struck off `work`, so after a lack of memory it can go on in smaller batches."""
        step = images_at_once(self.model, batch_size)
        for start in range(0, len(work), step):
            batch = work[start : start + step]
            try:
                region = region_of(self.model, self.samples.source, batch[0].sample, self.regions)
            except Undefined as reason:
                self._give_up(batch[0], reason)
                continue
            with self.model.network.region.fixed(region):
                self._run_batch(batch, batch_size)

    def _run_batch(self, batch: Sequence[WorkLeft], batch_size: int) -> None:
        self._explain(batch, batch_size)
        for left in batch:
            self._fail_where_impossible(left)
            self._score([left], batch_size, across_images=False)
        self._score(batch, batch_size, across_images=True)
        for left in batch:
            left.maps.clear()

    def _give_up(self, left: WorkLeft, reason: Undefined) -> None:
        for key in list(left.explainers):
            self._keep(left, key, reason)
        for position in list(left.combinations):
            self._finish(left, position, Score.failed(reason), {})

    def _explain(self, batch: Sequence[WorkLeft], batch_size: int) -> None:
        probes: dict[tuple[Sample, ...], Probe] = {}
        for key, explainer in self.explainers.items():
            if waiting := [left for left in batch if key in left.explainers]:
                samples = tuple(left.sample for left in waiting)
                if samples not in probes:
                    probes[samples] = self.samples.probe(self.model, samples, batch_size)
                    probes[samples].time_exactly()
                for left, outcome in zip(
                    waiting, probes[samples].each(partial(_maps, explainer)), strict=True
                ):
                    self._keep(left, key, outcome)

    def _keep(self, left: WorkLeft, key: str, outcome: tuple[Tensor, Provenance, int] | Exception) -> None:
        if isinstance(outcome, Exception):
            left.maps[key] = Score.failed(outcome)
            self.emit(Explained(left.sample, key, None))
        else:
            left.maps[key], account, images = outcome
            map_ = outcome[0].cpu().numpy()
            self.emit(Explained(left.sample, key, map_, sorted(account.sources), account.seconds / images))
        left.explainers.remove(key)

    def _fail_where_impossible(self, left: WorkLeft) -> None:
        """Where the metric does not apply to the model's task, or a map is missing."""
        for position in list(left.combinations):
            maps = (left.maps[explainer.key] for explainer in self.combinations[position].explainers)
            if self.combinations[position].metric.needs_classes and not self.model.card.classifies:
                self._finish(left, position, Score(None, "needs_classes"), {})
            elif failure := next((map_ for map_ in maps if isinstance(map_, Score)), None):
                self._finish(left, position, failure, {})

    def _score(self, batch: Sequence[WorkLeft], batch_size: int, *, across_images: bool) -> None:
        """Combinations that have the same scorer go to it together, so that they can share passes."""
        groups: dict[Scorer, list[tuple[WorkLeft, int, MetricCall]]] = {}
        for left in batch:
            due = [
                i
                for i in left.combinations
                if self.combinations[i].metric.entry.across_images == across_images
            ]
            if due:
                context = self.samples.context(self.model, left.sample, batch_size)
                context = replace(context, stored_twin=self.stored_twin)
            for position in due:
                metric = self.combinations[position].metric
                call = metric.call(self._case(left, context, position))
                groups.setdefault(metric.scorer, []).append((left, position, call))
        for scorer, group in groups.items():
            for (left, position, call), score in zip(
                group, scorer([call for *_, call in group]), strict=True
            ):
                self._finish(left, position, score, call.case.partial_results or {})
        for *_, call in chain.from_iterable(groups.values()):
            if call.case.context.probe:
                call.case.probe.forget()

    def _case(self, left: WorkLeft, context: ImageContext, position: int) -> Case:
        combination, known = self.combinations[position], deepcopy(left.combinations[position])

        def of(explainer: ChosenExplainer, **more: Any) -> Case:
            map_ = left.maps[explainer.key] = torch.as_tensor(left.maps[explainer.key]).to(self.model.device)
            return Case(
                context, explainer.entry.name, explainer.options, map_, combination.metric.entry.uses, **more
            )

        return of(
            combination.explainer, other=combination.other and of(combination.other), partial_results=known
        )

    def _finish(self, left: WorkLeft, position: int, score: Score, partial_results: dict[str, Any]) -> None:
        is_screened = self.combinations[position].metric.is_screened
        self.emit(Scored(left.sample, position, score, partial_results if is_screened else {}))
        del left.combinations[position]


def _maps(explainer: ChosenExplainer, probe: Probe) -> Iterator[tuple[Tensor, Provenance, int]]:
    with probe.accounting() as account:
        maps = require_finite(probe.explain(explainer.entry.name, **explainer.options))
    return ((map_, account, len(maps)) for map_ in maps)
