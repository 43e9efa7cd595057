"""How numbers, lists and the settings of a run are put into words."""

from collections.abc import Collection, Iterable, Iterator
from math import isfinite

from reports.run import Run
from reports.schema import MetricInfo, StudyInfo
from reports.statistics.shortcuts import EVERY_CLASS

NO_VALUE = "–"
HIDES_PIXELS = "§"
LONGEST_REASON = 300
ARROWS = {"higher": "↑", "lower": "↓"}
KINDS = {"post_hoc": "post-hoc", "inherent": "inherent", "control": "control"}
LONGEST_LIST = 30
SELECTIONS = {
    "correct_by_all": "drawn evenly over classes from the {eligible:,} that every model got right",
    "most_confident": "the most confidently classified of the {eligible:,} that every model got right",
    "all": "drawn evenly over classes{among}, whether or not the models got them right",
    "wrong": "drawn evenly over classes from the {eligible:,} that at least one model got wrong",
}
STATUSES = {
    "zero_map": "the map is zero everywhere",
    "no_map": "there is no file with its map",
    "no_mask": "the image has no mask",
    "no_head": "the network has no head that can be replaced",
    "twins_did_not_learn": "a copy of the model did not learn to read its planted mark",
    "no_positive_attribution": "the map has no positive value",
    "constant_attribution": "the attribution does not vary",
    "constant_output": "the model's output does not vary",
    "prediction_changed": "every noise sample changed the prediction",
    "no_mosaic": "the test split has too few images for a mosaic",
    "fixed_input_size": "the model takes only one image size",
    "constant_map": "the map has one value everywhere",
    "constant_when_randomised": "every randomised model's map has one value everywhere",
    "nan_in_quantus": "Quantus gives NaN",
    "no_bias_to_shift": "the network's first layer is not a convolution with a bias",
    "logit_near_zero": "the target's logit is too near zero to divide by",
    "needs_new_map": "a stored map cannot be made again for a changed image",
    "too_few_samples": "the explainer has no more samples than segments",
    "no_background": "there is no other image to draw from",
    "full_mask": "the mask covers the whole image",
    "one_segment": "the image is a single segment",
    "rewritten_network": "the explainer's copy of the network cannot be shifted",
    "too_few_cells": "hiding changes too few cells of the image",
    "no_effect": "hiding a cell changes the model's output by no more than rounding",
    "needs_classes": "it applies only to a model that classifies whole images",
    "empty_region": "the model or the mask marks no pixel of the class",
    "fixed_region": "it moves the image, while the region stays in place",
    "not_finite": "the value is NaN or infinite",
    "withheld": "too few to show in an anonymous report",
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


def measurement(value: float) -> str:
    """As `number`, but a volume of 3,120 reads better than 3.12e3."""
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e9 else number(value)


def status_explained(status: str) -> str:
    if status in STATUSES:
        return f"{status} ({STATUSES[status]})"
    return f'"{status[:LONGEST_REASON]}{"..." if len(status) > LONGEST_REASON else ""}"'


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
    """The models' keys, each with its ID in Table 1."""
    if len(keys) == len(study.models) > 1:
        return if_all
    return joined(
        key if study.models[key].id == key else f"{key} (ID {study.models[key].id})" for key in keys
    )


def model_name(key: str, study: StudyInfo) -> str:
    """Its key, with what else a table may call it."""
    model = study.models[key]
    known_as = [f"ID {model.id}"] * (model.id != key) + [model.title] * (model.title != key)
    return f"{key} ({', '.join(known_as)})" if known_as else key


def explainers_named(labels: Iterable[str], study: StudyInfo, word: str = "and") -> str:
    return joined(map(study.explainer_name, labels), word)


def metrics_named(labels: Iterable[str], study: StudyInfo, word: str = "and") -> str:
    return joined(map(study.metric_name, labels), word)


def sampling_unit(*runs: Run, plural: bool = False) -> str:
    """What intervals and tests take to be independent. Only a data set that names patients has any."""
    groups, images = ("patients or lesions", "images") if plural else ("patient or lesion", "image")
    grouped = {run.is_grouped for run in runs}
    if len(grouped) > 1:
        return f"{groups} (or {images}, where a data set names none)"
    return groups if True in grouped else images


def cohort_sentence(run: Run) -> str:
    cohort = run.study.cohort
    if cohort.eligible is None:
        return "The cohort is too small to describe anonymously."
    if not run.has_model:
        return f"The cohort was {cohort.images:,} of {counted(cohort.test_images, 'image')}."
    which = f"{cohort.images:,} of {counted(cohort.test_images, 'test image')}, {_selection(run.study)}"
    if cohort.images == cohort.test_images > 1:
        which = f"all {cohort.images:,} test images"
    return f"The cohort was {which}. Each was explained for {what_is_explained(run.study)}.{_growth(run)}"


def _selection(study: StudyInfo) -> str:
    cohort = study.cohort
    among = f" from {cohort.eligible:,} eligible ones" * (cohort.eligible != cohort.test_images)
    if cohort.is_named:
        return "chosen by name"
    if study.dataset.task != "classification":
        return f"drawn at random{among}"
    how = SELECTIONS[cohort.select].format(eligible=cohort.eligible, among=among)
    if study.dataset.multilabel and cohort.target not in TARGETS:
        return f"{how.replace(' evenly over classes', '')}, by the finding {cohort.target} alone"
    return how


def what_is_explained(study: StudyInfo) -> str:
    cohort = study.cohort
    if study.dataset.task == "regression":
        return "the value that the model predicts"
    if study.dataset.task == "segmentation":
        where = "its true area" if cohort.region == "mask" else "the area that the model gives it"
        what = "one structure" if cohort.target in TARGETS else cohort.target
        return f"the model's evidence for {what}, in {where}"
    if study.explains_mistakes:
        return "its first finding that a model misses or imagines"
    return TARGETS.get(cohort.target, cohort.target)


def _growth(run: Run) -> str:
    if not (looks := run.study.cohort.looks):
        return ""
    return (
        f" The cohort grew until the verdicts were decided or no more could be added, with looks planned at "
        f"{joined(map(str, looks))} images; an uninformative explainer got no further ones."
    )


def what_is_covered(*runs: Run) -> str:
    """What the intervals and tests allow for."""
    replicated = {len(model.replicates) > 1 for run in runs for model in run.study.models.values()}
    if True not in replicated:
        return "the choice of images, not the randomness of training"
    whose = ", for a model with replicates," if False in replicated else ""
    return f"the choice of images and{whose} the randomness of training"


def reduced_settings(study: StudyInfo) -> Iterator[str]:
    """What every report of a quick or screening run must say."""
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


def classes_named(names: Collection[str]) -> str:
    return f"class{'es' * (len(names) > 1)} {listed(names)}"


def reduced_marks(study: StudyInfo) -> list[str]:
    """`reduced_settings`, where there is room only for a few words."""
    return ["quick run"] * study.quick + ["screening precision"] * (study.suite.precision == "screening")
