"""Scores by explained class and by each subgroup column, and each model's task score by the same."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reports.schema import SCORE_KEY, TABLES, DatasetInfo, StudyInfo
from reports.statistics.cohort import mistaken_findings
from reports.statistics.intervals import group_sums
from reports.statistics.scores import ScoreMatrix, by_group
from reports.statistics.task import by_model, task_interval
from reports.statistics.trainings import pooled

CLASS, PREDICTION = "class", "prediction"
COLUMNS = ["dataset", *SCORE_KEY, "column", "level", "value", "low", "high", "images", "groups"]
MOST_LEVELS = 30
MOST_NUMBERS = 8
MEAN_SCORES = {
    "classification": ("accuracy", "correct"),
    "regression": ("mae", "error"),
    "segmentation": ("dice", "dice"),
}
"""For each task, a score that is the mean magnitude of a column of `predictions`, and that column."""


def subgroups_of(
    matrices: Sequence[ScoreMatrix], images: pd.DataFrame, predictions: pd.DataFrame, study: StudyInfo
) -> pd.DataFrame:
    """The rows of subgroups.csv. Those of the test split's accuracy, error or Dice have no explainer."""
    levels = levels_of(images)
    rows = [
        row
        for matrix in matrices
        if matrix.metric.per == "image"
        for row in _scores(matrix, levels, _right_or_wrong(matrix, predictions, study.dataset))
    ]
    rows += _task_scores(predictions, levels, study.dataset)
    rows = [row for row in rows if row[3] != CLASS or len(study.dataset.classes) > 1]
    return pd.DataFrame([(study.dataset.name, *row) for row in rows], columns=COLUMNS)


def levels_of(images: pd.DataFrame) -> dict[str, pd.Series]:
    """Each image's level in each subgroup column. A column of ids or of free text is skipped."""
    tested = images[(images["split"] == "test") | images["in_cohort"]].drop_duplicates("image")
    columns = {
        f"{name} (column)" if name in (CLASS, PREDICTION) else name: _binned(tested.set_index("image")[name])
        for name in tested.columns.drop(list(TABLES["images"]))
    }
    return {
        name: levels
        for name, levels in columns.items()
        if 1 < len(levels.cat.categories) <= min(MOST_LEVELS, levels.count() / 2)
    }


def _binned(texts: pd.Series) -> pd.Series:
    """As categories. Numbers, such as ages, go into thirds if there are many."""
    texts = texts.mask(texts == "")
    # A decimal comma counts, but not in 1,234, which could be a thousand.
    pointed = texts.str.replace(r"^(-?\d+),(\d\d?|\d{4,})$", r"\1.\2", regex=True)
    numbers = pd.to_numeric(pointed, errors="coerce")
    numbers = numbers.where(np.isfinite(numbers))
    if numbers.nunique() <= MOST_NUMBERS or numbers.count() < 0.8 * texts.count():
        return texts.astype("category")
    low, high = numbers.quantile([1 / 3, 2 / 3], interpolation="lower")
    names = [f"up to {low:g}", f"over {low:g}, up to {high:g}", f"over {high:g}"]
    codes = (1 * (numbers > low) + (numbers > high)).mask(numbers.isna(), -1)
    return pd.Series(pd.Categorical.from_codes(codes, names), texts.index).cat.remove_unused_categories()


def _choices(classes: NDArray, images: NDArray, levels: dict[str, pd.Series]) -> Iterator[tuple]:
    """Each column and level, with a flag for each of its images."""
    codes, names = pd.factorize(classes.ravel(), sort=True)
    for code, name in enumerate(names):
        yield CLASS, name, codes.reshape(classes.shape) == code
    for column, series in levels.items():
        codes = series.reindex(images).cat.codes.to_numpy()
        for code in np.unique(codes[codes >= 0]):
            yield column, series.cat.categories[code], codes == code


def _right_or_wrong(matrix: ScoreMatrix, predictions: pd.DataFrame, dataset: DatasetInfo) -> list[tuple]:
    """Further choices, where the cohort has both. Right is what every training of the model gets right.

    Of several findings, only the explained one counts.
    """
    if predictions.empty or dataset.task != "classification":
        return []
    failures = predictions[~predictions["correct"] & predictions["image"].isin(matrix.images)]
    mistakes: dict[tuple[str, str], set[str]] = {}
    for model, image, label, predicted in failures[["model", "image", "label", "predicted"]].to_numpy():
        classes = mistaken_findings(label, predicted) if dataset.multilabel else dataset.classes
        mistakes.setdefault((model, image), set()).update(classes)
    is_wrong = np.array(
        [
            [
                target in mistakes.get((model, image), ())
                for image, target in zip(matrix.images, targets, strict=True)
            ]
            for (model, _), targets in zip(matrix.competitors, matrix.targets, strict=True)
        ]
    )
    choices = [(PREDICTION, "right", matrix.asked & ~is_wrong), (PREDICTION, "wrong", is_wrong)]
    return choices if all(chosen.any() for *_, chosen in choices) else []


def _scores(matrix: ScoreMatrix, levels: dict[str, pd.Series], further: list[tuple]) -> Iterator[tuple]:
    for column, level, chosen in (*_choices(matrix.targets, matrix.images, levels), *further):
        part = matrix.where(chosen)
        groups = np.count_nonzero(group_sums(part.values, part.groups)[1], axis=1)
        for competitor, *numbers in zip(
            part.competitors, *part.estimates(), part.counts, groups, strict=True
        ):
            if numbers[-1]:
                yield *competitor, matrix.label, column, level, *numbers


def _task_scores(
    predictions: pd.DataFrame, levels: dict[str, pd.Series], dataset: DatasetInfo
) -> Iterator[tuple]:
    if predictions.empty:
        return
    images = by_group(predictions)
    score, of_image = MEAN_SCORES[dataset.task]
    models, values = by_model(predictions, abs(predictions[of_image].to_numpy(float)), images["image"])
    has_one_class = dataset.task == "classification" and not dataset.multilabel
    classes = images["label"].to_numpy() if has_one_class else np.full(len(images), None)
    for column, level, chosen in _choices(classes, images["image"].to_numpy(), levels):
        part, groups = values[..., chosen], images["group"].to_numpy()[chosen]
        sizes = group_sums(pooled(part), groups)[1].astype(int)
        counts = sizes.sum(1), np.count_nonzero(sizes, axis=1)
        for model, *numbers in zip(models, *task_interval(score, part, groups), *counts, strict=True):
            if numbers[-1]:
                yield model, "", score, column, level, *numbers
