"""Names for runs, explainers and metrics that never stand for two things, and what each name means."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from reports.run import Run
from reports.schema import ExplainerInfo, StudyInfo

UNNAMED_DATA = "Images"
"""The title of a user's own table, folder or arrays, until the suite gives one."""
WORDS = {
    "explainer": "A method that draws a map of the parts of an image on which a model's answer rests.",
    "post-hoc": "An explainer that examines a finished model from outside.",
    "inherent": "An explanation that the model itself gives, by the way it is built.",
    "control": "A map made without the model. An explainer should do better than every one.",
    "Chance level": "What a random map would score.",
    "cohort": "The test images that were explained and scored.",
    "mask": "The area that the data set outlines in an image, such as a lesion.",
    "interval": "The range in which the true value very likely lies, at 95%.",
}
FAMILIES = {
    "Faithfulness": "do the pixels that the map marks really drive the model's answer?",
    "Robustness": "does the map stay the same when the image hardly changes?",
    "Complexity": "is the map concise, or spread over the whole image?",
    "Localisation": "does the map point at the finding?",
    "Randomisation": "does the map depend on what the model has learnt?",
    "Ground truth": "does the map find a mark that a twin of the model is known to read?",
    "Axiomatic": "does the map keep the rules that an attribution should?",
    "Agreement": "do the explainers show the same?",
}
CLASS_CODES = {
    "isic2018": {
        "MEL": "melanoma",
        "NV": "melanocytic naevus",
        "BCC": "basal cell carcinoma",
        "AKIEC": "actinic keratosis or Bowen's disease",
        "BKL": "benign keratosis",
        "DF": "dermatofibroma",
        "VASC": "vascular lesion",
    }
}
"""By the built-in data sets whose classes are abbreviations."""


class TaskScore(NamedTuple):
    name: str
    meaning: str
    better: Literal["higher", "lower"] = "higher"
    factor: int = 100
    """By which tables multiply it."""


TASK_SCORES = {
    "accuracy": TaskScore("Accuracy", "The share of the test images on which the model is right."),
    "balanced_accuracy": TaskScore(
        "(B)ACC",
        "Balanced accuracy: how often the model is right, with each class or finding counting alike.",
    ),
    "f1": TaskScore(
        "F1", "Joins how many cases of a class the model finds, and how many of its calls are right."
    ),
    "auc": TaskScore(
        "AUC", "Area under the ROC curve: how often a case of a class is rated above another. Half is chance."
    ),
    "mae": TaskScore("MAE", "Mean absolute error: how far the prediction is off on average.", "lower", 1),
    "rmse": TaskScore("RMSE", "Root mean square error: like MAE, but large errors count more.", "lower", 1),
    "correlation": TaskScore(
        "Correlation",
        "How closely predicted and true values rise together: 1 is perfect, 0 unrelated.",
        factor=1,
    ),
    "dice": TaskScore(
        "Dice", "The overlap of the predicted and the true area: 1 is perfect, 0 none.", factor=1
    ),
}


class NameParts(NamedTuple):
    """An explainer or a metric: its label in the suite, its method, and the method's short name."""

    label: str
    method: str
    short: str


def short_names(entries: Iterable[NameParts]) -> dict[NameParts, str]:
    """Where entries share a short name, the one named after its method keeps it; the rest show labels."""
    distinct = list(dict.fromkeys(entries))
    sharing = Counter(e.short for e in distinct)
    names = [e.short if sharing[e.short] == 1 or e.label == e.method else e.label for e in distinct]
    names = _qualified(names, [e.label for e in distinct], [e.method for e in distinct])
    return dict(zip(distinct, names, strict=True))


def named_runs(runs: Sequence[Run]) -> dict[str, Run]:
    """The runs by the title of each one's data set."""
    if not runs:
        raise ValueError("There is nothing to report. Name at least one finished run.")
    return dict(zip(run_names(runs, [run.study.dataset.title for run in runs]), runs, strict=True))


def run_names(runs: Sequence[Run], datasets: list[str]) -> list[str]:
    """Each run's data set; where that repeats, with the suite's name, the folder's or a number."""
    suites = [run.study.name for run in runs]
    folders = [run.folder.resolve().name if run.folder else "in memory" for run in runs]
    return _qualified(datasets, suites, folders)


def _qualified(names: list[str], *qualifiers: list[str]) -> list[str]:
    """Add to repeated names the first qualifier that tells them apart, or else their position."""
    numbers = [str(i + 1) for i in range(len(names))]
    result = list(names)
    for name in set(names):
        same = [i for i, other in enumerate(names) if other == name]
        if len(same) > 1:
            qualifier = next(q for q in (*qualifiers, numbers) if len({q[i] for i in same}) == len(same))
            for i in same:
                result[i] = f"{name} ({qualifier[i]})"
    return result if len(set(result)) == len(result) else _qualified(result)


def applicable_explainers(study: StudyInfo) -> dict[str, ExplainerInfo]:
    """Those that apply to some model. A caption or a glossary names no other."""
    skipped = [model.inapplicable for model in study.models.values()]
    return {label: e for label, e in study.explainers.items() if any(label not in own for own in skipped)}


def class_codes(run: Run) -> dict[str, str]:
    """What the classes' abbreviations stand for, where that is known."""
    data = run.study.dataset
    shown = set(data.classes) - set(run.hidden_classes)
    return {code: name for code, name in CLASS_CODES.get(data.name, {}).items() if code in shown}


def glossary(runs: Collection[Run]) -> dict[str, dict[str, str]]:
    """Under a few headings, every name that the runs' reports use, with its meaning."""
    terms = {"Words": WORDS, "Classes": {}, "The model's task": {}, "Explainers": {}, "Controls": {}}
    for run in runs:
        study = run.study
        terms["Classes"] |= class_codes(run)
        for score in (TASK_SCORES[key] for key in study.task_scores if run.has_model):
            terms["The model's task"].setdefault(score.name, score.meaning)
        for label, explainer in applicable_explainers(study).items():
            group = terms["Controls" if explainer.is_control else "Explainers"]
            if explainer.meaning:
                group.setdefault(study.explainer_name(label), explainer.meaning)
        for label, metric in study.metrics.items():
            group = terms.setdefault(f"{metric.family}: {FAMILIES.get(metric.family, 'further metrics')}", {})
            meaning = f"{metric.meaning} {metric.better.capitalize()} is better."
            group.setdefault(study.metric_name(label), meaning.strip())
    return {heading: group for heading, group in terms.items() if group}
