"""Explain images with ever more randomised models, once for all the Randomisation metrics and explainers."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice
from typing import Any

from torch import Tensor

from adapters import EXPLAINERS, Probe
from harness.metrics.case import Case
from harness.metrics.metric import MetricCall
from harness.metrics.score import Score
from model_zoo import Classifier
from model_zoo.randomising import cascade, in_use


@dataclass(frozen=True)
class CascadeRequest:
    """What the function of a metric returns whose scorer is `on_randomised_models`."""

    compare: Callable[[Classifier, Tensor], Any]
    """Gives a point of the curve, from a randomised model and its map of the image."""
    conclude: Callable[[list[list[Any]]], Score]
    """Gives the score, from each repeat's points. The first point has only the head randomised."""
    repeats: range = range(1)
    only_last: bool = False
    """Whether it skips to the model that is randomised throughout."""
    maps: int = 1
    """How many maps one point takes."""


class _CascadeProgress:
    """The points that one call has so far."""

    request: CascadeRequest

    def __init__(self, call: MetricCall) -> None:
        self.call, self.case = call, call.case
        self.points: dict[int, list[Any]] = {}
        self.passes = 1
        """How many passes one point takes."""
        self.failure: Score | None = None
        try:
            self.request = call.apply()
            self.points = {repeat: [] for repeat in self.request.repeats}
            self.passes = self.request.maps * _passes_a_map(self.case)
        except (Exception, SystemExit) as error:
            self.failure = Score.failed(error)

    def wants(self, repeat: int, is_last: bool) -> bool:
        return not self.failure and repeat in self.points and (is_last or not self.request.only_last)

    def add(self, repeat: int, stage: Classifier, outcome: Tensor | Exception) -> None:
        try:
            if isinstance(outcome, Exception):
                raise outcome
            self.points[repeat].append(self.request.compare(stage, outcome))
        except (Exception, SystemExit) as error:
            self.failure = Score.failed(error)

    def score(self) -> Score:
        return self.failure or Score.attempt(partial(self.request.conclude, list(self.points.values())))


def on_randomised_models(calls: Sequence[MetricCall]) -> Iterator[Score]:
    """Score as many images together as fill a batch, and no more, since an interruption loses them all."""
    by_image = groupby(calls, lambda call: call.case.probe)
    images = ([_CascadeProgress(call) for call in group] for _, group in by_image)
    for first in images:
        together = max(1, first[0].case.probe.batch_size // max(progress.passes for progress in first))
        pending = [*first, *chain.from_iterable(islice(images, together - 1))]
        try:
            scores = _score_together(pending)
        except Exception as error:  # Such as a network that cannot be copied.
            scores = [Score.failed(error)] * len(pending)
        yield from scores


def _passes_a_map(case: Case) -> int:
    cost = EXPLAINERS[case.explainer].cost_of(case.probe, EXPLAINERS[case.explainer].resolve(case.options))
    return math.ceil(max(1, cost.forward + cost.gradient)) if cost else case.probe.batch_size


def _score_together(pending: list[_CascadeProgress]) -> list[Score]:
    case = pending[0].case
    for repeat in sorted({repeat for progress in pending for repeat in progress.points}):
        stages = cascade(case.model, case.probe.suite_seed, repeat)
        for stage in stages:
            waiting = [progress for progress in pending if progress.wants(repeat, stage is stages[-1])]
            with in_use(stage, sum(progress.passes for progress in waiting) * case.image[0].numel()):
                _add_points(waiting, stage, repeat)
    return [progress.score() for progress in pending]


def _add_points(pending: list[_CascadeProgress], stage: Classifier, repeat: int) -> None:
    """The model explains all these images at once, and its explainers and metrics share its passes."""
    probes: dict[tuple[Probe, ...], Probe] = {}
    groups = defaultdict(list)
    for progress in pending:
        call = progress.call
        key = repr((call.case.explainer, call.case.options, call.metric.name, call.options))
        groups[key].append(progress)
    for group in groups.values():
        singles = tuple(progress.case.probe for progress in group)
        if singles not in probes:
            probes[singles] = Probe.joined(singles, stage)
        for progress, outcome in zip(group, probes[singles].each(group[0].case.explain), strict=True):
            progress.add(repeat, stage, outcome)
