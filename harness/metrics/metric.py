"""What a metric declares about itself, the registry of metrics, and how one is called."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from adapters.options import OptionError, defaults, resolve_options
from adapters.registry import Entry, Registry
from harness.metrics.case import Case
from harness.metrics.score import Score
from model_zoo.seeding import seeded_globally
from model_zoo.shapes import Size
from model_zoo.spelling import require_among

Better = Literal["higher", "lower"]
Summary = Literal["mean", "median"]
Per = Literal["image", "pair", "split"]
AcrossModels = Literal["value", "gain", "never"]
QuantusValues = Literal["same", "redefined", "absent", "computed"]
Input = Literal["mask", "mosaic", "picture"]
Chance = float | Literal["mask_share"] | None
Options = dict[str, Any]
F = TypeVar("F", bound=Callable[..., Any])

OPTION_NAMES = {
    "nr_samples": "samples", "n_perturb_samples": "samples", "nr_runs": "runs", "subset_size": "pixels",
    "lower_bound": "noise", "perturb_std": "noise", "noise_magnitude": "noise", "nr_steps": "steps",
    "perturb_patch_sizes": "patch_size", "return_last_correlation": "skip_layers", "abs": "maps",
}  # fmt: skip
"""Quantus's names for options that the built-in metrics know by another."""


class MetricCall(NamedTuple):
    """A metric's function with the case and the options to call it with."""

    metric: "Metric"
    function: Callable[..., Any]
    options: Options
    case: Case

    def apply(self) -> Any:
        return self.function(self.case, **self.options)


Scorer = Callable[[Sequence[MetricCall]], Iterator[Score]]
"""Gives a score for each call, in their order. It gets them together so that they can share passes."""


class Workload(NamedTuple):
    """What a metric costs for one image, for `plan`."""

    forward_once: int = 0
    """Forward passes that all explainers share."""
    forward_each: int = 0
    """Forward passes for each explainer."""
    maps: int = 0
    """Further maps from each explainer."""
    maps_a_block: int = 0
    """Further maps from each explainer for each of the model's blocks."""

    def maps_with(self, blocks: int) -> int:
        return self.maps + self.maps_a_block * blocks


def one_by_one(calls: Sequence[MetricCall]) -> Iterator[Score]:
    """The usual scorer. Others' code has seeded random streams, and cannot change the model for good."""
    for call in calls:
        case, probe = call.case, call.case.context.probe
        with ExitStack() as stack:
            if not call.metric.is_builtin:
                stack.enter_context(seeded_globally(case.seed(call.metric.name), case._map.device))
                if probe is not None:
                    stack.enter_context(probe.guarded())
            account = None if probe is None else stack.enter_context(probe.accounting())
            score = Score.attempt(call.apply)
        yield score._replace(sources=sorted(account.sources)) if account else score


