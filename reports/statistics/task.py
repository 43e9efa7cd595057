"""Task scores as means over images, so that they get intervals and paired tests as metrics do.

An image's value is the score plus the image's influence on it. For the AUC this is DeLong's method.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reports.schema import DatasetInfo, StudyInfo
from reports.statistics.intervals import share_interval
from reports.statistics.scores import by_group

SCORES = ("accuracy", "balanced_accuracy", "f1", "auc")


@dataclass(frozen=True)
class TaskMatrix:
    """One score, with a row of `values` for each model."""

    score: str
    models: list[str]
    groups: NDArray
    values: NDArray


def task_matrices(predictions: pd.DataFrame, task: pd.DataFrame, study: StudyInfo) -> Iterator[TaskMatrix]:
    """A score that the predictions do not reproduce is left out: they say nothing about its error."""
    images, stated = by_group(predictions), task.set_index("model")
    found = {
        model: _per_image(rows.set_index("image").loc[images["image"]], study.dataset)
        for model, rows in predictions.groupby("model", sort=False)
        if model in stated.index and len(rows) == rows["image"].nunique() == len(images)
    }
    for score in SCORES:
        if models := [m for m in found if abs(found[m][score].mean() - stated.loc[m, score]) < 1e-6]:
            values = np.array([found[model][score] for model in models])
            yield TaskMatrix(score, models, images["group"].to_numpy(), values)


def summarise_task(matrices: list[TaskMatrix], task: pd.DataFrame) -> pd.DataFrame:
    """The rows of task_summary.csv."""
    ends = {
        (model, matrix.score): (low, high)
        for matrix in matrices
        for model, _, low, high in zip(
            matrix.models, *share_interval(matrix.values, matrix.groups), strict=True
        )
    }
    rows = [
        (row["dataset"], row["model"], score, row[score], *ends.get((row["model"], score), (np.nan, np.nan)))
        for row in task.to_dict("records")
        for score in SCORES
    ]
    return pd.DataFrame(rows, columns=["dataset", "model", "score", "value", "low", "high"])


def _per_image(rows: pd.DataFrame, dataset: DatasetInfo) -> dict[str, NDArray]:
    labels, decisions = (_flags(rows[column], dataset) for column in ("label", "predicted"))
    pairs, right = list(zip(labels, decisions, strict=True)), labels == decisions
    ranked = [
        (actual, rows[f"p_{name}"].to_numpy())
        for name, actual in zip(dataset.classes, labels, strict=True)
        if f"p_{name}" in rows and 0 < actual.sum() < len(rows)
    ]

    def macro(classes: Iterator[NDArray]) -> NDArray:
        total, count = np.zeros(len(rows)), 0
        for values in classes:
            total, count = total + values, count + 1
        return total / count if count else total * np.nan

    recalls = (_ratio(actual & said, actual) for actual, said in pairs if actual.any())
    return {
        "accuracy": right.all(0).astype(float),
        "balanced_accuracy": right.mean(0) if dataset.multilabel else macro(recalls),
        "f1": macro(_ratio(a & said, (1 * a + said) / 2) for a, said in pairs if (a | said).any()),
        "auc": macro(_auc(actual, scores) for actual, scores in ranked),
    }


def _flags(labels: pd.Series, dataset: DatasetInfo) -> NDArray:
    """Classes by images."""
    codes, texts = pd.factorize(labels)
    named = [set(text.split("|")) if dataset.multilabel else {text} for text in texts]
    return np.array([[name in names for names in named] for name in dataset.classes], bool)[:, codes]


def _ratio(above: NDArray, below: NDArray) -> NDArray:
    """Values whose mean is the ratio of two sums, and whose error is its jackknife error."""
    ratio, count = above.sum() / below.sum(), int(np.count_nonzero(below))
    return ratio + (above - ratio * below) / below.mean() * np.sqrt(count / max(count - 1, 1))


def _auc(actual: NDArray, scores: NDArray) -> NDArray:
    placed = np.where(actual, _share_below(scores, scores[~actual]), 1 - _share_below(scores, scores[actual]))
    return _ratio(placed * actual, actual) + _ratio(placed * ~actual, ~actual) - placed[actual].mean()


def _share_below(scores: NDArray, others: NDArray) -> NDArray:
    others = np.sort(others)
    return (others.searchsorted(scores, "left") + others.searchsorted(scores, "right")) / (2 * len(others))
