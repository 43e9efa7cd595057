"""Look up a suite's explainers and metrics, and check their options."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from adapters import EXPLAINERS, Explainer
from adapters.methods.controls import CONTROLS
from adapters.methods.guided import with_labelled_guide
from adapters.options import OptionError, suited_to
from harness.evaluation.selection import ChosenExplainer, ChosenMetric, Selection, control, look_up_metric
from harness.metrics import Metric
from harness.quantus.classes import quantus_name_of
from harness.quantus.loops import require_quantus
from harness.refusal import Refusal, refusing
from harness.suite.schema import ExplainerSpec, MetricSpec, Suite
from harness.suite.standard import VERDICT_METRIC, has_verdict
from model_zoo.shapes import sides
from model_zoo.spelling import require_among


def selection_of(suite: Suite, place: str) -> Selection:
    def choose(label: str, spec: ExplainerSpec) -> ChosenExplainer:
        return _choose_explainer(label, spec, suite, f"{place}: explainers.{label}")

    controls = {name: ExplainerSpec() for name in CONTROLS if suite.controls and name not in suite.explainers}
    explainers = {label: choose(label, spec) for label, spec in (suite.explainers | controls).items()}
    metrics = [
        _choose_metric(label, metric, suite, explainers, f"{place}: metrics.{label}")
        for label, metric in suite.metrics.items()
    ]
    selection = _with_own_controls(explainers, metrics)
    if not any(model.arch for model in suite.models.values()):
        _refuse_if_model_is_needed(selection, place)
    if suite.cohort.limit == "auto" and not has_verdict(suite):
        raise Refusal(
            f"{place}: cohort.limit: `auto` grows the cohort until the verdicts are decided, and they need "
            f"the metric {VERDICT_METRIC}. Add that, or give a number."
        )
    return selection


def _with_own_controls(explainers: Mapping[str, ChosenExplainer], metrics: list[ChosenMetric]) -> Selection:
    """Add the controls that metrics bring. No other metric scores them, unless the suite names them."""
    own = {}
    for name in dict.fromkeys(name for metric in metrics for name in metric.entry.controls):
        models = {model for metric in metrics if name in metric.entry.controls for model in metric.models}
        own[name] = explainers.get(name) or replace(control(name), models=models)

    def completed(metric: ChosenMetric) -> ChosenMetric:
        scored = {explainer.label for explainer in metric.explainers}
        added = [own[name] for name in metric.entry.controls if name not in scored]
        return replace(metric, explainers=(*metric.explainers, *added))

    return Selection(tuple({**explainers, **own}.values()), tuple(map(completed, metrics)))


def _refuse_if_model_is_needed(selection: Selection, place: str) -> None:
    made = [e.label for e in selection.explainers if not e.entry.from_file and e.entry.kind != "control"]
    if needing := made or [metric.label for metric in selection.metrics if metric.entry.needs_model]:
        raise Refusal(
            f"{place}: models: there is none, and {needing[0]} needs one. Add a model, or score only "
            "finished maps with metrics such as pointing_game."
        )


def _choose_explainer(label: str, spec: ExplainerSpec, suite: Suite, place: str) -> ChosenExplainer:
    with refusing(place):
        entry = EXPLAINERS[spec.method or label]
        given = suited_to(sides(suite.dataset.size), entry.function, _with_guide(entry, spec.options, suite))
        options = entry.resolve(given, beside=ExplainerSpec.model_fields)
    with refusing(f"{place}.models"):
        require_among(suite.models, *spec.models or ())
    return ChosenExplainer(
        label, entry, options, suite.models if spec.models is None else spec.models, spec.tag
    )


def _with_guide(entry: Explainer, options: dict[str, Any], suite: Suite) -> dict[str, Any]:
    labelled = {key: {"method": spec.method or key, **spec.options} for key, spec in suite.explainers.items()}
    return with_labelled_guide(entry, options, labelled)


def _needs_quantus_loop(entry: Metric) -> bool:
    """For `engine: quantus`, which is refused where Quantus cannot give the metric's value."""
    require_quantus()
    if entry.quantus_loop or entry.always_in_quantus:
        return not entry.always_in_quantus
    theirs = quantus_name_of(entry.name) if entry.is_builtin else None
    way_out = f", or write `method: {theirs}` for Quantus's own class and numbers" if theirs else ""
    raise OptionError("engine", f"Quantus does not compute our {entry.name}. Remove `engine`{way_out}.")


def _choose_metric(
    label: str, spec: MetricSpec, suite: Suite, explainers: Mapping[str, ChosenExplainer], place: str
) -> ChosenMetric:
    with refusing(place):
        entry, options = look_up_metric(
            label if spec.method is None else spec.method,
            spec.options,
            suite.dataset.size,
            beside=MetricSpec.model_fields,
        )
        through_quantus = spec.engine == "quantus" and _needs_quantus_loop(entry)
    for key, known in (
        ("models", suite.models),
        ("explainers", explainers),
        ("explainer_options", explainers),
    ):
        with refusing(f"{place}.{key}"):
            require_among(known, *getattr(spec, key) or ())
    chosen, explains_again = (
        [],
        entry.workload and entry.workload(options, sides(suite.dataset.size)).maps_with(1),
    )
    for name, explainer in explainers.items():
        # A map from a file cannot be made again for a changed image.
        if (spec.explainers is None or name in spec.explainers) and not (
            explains_again and explainer.entry.from_file
        ):
            with refusing(f"{place}.explainer_options.{name}"):
                changed = _with_guide(explainer.entry, spec.explainer_options.get(name, {}), suite)
                chosen.append(
                    replace(explainer, options=explainer.entry.resolve(explainer.options | changed))
                )
    with refusing(place):
        models = _models_for(entry, spec, suite)
        if entry.per == "pair" and len(chosen) < 2:
            raise ValueError(f"{entry.name} compares explainers, and has only one. Add another.")
    screened = entry.screened(options) if suite.precision == "screening" else options
    return ChosenMetric(label, entry, screened, models, tuple(chosen), through_quantus, options)


def _models_for(entry: Metric, spec: MetricSpec, suite: Suite) -> Collection[str]:
    named = spec.models or tuple(suite.models)
    if entry.per != "split":
        return named
    if suite.dataset.task != "classification":
        raise ValueError(
            f"{entry.name} retrains a classifier, so it does not apply to a {suite.dataset.task}."
        )
    trained = [name for name in named if suite.models[name].init]
    if not trained or (spec.models and len(trained) < len(named)):
        given = next(name for name in named if name not in trained)
        raise ValueError(f'{entry.name} retrains a model, and "{given}" does not train. Give it an `init`.')
    return trained