@dataclass(frozen=True, kw_only=True)
class Metric(Entry):
    """A metric's function and what it declares. `register_metric` describes the fields that plug-ins set."""

    family: str
    better: Better
    title: str
    summarised_by: Summary
    chance: Chance | Callable[[Options], Chance] = None
    across_models: AcrossModels = "never"
    needs_model: bool = True
    needs_classes: bool | Callable[[Options], bool] = False
    uses: Sequence[Input] = ("mask",)
    screening: Mapping[str, float] | Callable[[Options], Options] = field(default_factory=dict)
    axes: tuple[str, str] | Callable[[Options], tuple[str, str]] = ("", "")
    reference: str = ""
    controls: Sequence[str] = ()
    """Explainers of the kind `control` that a run adds for this metric alone, even with `controls: false`."""
    per: Per = "image"
    """It gives a value for each image, for each image and pair of explainers, or for the whole test split."""
    check: Callable[[Options, Size], None] | None = None
    """Raises if the options do not suit images of this size."""
    workload: Callable[[Options, Size], Workload] | None = None
    """From the options and the image size. Without it, `plan` times one call."""
    scorer: Scorer = one_by_one
    across_images: bool = False
    """Whether its scorer gets the calls of a batch of images at once, and not of one image."""
    quantus_values: QuantusValues = "absent"
    """The `same` as Quantus gives, `redefined` here, `absent` from Quantus, or `computed` by it."""
    quantus_loop: Callable[..., Any] | None = None
    """Gives the same value as `function` through Quantus's loop, for `engine: quantus`."""
    always_in_quantus: bool = False
    """Whether `function` itself has Quantus compute the value."""
    differences: Sequence[str] = ()
    """How it differs from Quantus's metric and why, for the docs."""
    bound_options: Mapping[str, Any] = field(default_factory=dict)
    """Options that `function` already holds, to be recorded with the run."""

    def __post_init__(self) -> None:
        require_among(get_args(Better), self.better)
        require_among(get_args(Summary), self.summarised_by)
        require_among(get_args(AcrossModels), self.across_models)
        require_among(get_args(QuantusValues), self.quantus_values)
        require_among(get_args(Input), *self.uses)
        require_among(get_args(Per) if self.is_builtin else ("image", "pair"), self.per)

    def resolve(self, given: Mapping[str, Any], beside: Iterable[str] = ()) -> Options:
        """The given options, checked, with the defaults of the rest."""
        known = defaults(self.function)
        for name in given:
            if self.is_builtin and name not in known and OPTION_NAMES.get(name) in known:
                raise OptionError(name, f'this option is named "{OPTION_NAMES[name]}" here. Rename it.')
        return resolve_options(self.function, given, beside)

    def chance_with(self, options: Options) -> Chance:
        return self.chance(options) if callable(self.chance) else self.chance

    def needs_classes_with(self, options: Options) -> bool:
        return self.needs_classes(options) if callable(self.needs_classes) else self.needs_classes

    def axes_with(self, options: Options) -> tuple[str, str]:
        return self.axes(options) if callable(self.axes) else self.axes

    def screened(self, options: Options) -> Options:
        """The options as `precision: screening` reduces them."""
        if callable(self.screening):
            return self.screening(options)
        return options | {name: min(options[name] or most, most) for name, most in self.screening.items()}


METRICS: Registry[Metric] = Registry("metric", "harness.metrics")
METRICS.refused |= {
    **dict.fromkeys(
        ["sufficiency", "batch_sufficiency"],
        "it counts the other images in the call whose maps lie near this one, measured against the farthest "
        "pair, so an image's score changes with the cohort. Use road or faithfulness_correlation.",
    ),
    "consistency": "it compares images whose maps are equal once rounded, and no two images' maps are. "
    "Quantus's default reads five pixels and measures the balance of classes. Use avg_sensitivity.",
    "model_parameter_randomisation": "it is Quantus's former name for mprt. Use mprt or randomisation.",
}


def register_metric(
    name: str, *, title: str | None = None, summary: Summary = "mean", **fields: Any
) -> Callable[[F], F]:
    """Make a function a metric that suites can name.

    The function gets a `Case` and returns a number or a `Score`. Its keyword arguments are its options.

    Args:
        name: Its name in a suite.
        title: Its name in reports. By default, the name.
        summary: Whether the `mean` or the `median` summarises the images' values.
        **fields: What it declares, of which `family` and `better` are required.

            - `family`: The group of columns that it stands in, such as "Localisation".
            - `better`: Whether `higher` or `lower` values are better.
            - `meaning`: One plain sentence that tells a clinician what it measures. By default, the first
              line of the function's docstring.
            - `chance`: The value of a random map, or `mask_share` for the mask's share of the image.
            - `across_models`: What may be compared between models: the `value`, its `gain` over the
              random control, or, by default, `never` anything.
            - `needs_model`: False if it reads only the map and the mask.
            - `needs_classes`: True if it reads probabilities or decisions. A regression or segmentation has
              none, and gets the status `needs_classes`.
            - `uses`: Which of `mask` and `mosaic` it reads. By default, the mask.
            - `screening`: The most that each of these options may be under `precision: screening`.
            - `axes`: The labels of its curves' two axes.
            - `reference`: The publication that defines it.
            - `revision`: Raise it to have stored scores computed again.

    Returns:
        A decorator that registers the function and returns it unchanged.

    Example:
        >>> @register_metric("peak_inside", family="Localisation", better="higher", needs_model=False)
        ... def peak_inside(case):
        ...     return case.mask.flatten()[case.map.argmax()]
        >>> METRICS["peak_inside"].better
        'higher'
    """

    def decorate(function: F) -> F:
        METRICS.add(
            Metric(name=name, function=function, title=title or name, summarised_by=summary, **fields)
        )
        return function

    return decorate
