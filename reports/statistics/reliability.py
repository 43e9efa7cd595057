"""Which metrics to believe on this data: whether each tells maps apart, repeats its order, and is right."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reports.schema import PLANTED_METHOD, StudyInfo
from reports.statistics.intervals import MIN_GROUPS
from reports.statistics.ranks import FEWEST_EXPLAINERS, metric_agreement
from reports.statistics.scores import Competitor, ScoreMatrix
from reports.statistics.shortcuts import EVERY_CLASS

TYPES = {"model": "str", "metric": "str", "halves": "float64", "planted": "float64", "alike": "object"}
MOST_SPLITS = 15
ALIKE = 0.02
"""Maps score alike if, on average over images, the best and the worst are within this share of the score."""


def reliability_of(matrices: Sequence[ScoreMatrix], ranks: pd.DataFrame, study: StudyInfo) -> pd.DataFrame:
    """A row for each model and metric.

    `halves` and `planted` are rank correlations of the explainers' order: between two halves of the patients,
    and with that metric. `alike` lists the classes in which all maps score alike, or has only `EVERY_CLASS`.
    """
    agreements = {model: metric_agreement(own) for model, own in ranks.groupby("model")}
    planted, rows = study.metric_of(PLANTED_METHOD), []
    for matrix in (matrix for matrix in matrices if matrix.metric.per == "image"):
        halves, ranked = _on_halves(matrix), ranks[ranks["metric"] == matrix.label]
        for model, own in ranked.groupby("model", sort=False):
            explainers = [matrix.competitors.index(Competitor(model, label)) for label in own["explainer"]]
            with_planted = agreements[model].get(planted, {}) if matrix.label != planted else {}
            numbers = _mean_correlation(halves[:, :, explainers]), with_planted.get(matrix.label, np.nan)
            rows.append((model, matrix.label, *numbers, list(_alike(matrix, model))))
    rows.sort(key=lambda row: list(study.models).index(row[0]))
    return pd.DataFrame(rows, columns=list(TYPES)).astype(TYPES)


def _on_halves(matrix: ScoreMatrix) -> NDArray:
    """Each row's value, shaped (splits, 2, rows). One split would be a matter of luck, so there are several.

    A split goes by the parity of some bits of a patient's number, which needs no random draw.
    """
    patients = matrix.groups.max() + 1
    if patients < 2 * MIN_GROUPS:
        return np.empty((0, 2, len(matrix.values)))
    parity = np.array([number.bit_count() % 2 for number in range(MOST_SPLITS + 1)])
    sides = [parity[matrix.groups & bits] for bits in range(1, min(patients, MOST_SPLITS + 1))]
    by_image, summary = pd.DataFrame(matrix.values.T), matrix.metric.summary
    balanced = [side for side in sides if side[np.diff(matrix.groups, prepend=-1) > 0].sum() >= MIN_GROUPS]
    return np.array([by_image.groupby(side).agg(summary) for side in balanced])


@np.errstate(all="ignore")
def _mean_correlation(halves: NDArray) -> float:
    """Spearman's, averaged over the splits in which both halves have an order."""
    from scipy.stats import rankdata

    if halves.shape[2] < FEWEST_EXPLAINERS or not len(halves):
        return np.nan
    return pd.Series([np.corrcoef(rankdata(split, axis=1))[0, 1] for split in halves]).mean()


def _alike(matrix: ScoreMatrix, model: str) -> Iterator[str]:
    rows = [competitor.model == model for competitor in matrix.competitors]
    values = pd.DataFrame(matrix.values[rows].T)
    images = pd.DataFrame(
        {
            "range": values.max(axis=1) - values.min(axis=1),
            "size": values.abs().max(axis=1),
            "group": matrix.groups,
            "target": matrix.targets[rows][matrix.asked[rows].argmax(0), np.arange(len(values))],
        }
    )[values.count(axis=1) > 1]

    def are_alike(part: pd.DataFrame) -> bool:
        return part["group"].nunique() > 1 and part["range"].sum() <= ALIKE * part["size"].sum()

    if are_alike(images):
        yield EVERY_CLASS
    else:
        yield from (name for name, part in images.groupby("target") if are_alike(part))
