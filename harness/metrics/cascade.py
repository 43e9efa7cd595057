"""One walk down the ever more randomised models, for every metric and explainer of some images."""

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
class Descent:
    """What a metric asks of `down_the_cascade`."""

    compare: Callable[[Classifier, Tensor], Any]
    """From a randomised model and its map of the image to a point."""
    conclude: Callable[[list[list[Any]]], Score]
    """From each repeat's points, the head's first."""
    repeats: range = range(1)
    only_last: bool = False
    """Whether it skips to the model that is randomised throughout."""
    maps: int = 1
    """How many go into one point."""


class _Trace:
    """One job on its way down."""

    descent: Descent

    def __init__(self, job: MetricCall) -> None:
        self.job, self.case = job, job.case
        self.points: dict[int, list[Any]] = {}
        self.passes = 1
        """For one point."""
        self.failure: Score | None = None
        try:
            self.descent = job.apply()
            self.points = {repeat: [] for repeat in self.descent.repeats}
            self.passes = self.descent.maps * _passes(self.case)
        except (Exception, SystemExit) as error:
            self.failure = Score.failed(error)

    def wants(self, repeat: int, is_last: bool) -> bool:
        return not self.failure and repeat in self.points and (is_last or not self.descent.only_last)

    def add(self, repeat: int, stage: Classifier, outcome: Tensor | Exception) -> None:
        try:
            if isinstance(outcome, Exception):
                raise outcome
            self.points[repeat].append(self.descent.compare(stage, outcome))
        except (Exception, SystemExit) as error:
            self.failure = Score.failed(error)

    def score(self) -> Score:
        return self.failure or Score.of(partial(self.descent.conclude, list(self.points.values())))


def down_the_cascade(jobs: Sequence[MetricCall]) -> Iterator[Score]:
    """As many images go together as fill a batch, and no more: an interruption loses them all."""
    images = ([_Trace(job) for job in group] for _, group in groupby(jobs, lambda job: job.case.probe))
    for first in images:
        together = max(1, first[0].case.probe.batch_size // max(trace.passes for trace in first))
        traces = [*first, *chain.from_iterable(islice(images, together - 1))]
        try:
            scores = _together(traces)
        except Exception as error:  # Such as a network that cannot be copied.
            scores = [Score.failed(error)] * len(traces)
        yield from scores


def _passes(case: Case) -> int:
    cost = EXPLAINERS[case.explainer].cost_of(case.probe, EXPLAINERS[case.explainer].resolve(case.options))
    return math.ceil(max(1, cost.forward + cost.gradient)) if cost else case.probe.batch_size


def _together(traces: list[_Trace]) -> list[Score]:
    case = traces[0].case
    for repeat in sorted({repeat for trace in traces for repeat in trace.points}):
        stages = cascade(case.model, case.probe.suite_seed, repeat)
        for stage in stages:
            wanting = [trace for trace in traces if trace.wants(repeat, stage is stages[-1])]
            with in_use(stage, sum(trace.passes for trace in wanting) * case.image[0].numel()):
                _explain(wanting, stage, repeat)
    return [trace.score() for trace in traces]


def _explain(traces: list[_Trace], stage: Classifier, repeat: int) -> None:
    """The model explains all these images at once, and its explainers and metrics share its passes."""
    probes: dict[tuple[Probe, ...], Probe] = {}
    groups = defaultdict(list)
    for trace in traces:
        job = trace.job
        groups[repr((job.case.explainer, job.case.options, job.metric.name, job.options))].append(trace)
    for group in groups.values():
        singles = tuple(trace.case.probe for trace in group)
        if singles not in probes:
            probes[singles] = Probe.joined(singles, stage)
        for trace, outcome in zip(group, probes[singles].each(group[0].case.explain), strict=True):
            trace.add(repeat, stage, outcome)
