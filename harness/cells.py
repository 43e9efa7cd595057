"""The suite's explainers and metrics, looked up and checked, and the cells that they make for a model."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

from adapters import EXPLAINERS, Explainer, guided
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
        """Where it is not the one that the method's name is known for."""
        is_guided = self.entry.is_builtin and "guide" in self.options
        guide = guided.guide_of(self.options["guide"])[0] if is_guided else None
        return guide if guide and guide.name != guided.DEFAULT else None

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

    def job(self, case: Case) -> Job:
        function = (self.through_quantus and self.entry.quantus) or self.entry.function
        return Job(self.entry, function, self.options, case)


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

    @classmethod
    def of(cls, suite: Suite, place: str) -> "Grid":
        controls = {
            name: ExplainerSpec() for name in CONTROLS if suite.controls and name not in suite.explainers
        }
        explainers, metrics = {}, []
        for label, spec in (suite.explainers | controls).items():
            explainers[label] = _choose_explainer(label, spec, suite, f"{place}: explainers.{label}")
        for label, metric in suite.metrics.items():
            metrics.append(_choose_metric(label, metric, suite, explainers, f"{place}: metrics.{label}"))
        return cls(tuple(explainers.values()), tuple(metrics))

    def explainers_for(self, model: str, traits: Collection[str]) -> list[ChosenExplainer]:
        return [explainer for explainer in self.explainers if explainer.applies_to(model, traits)]

    def cells(self, model: str, traits: Collection[str]) -> Iterator[Cell]:
        """Those that have a value for each image."""
        return (cell for cell in self._cells(model, traits) if cell.metric.entry.per != "cell")

    def whole_cells(self, model: str, traits: Collection[str]) -> Iterator[Cell]:
        """Those that have one value."""
        return (cell for cell in self._cells(model, traits) if cell.metric.entry.per == "cell")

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


def _choose_explainer(label: str, spec: ExplainerSpec, suite: Suite, place: str) -> ChosenExplainer:
    with refusing(place):
        entry = EXPLAINERS[spec.method or label]
        options = entry.resolve(_with_guide(spec.options, suite), beside=ExplainerSpec.model_fields)
    with refusing(f"{place}.models"):
        require_among(suite.models, *spec.models or ())
    return ChosenExplainer(
        label, entry, options, suite.models if spec.models is None else spec.models, spec.tag
    )


def _with_guide(options: dict[str, Any], suite: Suite, around: tuple[str, ...] = ()) -> dict[str, Any]:
    """A guide may be another explainer of the suite, by its label."""
    label = options.get("guide")
    if not isinstance(label, str) or (spec := suite.explainers.get(label)) is None:
        return options
    if label in around:
        raise ValueError(f'"{label}" guides itself. Choose another guide.')
    own = _with_guide(spec.options, suite, (*around, label))
    return options | {"guide": {"method": spec.method or label, **own}}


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
    chosen, explains_again = [], entry.work and entry.work(options, suite.dataset.size).maps_with(1)
    for name, explainer in explainers.items():
        # A map from a file cannot be made again for a changed image.
        if (spec.explainers is None or name in spec.explainers) and not (
            explains_again and explainer.entry.from_file
        ):
            with refusing(f"{place}.explainer_options.{name}"):
                given = explainer.options | _with_guide(spec.explainer_options.get(name, {}), suite)
                chosen.append(replace(explainer, options=explainer.entry.resolve(given)))
    with refusing(place):
        models = _models_for(entry, spec, suite)
        if entry.per == "pair" and len(chosen) < 2:
            raise ValueError(f"{entry.name} compares explainers, and has only one. Add another.")
    through_quantus = spec.engine == "quantus" and bool(entry.quantus)
    caps = entry.screening if suite.precision == "screening" else {}
    screened = options | {name: min(options[name] or most, most) for name, most in caps.items()}
    return ChosenMetric(label, entry, screened, models, tuple(chosen), through_quantus, options)


def _models_for(entry: Metric, spec: MetricSpec, suite: Suite) -> Collection[str]:
    named = spec.models or tuple(suite.models)
    if entry.per != "cell":
        return named
    trained = [name for name in named if suite.models[name].init]
    if not trained or (spec.models and len(trained) < len(named)):
        given = next(name for name in named if name not in trained)
        raise ValueError(f'{entry.name} retrains a model, and "{given}" does not train. Give it an `init`.')
    return trained
