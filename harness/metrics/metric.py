"""The registry of metrics, and how a metric's outcome becomes a score."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from adapters import Undefined
from adapters.registry import Entry, Registry
from harness.metrics.case import Case
from model_zoo.seeding import seeded_globally
from model_zoo.spelling import require_among

Better = Literal["higher", "lower"]
Summary = Literal["mean", "median"]
Input = Literal["mask", "mosaic"]
F = TypeVar("F", bound=Callable[..., Any])


class Score(NamedTuple):
    value: float | None
    status: str = "ok"
    left_out: int = 0
    """Samples that did not count toward the value."""

    @classmethod
    def of(cls, compute: Callable[[], Any]) -> "Score":
        """What `compute` gives. If it fails, the failure costs this one score."""
        try:
            outcome = compute()
            score = outcome if isinstance(outcome, Score) else cls(float(outcome))
            if score.value is not None and not math.isfinite(score.value):
                raise ValueError(f"the metric gave {score.value}")
        except Exception as error:
            return cls.failed(error)
        return score

    @classmethod
    def failed(cls, error: Exception) -> "Score":
        if isinstance(error, Undefined):
            return cls(None, str(error))
        return cls(None, f"error: {type(error).__name__}: {' '.join(str(error).split())[:300]}")

    @property
    def is_error(self) -> bool:
        return self.status.startswith("error")


class Job(NamedTuple):
    """A metric's function to apply to a case."""

    metric: "Metric"
    function: Callable[..., Any]
    options: dict[str, Any]
    case: Case


Scorer = Callable[[Sequence[Job]], Iterator[Score]]


class Work(NamedTuple):
    """What a metric costs for one image, for `plan`."""

    forward_once: int = 0
    forward_each: int = 0
    """Passes for each explainer."""
    maps: int = 0
    """Further maps from each explainer."""


def one_by_one(jobs: Sequence[Job]) -> Iterator[Score]:
    for metric, function, options, case in jobs:
        with (
            seeded_globally(case.seed(metric.name), case.model.device),
            nullcontext() if metric.is_builtin else case.probe.guarded(),
        ):
            score = Score.of(partial(function, case, **options))
        yield score


@dataclass(frozen=True, kw_only=True)
class Metric(Entry):
    family: str
    better: Better
    title: str
    chance: float | Literal["mask_share"] | None
    summarised_by: Summary
    uses: frozenset[str]
    quantus: Callable[..., Any] | None
    """The same value through the bridge, for `engine: quantus`."""
    scorer: Scorer
    """Scores all of an image's jobs that have this scorer, in their order, so that they can share passes."""
    check: Callable[[dict[str, Any], int], None] | None
    """Raises if the options do not suit images of this size."""
    work: Callable[[dict[str, Any], int], Work] | None
    """From the options and the image size. Without it, `plan` times one call."""


METRICS: Registry[Metric] = Registry("metric", "harness.metrics")


def register_metric(
    name: str,
    *,
    family: str,
    better: Better,
    title: str | None = None,
    chance: float | Literal["mask_share"] | None = None,
    summary: Summary = "mean",
    uses: Sequence[Input] = ("mask",),
    quantus: Callable[..., Any] | None = None,
    scorer: Scorer = one_by_one,
    check: Callable[[dict[str, Any], int], None] | None = None,
    work: Callable[[dict[str, Any], int], Work] | None = None,
    revision: int = 1,
) -> Callable[[F], F]:
    """Make a function of a case a metric. `title` heads its column; `uses` is what else it reads."""
    require_among(get_args(Better), better)
    require_among(get_args(Summary), summary)
    require_among(get_args(Input), *uses)

    def decorate(function: F) -> F:
        metric = Metric(
            name=name, function=function, revision=revision, family=family, better=better,
            title=title or name, chance=chance, summarised_by=summary, uses=frozenset(uses),
            quantus=quantus, scorer=scorer, check=check, work=work,
        )  # fmt: skip
        METRICS.add(metric)
        return function

    return decorate
