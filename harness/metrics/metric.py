"""The registry of metrics."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from adapters.registry import Entry, Registry
from harness.metrics.case import Case
from harness.metrics.score import Score
from model_zoo.seeding import seeded_globally
from model_zoo.spelling import require_among

Better = Literal["higher", "lower"]
Summary = Literal["mean", "median"]
Per = Literal["image", "pair", "cell"]
Input = Literal["mask", "mosaic", "picture"]
Label = str | Callable[[dict[str, Any]], str]
"""A text, or a function of the options that gives it."""
OUR_OWN = ("agreement", "deletion", "insertion", "iou", "randomisation", "road", "roar")
F = TypeVar("F", bound=Callable[..., Any])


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
    maps_a_block: int = 0
    """The same, for each of the model's blocks."""

    def maps_with(self, blocks: int) -> int:
        return self.maps + self.maps_a_block * blocks


def one_by_one(jobs: Sequence[Job]) -> Iterator[Score]:
    for metric, function, options, case in jobs:
        with (
            seeded_globally(case.seed(metric.name), case.model.device),
            nullcontext() if metric.is_builtin else case.probe.guarded(),
            case.probe.accounting() as account,
        ):
            score = Score.of(partial(function, case, **options))
        yield score._replace(sources=sorted(account.sources))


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
    per: Per
    """What it gives one value for: an image, a pair of explainers and an image, or a whole cell."""
    across_images: bool
    """Whether its scorer gets the jobs of a batch of images at once."""
    screening: Mapping[str, int]
    """The most that `precision: screening` allows for these options."""
    x_label: str
    """Of its curves."""
    y_label: Label
    reference: str
    differs: tuple[str, ...]
    """From bare Quantus, each with its reason, for the docs."""

    @property
    def is_after_quantus(self) -> bool:
        return self.is_builtin and self.name not in OUR_OWN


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
    per: Per = "image",
    across_images: bool = False,
    screening: Mapping[str, int] = {},
    axes: tuple[str, Label] = ("", ""),
    reference: str = "",
    differs: Sequence[str] = (),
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
            quantus=quantus, scorer=scorer, check=check, work=work, per=per, across_images=across_images,
            screening=screening, x_label=axes[0], y_label=axes[1], reference=reference,
            differs=tuple(differs),
        )  # fmt: skip
        require_among(get_args(Per) if metric.is_builtin else ("image", "pair"), per)
        METRICS.add(metric)
        return function

    return decorate
