"""The chosen explainers and metrics, and the combinations of them that apply to a model."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from adapters import EXPLAINERS, Explainer
from adapters.methods.guided import unusual_guide
from adapters.options import suited_to
from harness.digests import digest
from harness.metrics import METRICS, Case, Metric
from harness.metrics.metric import MetricCall, Scorer, one_by_one
from harness.quantus.classes import PREFIX, build_quantus_metric
from harness.quantus.objects import from_quantus
from model_zoo.shapes import Size, sides


@dataclass(frozen=True)
class ChosenExplainer:
    label: str
    entry: Explainer
    options: dict[str, Any]
    models: Collection[str]
    own_tag: str | None = None

    @cached_property
    def key(self) -> str:
        return digest(self.entry.name, self.options)

    @property
    def needs(self) -> set[str]:
        return self.entry.needs_with(self.options)

    @property
    def guide(self) -> Explainer | None:
        return unusual_guide(self.entry, self.options)

    @property
    def tag(self) -> str:
        if self.own_tag or self.label != self.entry.name:
            return self.own_tag or self.label
        return f"{self.entry.tag}·{self.guide.tag}" if self.guide else self.entry.tag

    @property
    def remark(self) -> str:
        """What a reader must know beside the label."""
        sign = self.entry.unusual_sign(self.options)
        guide = [f"guide {self.guide.title}"] if self.guide else []
        return ", ".join(guide + ([sign] if sign else []))

    def applies_to(self, model: str, traits: Collection[str]) -> bool:
        return model in self.models and self.needs <= set(traits)


@dataclass(frozen=True)
class ChosenMetric:
    label: str
    entry: Metric
    options: dict[str, Any]
    models: Collection[str]
    explainers: tuple[ChosenExplainer, ...]
    """With the options that they have for this metric."""
    through_quantus: bool
    full_options: dict[str, Any]
    """Before screening caps them."""

    @cached_property
    def key(self) -> str:
        return digest(self.entry.name, self.entry.version, self.options, self.through_quantus)

    @cached_property
    def partial_key(self) -> str:
        """Of its partial results: the same in a screening run and the full one."""
        return digest("samples", self.entry.name, self.entry.version, self.full_options)

    @property
    def is_screened(self) -> bool:
        return self.options != self.full_options

    @property
    def needs_classes(self) -> bool:
        return self.entry.needs_classes_with(self.options)

    @property
    def scorer(self) -> Scorer:
        return one_by_one if self.through_quantus else self.entry.scorer

    def call(self, case: Case) -> MetricCall:
        function = (self.through_quantus and self.entry.quantus_loop) or self.entry.function
        return MetricCall(self.entry, function, self.options, case)


class Combination(NamedTuple):
    """An explainer and a metric that scores it."""

    explainer: ChosenExplainer
    metric: ChosenMetric
    other: ChosenExplainer | None = None
    """The second explainer, for a metric of pairs."""

    @property
    def explainers(self) -> list[ChosenExplainer]:
        return [self.explainer, self.other] if self.other else [self.explainer]


@dataclass(frozen=True)
class Selection:
    explainers: tuple[ChosenExplainer, ...]
    metrics: tuple[ChosenMetric, ...]

    def explainers_for(self, model: str, traits: Collection[str]) -> list[ChosenExplainer]:
        return [explainer for explainer in self.explainers if explainer.applies_to(model, traits)]

    def combinations(self, model: str, traits: Collection[str]) -> Iterator[Combination]:
        """Those that have a value for each image."""
        return (
            combination
            for combination in self._combinations(model, traits)
            if combination.metric.entry.per != "split"
        )

    def split_combinations(self, model: str, traits: Collection[str]) -> Iterator[Combination]:
        """Those that have one value for the whole test split."""
        return (
            combination
            for combination in self._combinations(model, traits)
            if combination.metric.entry.per == "split"
        )

    def _combinations(self, model: str, traits: Collection[str]) -> Iterator[Combination]:
        for metric in self.metrics:
            explainers = [
                e for e in metric.explainers if model in metric.models and e.applies_to(model, traits)
            ]
            if metric.entry.per == "pair":
                yield from (
                    Combination(first, metric, second)
                    for first, second in itertools.combinations(explainers, 2)
                )
            else:
                yield from (Combination(explainer, metric) for explainer in explainers)

    def for_images(self, model: str, traits: Collection[str]) -> dict[str, ChosenExplainer]:
        """By their keys, the explainers whose maps of each image are shown or scored."""
        scored = (e for combination in self.combinations(model, traits) for e in combination.explainers)
        return {explainer.key: explainer for explainer in (*self.explainers_for(model, traits), *scored)}

    def all_variants(self) -> list[ChosenExplainer]:
        """The explainers, also as any metric's `explainer_options` change them."""
        variants = (*self.explainers, *(e for metric in self.metrics for e in metric.explainers))
        return list({(variant.label, variant.key): variant for variant in variants}.values())


def look_up_metric(
    method: Any, given: Mapping[str, Any], size: int | Size, beside: Iterable[str] = ()
) -> tuple[Metric, dict[str, Any]]:
    """The metric for a name, a `quantus.Name` or a Quantus object, and its options, checked for this size.

    `beside` are the keys that may stand next to the options, for the hint on a misspelling.
    """
    if not isinstance(method, str):
        entry = from_quantus(method)
    elif method.startswith(PREFIX):
        entry, given = from_quantus(build_quantus_metric(method, given, beside)), {}
    else:
        entry = METRICS[method]
    options = entry.resolve(suited_to(sides(size), entry.function, given), beside)
    if entry.check:
        entry.check(options, sides(size))
    return entry, options


def control(name: str) -> ChosenExplainer:
    return ChosenExplainer(name, EXPLAINERS[name], {}, ())
