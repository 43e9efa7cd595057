"""The registry of metrics."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from adapters.registry import Entry, Registry
from harness.metrics.case import Case
from harness.metrics.score import Score
from model_zoo.seeding import seeded_globally
from model_zoo.spelling import require_among

Better = Literal["higher", "lower"]
Summary = Literal["mean", "median"]
Per = Literal["image", "pair", "cell"]
AcrossModels = Literal["value", "gain", "never"]
QuantusValues = Literal["same", "redefined", "absent", "computed"]
Input = Literal["mask", "mosaic", "picture"]
Chance = float | Literal["mask_share"] | None
Options = dict[str, Any]
F = TypeVar("F", bound=Callable[..., Any])


class MetricCall(NamedTuple):
    """A metric's function to apply to a case."""

    metric: "Metric"
    function: Callable[..., Any]
    options: Options
    case: Case

    def apply(self) -> Any:
        return self.function(self.case, **self.options)


Scorer = Callable[[Sequence[MetricCall]], Iterator[Score]]


class Workload(NamedTuple):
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


def one_by_one(jobs: Sequence[MetricCall]) -> Iterator[Score]:
    for job in jobs:
        case, probe = job.case, job.case.context.probe
        with ExitStack() as stack:
            if not job.metric.is_builtin:
                stack.enter_context(seeded_globally(case.seed(job.metric.name), case._map.device))
                if probe is not None:
                    stack.enter_context(probe.guarded())
            account = None if probe is None else stack.enter_context(probe.accounting())
            score = Score.of(job.apply)
        yield score._replace(sources=sorted(account.sources)) if account else score


@dataclass(frozen=True, kw_only=True)
class Metric(Entry):
    family: str
    better: Better
    title: str
    """Heads its column."""
    summarised_by: Summary
    chance: Chance | Callable[[Options], Chance] = None
    across_models: AcrossModels = "never"
    """What may be compared between models: the value, its gain over the random control, or nothing."""
    needs_model: bool = True
    """False if it reads only maps and masks."""
    uses: Sequence[Input] = ("mask",)
    """What it reads beside the image and the map."""
    screening: Mapping[str, float] | Callable[[Options], Options] = field(default_factory=dict)
    """The most that `precision: screening` allows for these options, or a function that changes them."""
    axes: tuple[str, str] | Callable[[Options], tuple[str, str]] = ("", "")
    """Of its curves."""
    per: Per = "image"
    """What it gives one value for: an image, a pair of explainers and an image, or a whole cell."""
    check: Callable[[Options, int], None] | None = None
    """Raises if the options do not suit images of this size."""
    work: Callable[[Options, int], Workload] | None = None
    """From the options and the image size. Without it, `plan` times one call."""
    scorer: Scorer = one_by_one
    """Scores all of an image's jobs that have this scorer, in their order, so that they can share passes."""
    across_images: bool = False
    """Whether its scorer gets the jobs of a batch of images at once."""
    quantus: Callable[..., Any] | None = None
    """The same value through the bridge, for `engine: quantus`."""
    quantus_values: QuantusValues = "absent"
    """The `same` as Quantus gives, `redefined` here, `absent` from Quantus, or `computed` by it."""
    differs: Sequence[str] = ()
    """From bare Quantus, each with its reason, for the docs."""
    reference: str = ""

    def __post_init__(self) -> None:
        require_among(get_args(Better), self.better)
        require_among(get_args(Summary), self.summarised_by)
        require_among(get_args(AcrossModels), self.across_models)
        require_among(get_args(QuantusValues), self.quantus_values)
        require_among(get_args(Input), *self.uses)
        require_among(get_args(Per) if self.is_builtin else ("image", "pair"), self.per)

    @property
    def is_after_quantus(self) -> bool:
        return self.quantus_values != "absent"

    def chance_with(self, options: Options) -> Chance:
        return self.chance(options) if callable(self.chance) else self.chance

    def axes_with(self, options: Options) -> tuple[str, str]:
        return self.axes(options) if callable(self.axes) else self.axes

    def screened(self, options: Options) -> Options:
        if callable(self.screening):
            return self.screening(options)
        return options | {name: min(options[name] or most, most) for name, most in self.screening.items()}


METRICS: Registry[Metric] = Registry("metric", "harness.metrics")


def register_metric(
    name: str, *, title: str | None = None, summary: Summary = "mean", **fields: Any
) -> Callable[[F], F]:
    """Make a function of a case a metric. `fields` are those of `Metric`: at least `family` and `better`."""

    def decorate(function: F) -> F:
        METRICS.add(
            Metric(name=name, function=function, title=title or name, summarised_by=summary, **fields)
        )
        return function

    return decorate
