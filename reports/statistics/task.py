"""How well a model does its task, with intervals: accuracy and AUC, error and correlation, or Dice.

Each score is also expressed as a mean over images, so that it gets intervals and paired tests as a metric
does. An image's value is the score plus the image's influence on it. For the AUC, that is DeLong's method.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reports.schema import EVERY_TASK_SCORE, PROBABILITY, TASK_SCORES, DatasetInfo, StudyInfo
from reports.statistics.intervals import Interval, mean_interval
from reports.statistics.scores import by_group
from reports.statistics.trainings import by_replicate, pooled, share_over_both, spread_of, widened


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


def score_values(labels: NDArray, predicted: NDArray) -> dict[str, TaskScore]:
    """A regression's mean absolute error, root mean square error and Pearson's r; NaN where undefined."""
    errors = predicted - labels
    root = float(np.sqrt(np.mean(errors**2)))
    return {
        "mae": _mean(abs(errors)[:, None]),
        "rmse": TaskScore(root, (errors**2 + root**2) / (2 * root or 1)),
        "correlation": _correlation(labels, predicted),
    }


def score_predictions(rows: pd.DataFrame, dataset: DatasetInfo) -> dict[str, TaskScore]:
    """The task's scores, from one training's rows of predictions.csv."""
    if dataset.task == "regression":
        return score_values(rows["label"].to_numpy(float), rows["predicted"].to_numpy(float))
    if dataset.task == "segmentation":
        return {"dice": TaskScore(rows["dice"].mean(), rows["dice"].to_numpy(float))}
    labels, decisions = (_flags(rows[column], dataset) for column in ("label", "predicted"))
    probabilities = rows.reindex(columns=[PROBABILITY + name for name in dataset.classes]).to_numpy(float)
    return score_task(labels, decisions, probabilities, dataset.multilabel)


@np.errstate(all="ignore")
def task_interval(score: str, replicates: NDArray, groups: NDArray) -> Interval:
    """Over patients and trainings. By the delta method, it is formed on a scale that has no bounds."""
    if score in TASK_SCORES:
        return share_over_both(replicates, groups)
    value, *ends = interval = mean_interval(pooled(replicates), groups)
    if replicates.shape[1] > 1:
        value, *ends = widened(interval, spread_of(replicates, groups))
    steps = np.array(ends) - value
    if score == "correlation":
        bent = np.tanh(np.arctanh(value) + steps / (1 - value**2))
    elif score == "dice":
        bent = 1 / (1 + (1 / value - 1) * np.exp(-steps / (value * (1 - value))))
    else:
        bent = value * np.exp(steps / value)
    # A perfect score lies on the bound itself.
    return Interval(value, *np.where(np.isnan(bent), ends, bent))


@dataclass(frozen=True)
class TaskMatrix:
    """One score of each model: `replicates` is shaped (models, trainings, images)."""

    score: str
    models: list[str]
    groups: NDArray
    replicates: NDArray

    @property
    def values(self) -> NDArray:
        return pooled(self.replicates)


def task_matrices(predictions: pd.DataFrame, task: pd.DataFrame, study: StudyInfo) -> Iterator[TaskMatrix]:
    """A score of `task` that the predictions do not reproduce is left out, and so gets no interval."""
    images, stated = by_group(predictions), task.set_index(["model", "replicate"]).to_dict("index")
    predictions = predictions.drop_duplicates(["model", "replicate", "image"], ignore_index=True)
    values, reproduced = {score: np.full(len(predictions), np.nan) for score in study.task_scores}, set()
    for training, rows in predictions.groupby(["model", "replicate"]):
        for score, found in score_predictions(rows, study.dataset).items() if training in stated else ():
            values[score][rows.index] = found.per_image
            if np.isclose(found.value, stated[training][score], rtol=0, atol=1e-6, equal_nan=True):
                reproduced.add((*training, score))
    for score in study.task_scores:
        unlike = {model for model, replicate in stated if (model, replicate, score) not in reproduced}
        models, replicates = by_model(predictions, values[score], images["image"])
        if kept := [
            row for row, m in enumerate(models) if m not in unlike and not np.isnan(replicates[row]).all()
        ]:
            yield TaskMatrix(
                score, [models[row] for row in kept], images["group"].to_numpy(), replicates[kept]
            )


def by_model(rows: pd.DataFrame, values: NDArray, images: pd.Series) -> tuple[list[str], NDArray]:
    """The models of these predictions, and a value for each row, shaped (models, trainings, images)."""
    positions, models = pd.factorize(rows["model"])
    columns = pd.Index(images).get_indexer(rows["image"])
    return list(models), by_replicate(rows, values, positions, columns, (len(models), len(images)))


def summarise_task(matrices: list[TaskMatrix], task: pd.DataFrame) -> pd.DataFrame:
    """The rows of task_summary.csv. A model's replicates count by their images, since folds may differ."""
    ends = {
        (model, one.score): (low, high)
        for one in matrices
        for model, _, low, high in zip(
            one.models, *task_interval(one.score, one.replicates, one.groups), strict=True
        )
    }
    rows = [
        (dataset, model, score, _weighted(own[score], own["images"]), *ends.get((model, score), [np.nan] * 2))
        for (dataset, model), own in task.groupby(["dataset", "model"], sort=False)
        for score in EVERY_TASK_SCORE
        if score in task
    ]
    return pd.DataFrame(rows, columns=["dataset", "model", "score", "value", "low", "high"])


def _weighted(scores: pd.Series, images: pd.Series) -> float:
    return (scores * (images / images[scores.notna()].sum())).sum(min_count=1)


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


@np.errstate(all="ignore")
def _correlation(first: NDArray, second: NDArray) -> TaskScore:
    """An image's influence is how far r moves without it: the derivative would understate that of r."""
    count = len(first)
    if count < 3 or not (np.ptp(first) and np.ptp(second)):
        return TaskScore(np.nan, np.full(count, np.nan))
    first, second = first - first.mean(), second - second.mean()
    products = np.array([first * second, first**2, second**2])
    sums = products.sum(1)
    without = sums[:, None] - products * count / (count - 1)
    value = float((sums[0] / np.sqrt(sums[1] * sums[2])).clip(-1, 1))
    others = np.nan_to_num(without[0] / np.sqrt(without[1] * without[2]), posinf=0, neginf=0).clip(-1, 1)
    return TaskScore(value, value + (count - 1) * (others.mean() - others))


def _auc(actual: NDArray, scores: NDArray) -> TaskScore:
    placed = np.where(actual, _share_below(scores, scores[~actual]), 1 - _share_below(scores, scores[actual]))
    positives, negatives = _ratio(placed * actual, actual), _ratio(placed * ~actual, ~actual)
    return TaskScore(positives.value, positives.per_image + negatives.per_image - positives.value)


def _share_below(scores: NDArray, others: NDArray) -> NDArray:
    others = np.sort(others)
    return (others.searchsorted(scores, "left") + others.searchsorted(scores, "right")) / (2 * len(others))
