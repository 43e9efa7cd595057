"""The suite's explainers and metrics, looked up and checked, and the cells that they make for a model."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from adapters import EXPLAINERS, Explainer
from adapters.controls import CONTROLS
from adapters.options import resolve_options
from harness.metrics import METRICS, Case, Metric
from harness.metrics.metric import Job, Scorer, one_by_one
from harness.refusal import refusing
from harness.store import digest
from harness.suite.schema import ExplainerSpec, MetricSpec, Suite
from model_zoo.spelling import require_among


@dataclass(frozen=True)
class ChosenExplainer:
    label: str
    tag: str
    entry: Explainer
    options: dict[str, Any]

    @property
    def key(self) -> str:
        return digest(self.entry.name, self.options)


@dataclass(frozen=True)
class ChosenMetric:
    label: str
    entry: Metric
    options: dict[str, Any]
    models: Collection[str]
    explainers: tuple[ChosenExplainer, ...]
    """With the options that they have for this metric."""
    through_quantus: bool

    @property
    def key(self) -> str:
        return digest(self.entry.name, self.entry.version, self.options, self.through_quantus)

    @property
    def scorer(self) -> Scorer:
        return one_by_one if self.through_quantus else self.entry.scorer

    def job(self, case: Case) -> Job:
        function = (self.through_quantus and self.entry.quantus) or self.entry.function
        return Job(self.entry, function, self.options, case)


class Cell(NamedTuple):
    explainer: ChosenExplainer
    metric: ChosenMetric


@dataclass(frozen=True)
class Grid:
    explainers: tuple[ChosenExplainer, ...]
    metrics: tuple[ChosenMetric, ...]

    @classmethod
    def of(cls, suite: Suite, place: str) -> "Grid":
        controls = {
            name: ExplainerSpec() for name in CONTROLS if suite.controls and name not in suite.explainers
        }
        explainers, metrics = {}, []
        for label, spec in (suite.explainers | controls).items():
            with refusing(f"{place}: explainers.{label}"):
                explainers[label] = _choose_explainer(label, spec)
        for label, metric in suite.metrics.items():
            metrics.append(_choose_metric(label, metric, suite, explainers, f"{place}: metrics.{label}"))
        return cls(tuple(explainers.values()), tuple(metrics))

    def explainers_for(self, traits: Collection[str]) -> list[ChosenExplainer]:
        return [explainer for explainer in self.explainers if explainer.entry.applies_to(traits)]

    def cells(self, model: str, traits: Collection[str]) -> Iterator[Cell]:
        for metric in self.metrics:
            if model in metric.models:
                yield from (Cell(e, metric) for e in metric.explainers if e.entry.applies_to(traits))

    def all_variants(self) -> list[ChosenExplainer]:
        """The explainers, also as any metric's `explainer_options` change them."""
        variants = (*self.explainers, *(e for metric in self.metrics for e in metric.explainers))
        return list({(variant.label, variant.key): variant for variant in variants}.values())


def _choose_explainer(label: str, spec: ExplainerSpec) -> ChosenExplainer:
    entry = EXPLAINERS[spec.method or label]
    options = resolve_options(entry.function, spec.options, beside=ExplainerSpec.model_fields)
    return ChosenExplainer(label, spec.tag or (entry.tag if label == entry.name else label), entry, options)


def _choose_metric(
    label: str, spec: MetricSpec, suite: Suite, explainers: Mapping[str, ChosenExplainer], place: str
) -> ChosenMetric:
    with refusing(place):
        entry = METRICS[spec.method or label]
        options = resolve_options(entry.function, spec.options, beside=MetricSpec.model_fields)
        if entry.check:
            entry.check(options, suite.dataset.size)
    for key, known in (
        ("models", suite.models),
        ("explainers", explainers),
        ("explainer_options", explainers),
    ):
        with refusing(f"{place}.{key}"):
            require_among(known, *getattr(spec, key) or ())
    chosen = []
    for name, explainer in explainers.items():
        if spec.explainers is None or name in spec.explainers:
            with refusing(f"{place}.explainer_options.{name}"):
                given = explainer.options | spec.explainer_options.get(name, {})
                chosen.append(replace(explainer, options=resolve_options(explainer.entry.function, given)))
    models = suite.models if spec.models is None else spec.models
    return ChosenMetric(
        label, entry, options, models, tuple(chosen), spec.engine == "quantus" and bool(entry.quantus)
    )
