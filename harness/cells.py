"""A study's explainers and metrics, and the cells that they make for a model."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

from adapters import EXPLAINERS, Explainer
from adapters.methods.guided import unusual_guide
from harness.metrics import Case, Metric
from harness.metrics.metric import MetricCall, Scorer, one_by_one
from harness.store import digest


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
        sign = self.entry.split(self.options)[1]
        guide = [f"guide {self.guide.tag}"] if self.guide else []
        return ", ".join(guide + [sign] * (sign != "signed"))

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
    def samples_key(self) -> str:
        """The same in a screening run and the full one."""
        return digest("samples", self.entry.name, self.entry.version, self.full_options)

    @property
    def is_screened(self) -> bool:
        return self.options != self.full_options

    @property
    def scorer(self) -> Scorer:
        return one_by_one if self.through_quantus else self.entry.scorer

    def job(self, case: Case) -> MetricCall:
        function = (self.through_quantus and self.entry.quantus_loop) or self.entry.function
        return MetricCall(self.entry, function, self.options, case)


class Cell(NamedTuple):
    explainer: ChosenExplainer
    metric: ChosenMetric
    other: ChosenExplainer | None = None
    """The second explainer, for a metric of pairs."""

    @property
    def explainers(self) -> list[ChosenExplainer]:
        return [self.explainer, self.other] if self.other else [self.explainer]


@dataclass(frozen=True)
class Grid:
    explainers: tuple[ChosenExplainer, ...]
    metrics: tuple[ChosenMetric, ...]

    def explainers_for(self, model: str, traits: Collection[str]) -> list[ChosenExplainer]:
        return [explainer for explainer in self.explainers if explainer.applies_to(model, traits)]

    def cells(self, model: str, traits: Collection[str]) -> Iterator[Cell]:
        """Those that have a value for each image."""
        return (cell for cell in self._cells(model, traits) if cell.metric.entry.per != "split")

    def whole_cells(self, model: str, traits: Collection[str]) -> Iterator[Cell]:
        """Those that have one value."""
        return (cell for cell in self._cells(model, traits) if cell.metric.entry.per == "split")

    def _cells(self, model: str, traits: Collection[str]) -> Iterator[Cell]:
        for metric in self.metrics:
            explainers = [
                e for e in metric.explainers if model in metric.models and e.applies_to(model, traits)
            ]
            if metric.entry.per == "pair":
                yield from (Cell(first, metric, second) for first, second in combinations(explainers, 2))
            else:
                yield from (Cell(explainer, metric) for explainer in explainers)

    def all_variants(self) -> list[ChosenExplainer]:
        """The explainers, also as any metric's `explainer_options` change them."""
        variants = (*self.explainers, *(e for metric in self.metrics for e in metric.explainers))
        return list({(variant.label, variant.key): variant for variant in variants}.values())


def control(name: str) -> ChosenExplainer:
    return ChosenExplainer(name, EXPLAINERS[name], {}, ())
