"""How well a classifier does its task: accuracy, balanced accuracy, F1 and AUC, with their intervals.

Each score is also expressed as a mean over images, so that it gets intervals and paired tests as a metric
does. An image's value is the score plus the image's influence on it. For the AUC, that is DeLong's method.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reports.schema import PROBABILITY, TASK_SCORES, DatasetInfo, StudyInfo
from reports.statistics.intervals import share_interval
from reports.statistics.scores import by_group


class TaskScore(NamedTuple):
    value: float
    per_image: NDArray
    """Values whose mean is `value`, and whose error is its jackknife error."""


def score_task(
    labels: NDArray, decisions: NDArray, probabilities: NDArray, multilabel: bool
) -> dict[str, TaskScore]:
    """Accuracy, balanced accuracy, macro F1 and macro one-against-the-rest AUC; NaN where undefined.

    The arrays are images by classes. For multilabel data, accuracy is the share of images with every label
    right, and balanced accuracy is the mean accuracy over labels. A class counts for the AUC if there are
    images with and without it.
    """
    count, right = len(labels), labels == decisions
    classes = list(zip(labels.T, decisions.T, probabilities.T, strict=True))
    recalls = (_ratio(actual & said, actual) for actual, said, _ in classes if actual.any())
    f1s = (_ratio(a & said, (1 * a + said) / 2) for a, said, _ in classes if (a | said).any())
    aucs = (_auc(actual, p) for actual, _, p in classes if 0 < actual.sum() < count and not np.isnan(p).any())
    return {
        "accuracy": _mean(right.all(1, keepdims=True)),
        "balanced_accuracy": _mean(right) if multilabel else _macro(recalls, count),
        "f1": _macro(f1s, count),
        "auc": _macro(aucs, count),
    }


@dataclass(frozen=True)
class TaskMatrix:
    """One score, with a row of `values` for each model."""

    score: str
    models: list[str]
    groups: NDArray
    values: NDArray


def task_matrices(predictions: pd.DataFrame, task: pd.DataFrame, study: StudyInfo) -> Iterator[TaskMatrix]:
    """A score of `task` that the predictions do not reproduce is left out, and so gets no interval."""
    images, stated = by_group(predictions), task.set_index("model")
    found = {
        model: _from_predictions(rows.set_index("image").loc[images["image"]], study.dataset)
        for model, rows in predictions.groupby("model", sort=False)
        if model in stated.index and len(rows) == rows["image"].nunique() == len(images)
    }
    for score in TASK_SCORES:
        if models := [m for m in found if abs(found[m][score].value - stated.loc[m, score]) < 1e-6]:
            values = np.array([found[model][score].per_image for model in models])
            yield TaskMatrix(score, models, images["group"].to_numpy(), values)


def summarise_task(matrices: list[TaskMatrix], task: pd.DataFrame) -> pd.DataFrame:
    """The rows of task_summary.csv."""
    ends = {
        (model, one.score): (low, high)
        for one in matrices
        for model, _, low, high in zip(one.models, *share_interval(one.values, one.groups), strict=True)
    }
    rows = [
        (row["dataset"], row["model"], score, row[score], *ends.get((row["model"], score), (np.nan, np.nan)))
        for row in task.to_dict("records")
        for score in TASK_SCORES
    ]
    return pd.DataFrame(rows, columns=["dataset", "model", "score", "value", "low", "high"])


def _from_predictions(rows: pd.DataFrame, dataset: DatasetInfo) -> dict[str, TaskScore]:
    labels, decisions = (_flags(rows[column], dataset) for column in ("label", "predicted"))
    probabilities = rows.reindex(columns=[PROBABILITY + name for name in dataset.classes]).to_numpy(float)
    return score_task(labels, decisions, probabilities, dataset.multilabel)


def _flags(labels: pd.Series, dataset: DatasetInfo) -> NDArray:
    """Images by classes."""
    codes, texts = pd.factorize(labels)
    named = [set(text.split("|")) if dataset.multilabel else {text} for text in texts]
    return np.array([[name in names for names in named] for name in dataset.classes], bool)[:, codes].T


def _mean(hits: NDArray) -> TaskScore:
    return TaskScore(float(hits.mean()) if hits.size else np.nan, hits.mean(1))


def _macro(classes: Iterable[TaskScore], images: int) -> TaskScore:
    values, total = [], np.zeros(images)
    for score in classes:
        values.append(score.value)
        total += score.per_image
    if not values:
        return TaskScore(np.nan, total * np.nan)
    return TaskScore(float(np.mean(values)), total / len(values))


def _ratio(above: NDArray, below: NDArray) -> TaskScore:
    """The ratio of two sums over images."""
    ratio, count = above.sum() / below.sum(), int(np.count_nonzero(below))
    influence = (above - ratio * below) / below.mean() * np.sqrt(count / max(count - 1, 1))
    return TaskScore(ratio, ratio + influence)


def _auc(actual: NDArray, scores: NDArray) -> TaskScore:
    placed = np.where(actual, _share_below(scores, scores[~actual]), 1 - _share_below(scores, scores[actual]))
    positives, negatives = _ratio(placed * actual, actual), _ratio(placed * ~actual, ~actual)
    return TaskScore(positives.value, positives.per_image + negatives.per_image - positives.value)


def _share_below(scores: NDArray, others: NDArray) -> NDArray:
    others = np.sort(others)
    return (others.searchsorted(scores, "left") + others.searchsorted(scores, "right")) / (2 * len(others))
