"""A methods paragraph with a run's own settings."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from reports.content.paper.bibliography import Citation, model_works, works
from reports.content.verdicts import procedure
from reports.content.wording import cohort_sentence, joined, reduced_settings, sampling_unit, what_is_covered
from reports.run import Run
from reports.schema import ExplainerInfo, MetricInfo, ModelInfo, StudyInfo

Part = str | list[Citation]
"""Plain text, or a citation."""

QUANTUS_VALUES = {
    "computed": "Quantus itself computed {}, whose values can be compared with published Quantus values of "
    "the same class and settings.",
    "same": "Quantus defines {} as we do, so these values can be compared with published Quantus values at "
    "the same settings.",
    "redefined": "Quantus has its own form of {}, which we redefined, so these values cannot be compared "
    "with published Quantus values.",
    "unrecorded": "Quantus has its own form of {}; this run does not record whether its values are the same.",
}
CAM_LAYER = "features"
STATISTICS = (
    "Intervals are at 95% and treat the {unit} as the unit of sampling: means by the "
    "leave-one-out jackknife with Student's quantile and a correction for skew (on the log scale for "
    "positive scores, and the logit scale for those between 0 and 1), medians by Woodruff's "
    "method, and shares and task scores by Wilson's. They cover {covered}. {replicates}"
    "Explainers and models were compared by paired two-sided t tests on the images that both had, "
    "with Holm's correction within each metric"
)
REPLICATES = (
    "A model's replicates were pooled on each image; in intervals and tests, the jackknife's error over "
    "trainings was added to that over images, each with its own Student's quantile. "
)


@dataclass(frozen=True)
class Paragraph:
    parts: list[Part]

    @property
    def cited(self) -> list[Citation]:
        return [work for part in self.parts if not isinstance(part, str) for work in part]

    def as_text(self) -> str:
        return self.typeset(str, lambda cited: f" ({'; '.join(dict.fromkeys(w.short for w in cited))})")

    def typeset(self, escape: Callable[[str], str], cite: Callable[[list[Citation]], str]) -> str:
        return "".join(escape(p) if isinstance(p, str) else cite(p) for p in self.parts if p)


def methods(run: Run) -> Paragraph:
    study = run.study
    models = [*_models(study), *_readings(study)] if run.has_model else ["The maps were made elsewhere. "]
    metrics = _metrics(study) if study.metrics else []
    cohort = f"{cohort_sentence(run)} "
    return Paragraph([*_data(study), *models, cohort, *_explainers(study), *metrics, *_closing(run)])


def _data(study: StudyInfo) -> Iterator[Part]:
    data = study.dataset
    yield from (f"We used {data.title}", works(f"dataset:{data.name}"))
    if len(data.classes) > 1:
        yield f", with {len(data.classes):,} {'labels' if data.multilabel else 'classes'}"
    yield f", at {data.size} px. "
    if data.grouped_by:
        yield f"Images were grouped by {joined(data.grouped_by)}. "


def _models(study: StudyInfo) -> Iterator[Part]:
    """A work is cited for the first model that uses it, and models trained alike share a sentence."""
    entries: list[list[Part]] = []
    cited: set[Citation] = set()
    recipes: dict[str, list[str]] = {}
    for key, model in study.models.items():
        new = [work for work in model_works(model) if work not in cited]
        cited.update(new)
        title = "" if model.title == key else f", a {model.title}"
        entries.append([f"{key}{title} {_origin(model, study)}", new])
        if model.training:
            recipes.setdefault(_options({k: v for k, v in model.training.items() if v}), []).append(key)
    yield from _series("The models were ", entries)
    yield "".join(f"Training of {joined(keys)} used {recipe}. " for recipe, keys in recipes.items())


def _readings(study: StudyInfo) -> Iterator[Part]:
    """How each model was read. Models that were read alike share a sentence."""
    shared: dict[str, list[str]] = {}
    asked = {str(explainer.options.get("layer")) for explainer in study.explainers.values()} - {CAM_LAYER}
    for key, model in study.models.items():
        facts = {"preprocessing": model.preprocessing, "output": model.output, "link": model.link}
        facts["CAM layer"] = model.layers.get(CAM_LAYER, "")
        facts |= {f"{role} layer": text for role, text in model.layers.items() if role in asked}
        reasons: dict[str, list[str]] = {}
        for label, reason in model.inapplicable.items():
            reasons.setdefault(reason.rstrip("."), []).append(label)
        statements = [
            "; ".join(f"the {name} was {text.rstrip('.')}" for name, text in facts.items() if text),
            model.weights and f"the weights were {model.weights.rstrip('.')}",
            *(f"{joined(labels)} did not apply ({reason})" for reason, labels in reasons.items()),
        ]
        for statement in filter(None, statements):
            shared.setdefault(statement, []).append(key)
    sentences: dict[str, list[str]] = {}
    for statement, keys in shared.items():
        sentences.setdefault(joined(keys), []).append(statement)
    yield "".join(f"For {keys}, {'; '.join(statements)}. " for keys, statements in sentences.items())


def _origin(model: ModelInfo, study: StudyInfo) -> str:
    parents = {other.id: key for key, other in study.models.items()}
    start = parents.get(model.pretraining, model.pretraining)
    origin = f"trained from {start or 'scratch'}" if model.training else "used as given"
    return origin + (f" in {len(model.replicates)} replicates" if len(model.replicates) > 1 else "")


def _explainers(study: StudyInfo) -> Iterator[Part]:
    real = {label: e for label, e in study.explainers.items() if not e.is_control}
    yield from _series(
        "The explainers were ", (_entry(label, explainer) for label, explainer in real.items())
    )
    if controls := [label for label in study.explainers if label not in real]:
        yield f"Maps made without the model served as controls: {joined(controls)}. "


def _metrics(study: StudyInfo) -> Iterator[Part]:
    yield from _series(
        "The metrics were ", (_entry(label, metric) for label, metric in study.metrics.items())
    )
    yield from _relation_to_quantus(study.metrics)
    medians = [label for label, metric in study.metrics.items() if metric.summary == "median"]
    yield f"We report means over images{f', but medians for {joined(medians)}' if medians else ''}. "


def _relation_to_quantus(metrics: Mapping[str, MetricInfo]) -> Iterator[Part]:
    labels = defaultdict[str, list[str]](list)
    for label, metric in metrics.items():
        labels[metric.quantus_values or ("unrecorded" if metric.quantus else "absent")].append(label)
    sentences = [text.format(joined(labels[key])) for key, text in QUANTUS_VALUES.items() if key in labels]
    if sentences:
        yield from ("Quantus", works("tool:quantus"), " ".join(sentences).removeprefix("Quantus") + " ")


def _closing(run: Run) -> Iterator[Part]:
    study = run.study
    replicates = REPLICATES * any(len(model.replicates) > 1 for model in study.models.values())
    yield STATISTICS.format(unit=sampling_unit(run), covered=what_is_covered(run), replicates=replicates)
    yield works("tool:holm")
    yield " ".join([".", *procedure(run), f"The seed was {study.suite.seed}"])
    yield f", and arithmetic was {study.suite.arithmetic}." if study.suite.arithmetic != "exact" else "."
    yield "".join(f" {sentence}" for sentence in reduced_settings(study))


def _entry(label: str, entry: ExplainerInfo | MetricInfo) -> list[Part]:
    """A plug-in's own reference is not in the library, so it stands as text."""
    cited = works(entry.reference)
    method = {} if label == entry.method else {"method": entry.method}
    settings = _options(method | entry.options)
    return [label, cited or (entry.reference and f" ({entry.reference})"), settings and f" with {settings}"]


def _series(opening: str, entries: Iterable[list[Part]]) -> Iterator[Part]:
    entries = list(entries)
    for position, entry in enumerate(entries):
        yield from ("; " if position else opening, *entry)
    yield ". " if entries else ""


def _options(options: Mapping[str, Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, Mapping):
            return f"({_options(value)})"
        return f"[{', '.join(map(text, value))}]" if isinstance(value, list) else str(value)

    return ", ".join(f"{name} = {text(value)}" for name, value in options.items() if value is not None)
