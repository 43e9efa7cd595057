"""How numbers, lists and the settings of a run are put into words."""

from collections.abc import Collection, Iterable, Iterator
from math import isfinite

from reports.schema import MetricInfo, StudyInfo
from reports.statistics.shortcuts import EVERY_CLASS

NO_VALUE = "–"
ARROWS = {"higher": "↑", "lower": "↓"}
KINDS = {"post_hoc": "post-hoc", "inherent": "inherent", "control": "control"}
TASK_TITLES = {"balanced_accuracy": "(B)ACC", "f1": "F1", "auc": "AUC"}
LONGEST_LIST = 30
SELECTIONS = {
    "correct_by_all": "drawn evenly over classes from the {eligible:,} that every model gets right",
    "most_confident": "the most confidently classified of the {eligible:,} that every model gets right",
    "all": "drawn from {eligible:,} eligible ones, whether or not the models get them right",
}
TARGETS = {"label": "its true label", "predicted": "the class that the model predicts"}


def number(value: float | None) -> str:
    """Three significant digits, with a power of ten below 0.001 and from 1000."""
    if value is None or not isfinite(value):
        return NO_VALUE
    if value == 0:
        return "0"
    digits, _, power = f"{value:.2e}".partition("e")
    exponent = int(power)
    return f"{value:.{2 - exponent}f}" if -3 <= exponent <= 2 else f"{digits}e{exponent}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str]) -> str:
    items = list(items)
    rest = len(items) - LONGEST_LIST
    return ", ".join(items[:LONGEST_LIST]) + (f" and {rest:,} more" if rest > 0 else "")


def joined(items: Iterable[str], word: str = "and") -> str:
    *first, last = list(items) or [""]
    return f"{', '.join(first)} {word} {last}" if first else last


def models_named(keys: Collection[str], study: StudyInfo, if_all: str = "any model") -> str:
    """With the ID by which Table 1 knows each."""
    if len(keys) == len(study.models) > 1:
        return if_all
    return joined(
        key if study.models[key].id == key else f"{key} (ID {study.models[key].id})" for key in keys
    )


def cohort_sentence(study: StudyInfo) -> str:
    cohort = study.cohort
    return (
        f"The cohort is {cohort.images:,} of {counted(cohort.test_images, 'test image')}, "
        f"{SELECTIONS[cohort.select].format(eligible=cohort.eligible)}. "
        f"Each is explained for {TARGETS[cohort.target]}."
    )


def reduced_settings(study: StudyInfo) -> Iterator[str]:
    """What every report of such a run must say."""
    if study.quick:
        yield "This is a quick run: its reduced settings give a first look, not the full study's results."
    if study.suite.precision == "screening":
        yield "Precision is screening: metrics use fewer curve points and noise samples."


def randomisation_reading(metric: MetricInfo) -> str:
    """Signed and absolute maps give different verdicts, so the choice is stated wherever the metric is."""
    similarity, maps = (metric.options.get(option, NO_VALUE) for option in ("similarity", "maps"))
    return f"compares {maps} maps, and its score is that of the {similarity} curve"


def similarity_name(similarity: str) -> str:
    percent = similarity.removeprefix("top")
    return f"top-{percent}% overlap" if percent.isdecimal() else similarity.replace("spearman", "Spearman")


def class_name(name: str) -> str:
    return "all classes" if name == EVERY_CLASS else name


def reduced_marks(study: StudyInfo) -> list[str]:
    """`reduced_settings`, where there is room only for a few words."""
    return ["quick run"] * study.quick + ["screening precision"] * (study.suite.precision == "screening")
