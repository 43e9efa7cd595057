"""Each metric's scores as an array, and each model and explainer's value with its interval."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reports.schema import SCORE_KEY, MetricInfo, StudyInfo
from reports.statistics.intervals import Interval, median_interval, score_interval, share_interval
from reports.statistics.trainings import by_replicate, pooled, spread_of, widened_score

MIN_COVERAGE = 0.9
TYPES = dict.fromkeys(["dataset", *SCORE_KEY], "str") | dict.fromkeys(["value", "low", "high"], "float64")
TYPES |= dict.fromkeys(["images", "missing"], "int64")


class Competitor(NamedTuple):
    """One side of a comparison. For a task score, the explainer is empty."""

    model: str
    explainer: str = ""


@dataclass(frozen=True)
class ScoreMatrix:
    """One metric's `values`: a row for each model and explainer, and a column for each image."""

    label: str
    metric: MetricInfo
    competitors: list[Competitor]
    """Whose scores each row holds, in the suite's order."""
    images: NDArray
    groups: NDArray
    values: NDArray
    targets: NDArray
    """The explained class of each value, or None where scores.csv has no row."""
    is_binary: bool
    replicates: NDArray | None = None
    """Each training's values, shaped (rows, trainings, images), which `values` pools. None without any."""

    @property
    def asked(self) -> NDArray:
        """Where scores.csv has a row. An explainer that stopped early has none for the later images."""
        return pd.notna(self.targets)

    @property
    def counts(self) -> NDArray:
        return (~np.isnan(self.values)).sum(1)

    @property
    def partial(self) -> NDArray:
        """The rows with too few values to win: fewer than another row has on the images of this one."""
        attainable = (self.asked.astype(float) @ ~np.isnan(self.values).T).max(1)
        return (self.counts == 0) | (self.counts < MIN_COVERAGE * attainable)

    def estimates(self) -> Interval:
        """Each row's value, with an interval over the patients and over any trainings."""
        if self.metric.summary == "median":
            interval = median_interval(self.values, self.groups)
        else:
            interval = (share_interval if self.is_binary else score_interval)(self.values, self.groups)
        if self.replicates is None:
            return interval
        trainings = spread_of(self.replicates, self.groups, self.metric.summary)
        return widened_score(interval, trainings, self.replicates)

    def where(self, chosen: NDArray) -> "ScoreMatrix":
        """Only the chosen values: a flag for each image, or for each value."""
        chosen = np.broadcast_to(chosen, self.values.shape)
        kept = chosen.any(0)
        values, targets = np.where(chosen[:, kept], self.values[:, kept], np.nan), self.targets[:, kept]
        part = replace(
            self, images=self.images[kept], groups=self.groups[kept], values=values, targets=targets
        )
        if self.replicates is None:
            return part
        return replace(part, replicates=np.where(chosen[:, None], self.replicates, np.nan)[..., kept])


def outcomes(scores: pd.DataFrame) -> pd.Series:
    """Each score's status, where `ok` always means a finite value."""
    return scores["status"].mask((scores["status"] == "ok") & ~np.isfinite(scores["value"]), "not_finite")


def usable(scores: pd.DataFrame) -> pd.DataFrame:
    """The scores, with NaN for every value whose status is not `ok`."""
    return scores.assign(value=scores["value"].where(outcomes(scores) == "ok"))


def group_names(rows: pd.DataFrame) -> pd.Series:
    """Each row's group. An image without one is a group of its own."""
    return rows["group"].mask(rows["group"] == "", "image " + rows["image"])


def by_group(rows: pd.DataFrame) -> pd.DataFrame:
    """One row for each image, sorted by `group`, which is now a number."""
    rows = rows.drop_duplicates("image")
    return rows.assign(group=pd.factorize(group_names(rows), sort=True)[0]).sort_values(["group", "image"])


def score_matrices(scores: pd.DataFrame, study: StudyInfo) -> Iterator[ScoreMatrix]:
    parts = scores.groupby("metric").indices
    for label in filter(parts.__contains__, study.metrics):
        yield _matrix(label, usable(scores.iloc[parts[label]]), study)


def _matrix(label: str, scores: pd.DataFrame, study: StudyInfo) -> ScoreMatrix:
    everyone = [Competitor(model, explainer) for model in study.models for explainer in study.explainers]
    model, explainer = (pd.Index(study.names[c]).get_indexer(scores[c]) for c in ("model", "explainer"))
    present, rows = np.unique(model * len(study.explainers) + explainer, return_inverse=True)
    images = by_group(scores)
    columns, shape = pd.Index(images["image"]).get_indexer(scores["image"]), (len(present), len(images))
    metric = study.metrics[label]
    replicates = by_replicate(scores, scores["value"].to_numpy(), rows, columns, shape)
    values, targets = pooled(replicates, metric.summary), np.full(shape, None)
    targets[rows[::-1], columns[::-1]] = scores["target"].to_numpy()[::-1]  # The first replicate's stays.
    competitors, is_binary = [everyone[i] for i in present], set(scores["value"].dropna().unique()) <= {0, 1}
    ids, groups = images["image"].to_numpy(), images["group"].to_numpy()
    several = replicates if replicates.shape[1] > 1 else None
    return ScoreMatrix(label, metric, competitors, ids, groups, values, targets, is_binary, several)


def summarise(matrices: Sequence[ScoreMatrix], study: StudyInfo) -> pd.DataFrame:
    """The rows of summary.csv, in the suite's order."""
    rows = [
        (study.dataset.name, *competitor, matrix.label, *estimate, count, asked - count)
        for matrix in matrices
        for competitor, count, asked, *estimate in zip(
            matrix.competitors,
            matrix.counts,
            matrix.asked.sum(1),
            *matrix.estimates(),
            strict=True,
        )
    ]
    models, explainers = list(study.models), list(study.explainers)
    rows.sort(key=lambda row: (models.index(row[1]), explainers.index(row[2])))
    return pd.DataFrame(rows, columns=list(TYPES)).astype(TYPES)
