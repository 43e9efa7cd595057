"""Does the map change when the model forgets its training?"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from statistics import fmean
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from adapters import EXPLAINERS, Probe, Undefined
from harness.metrics.case import Case
from harness.metrics.metric import Job, Work, register_metric
from harness.metrics.score import Curve, Score
from harness.metrics.similarity import Signs, chances, profile, similarities
from model_zoo import Classifier
from model_zoo.randomising import cascade, in_use

TOPS = (25, 10)
CHANCES = chances(TOPS)
Point = dict[str, float] | None
"""Each similarity to the trained model's map. None where the map has turned constant."""


class Trace:
    """One job on its way down the cascades."""

    def __init__(self, job: Job) -> None:
        self.job, self.case = job, job.case
        self.repeats: list[list[Point]] = job.case.known("repeats", [])
        self.maps: list[Tensor] = []
        if self.case.is_pictured:
            self.repeats.clear()
        self.first = len(self.repeats)
        self.repeats += [[] for _ in range(self.first, job.options["repeats"])]
        self.failure: Score | None = None
        try:
            self.original = self._profile(self.case.map)
        except Undefined as error:
            self.failure = Score.failed(error)

    def wants(self, repeat: int) -> bool:
        return self.failure is None and self.first <= repeat < len(self.repeats)

    def add(self, repeat: int, map_: Tensor) -> None:
        if self.case.is_pictured and repeat == 0:
            self.maps.append(map_)
        try:
            self.repeats[repeat].append(similarities(self.original, self._profile(map_), TOPS))
        except Undefined:
            self.repeats[repeat].append(None)

    def score(self) -> Score:
        score = self.failure or Score.of(partial(self.job.function, self.repeats, **self.job.options))
        if self.failure or not self.maps:
            return score
        maps = torch.stack([self.case.map, *self.maps])
        # Each by its own peak: a random model's maps may be too faint for half precision.
        scaled = maps / maps.abs().amax((1, 2), keepdim=True).clamp(min=torch.finfo(maps.dtype).tiny)
        return score._replace(picture=scaled.half().cpu().numpy())

    def _profile(self, map_: Tensor) -> Tensor:
        return profile(map_, TOPS, self.job.options["maps"]).float()


def down_the_cascade(jobs: Sequence[Job]) -> Iterator[Score]:
    """As many images go together as fill a batch, and no more: an interruption loses them all."""
    images = [list(group) for _, group in groupby(jobs, lambda job: job.case.probe)]
    together = max(1, jobs[0].case.probe.batch_size // max(_passes(job.case) for job in images[0]))
    for start in range(0, len(images), together):
        group = [job for image in images[start : start + together] for job in image]
        try:
            scores = _together(group)
        except Exception as error:  # Such as a network that cannot be copied.
            scores = [Score.failed(error)] * len(group)
        yield from scores


def _passes(case: Case) -> int:
    cost = EXPLAINERS[case.explainer].cost_of(case.probe, EXPLAINERS[case.explainer].resolve(case.options))
    return math.ceil(max(1, cost.forward + cost.gradient)) if cost else case.probe.batch_size


def _together(jobs: list[Job]) -> list[Score]:
    """Each randomised model explains all these images at once, and its explainers share its passes."""
    traces, case = [Trace(job) for job in jobs], jobs[0].case
    pixels = sum(_passes(job.case) for job in jobs) * case.image[0].numel()
    for repeat in range(max(job.options["repeats"] for job in jobs)):
        if not any(trace.wants(repeat) for trace in traces):
            continue
        for stage in cascade(case.model, case.probe.suite_seed, repeat):
            with in_use(stage, pixels):
                _explain_all([trace for trace in traces if trace.wants(repeat)], stage, repeat)
    return [trace.score() for trace in traces]


def _explain_all(traces: list[Trace], stage: Classifier, repeat: int) -> None:
    probes: dict[tuple[Probe, ...], Probe] = {}
    for group in _by_explainer(traces):
        singles = tuple(trace.case.probe for trace in group)
        if singles not in probes:
            probes[singles] = Probe.joined(singles, stage)
        _explain(group, probes[singles], repeat)


def _by_explainer(traces: list[Trace]) -> Iterator[list[Trace]]:
    groups = defaultdict(list)
    for trace in traces:
        groups[repr((trace.case.explainer, trace.case.options, trace.job.options))].append(trace)
    yield from groups.values()


def _explain(group: list[Trace], probe: Probe, repeat: int) -> None:
    for trace, outcome in zip(group, probe.each(group[0].case.explain), strict=True):
        if isinstance(outcome, Exception):
            trace.failure = Score.failed(outcome)
        else:
            trace.add(repeat, outcome)


def _work(options: dict[str, Any], _size: int) -> Work:
    return Work(maps_a_block=options["repeats"])


@register_metric(
    "randomisation", family="Randomisation", better="lower", title="Random.", uses=["picture"],
    scorer=down_the_cascade, across_images=True, work=_work, screening={"repeats": 1},
    axes=("Blocks randomised, from the head", "Similarity to the trained model's map"),
    reference="Adebayo et al. 2018",
)  # fmt: skip
def randomisation(
    points: list[list[Point]],
    *,
    similarity: Literal["spearman", "top25", "top10"] = "spearman",
    maps: Signs = "absolute",
    repeats: Annotated[int, Field(ge=1, le=20)] = 2,
) -> Score:
    """Distance from chance of the similarity to the trained model's map, summed over the cascade."""
    blocks = len(points[0])
    curves = [
        Curve(name, list(range(blocks + 1)), [1.0, *(point and point[name] for point in row)], repeat)  # type: ignore[list-item]
        for repeat, row in enumerate(points)
        for name in CHANCES
    ]
    distances = [abs(point[similarity] - CHANCES[similarity]) for row in points for point in row if point]
    left_out = repeats * blocks - len(distances)
    if not distances:
        return Score(None, "constant_when_randomised", left_out, curves)
    # Counted as no distance, a constant map would be a pass. It takes the mean of the others.
    return Score(blocks * fmean(distances), left_out=left_out, curves=curves)
