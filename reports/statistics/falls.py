"""Falls in a model's accuracy: in one subgroup against the others, and from one run to another."""

from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd

from reports.schema import StudyInfo
from reports.statistics.intervals import LEVEL, MIN_GROUPS
from reports.statistics.paired import holm
from reports.statistics.scores import group_names
from reports.statistics.subgroups import levels_of


class Fall(NamedTuple):
    """A model's accuracy on some images, against that on others."""

    model: str
    where: str
    """A subgroup column, or the run that is compared with."""
    level: str
    """The subgroup, or the run in which the accuracy is lower."""
    accuracy: float
    elsewhere: float
    images: int
    p_adjusted: float

    @property
    def is_shown(self) -> bool:
        return self.p_adjusted < LEVEL


def subgroup_falls(images: pd.DataFrame, predictions: pd.DataFrame, study: StudyInfo) -> list[Fall]:
    """Every level of every subgroup column against its other levels, corrected within each model."""
    levels, falls = levels_of(images), []
    for model in study.models if study.dataset.task == "classification" else ():
        hits, tested = _hits(predictions, model), list[Fall]()
        for column, series in levels.items():
            for level, own in hits.groupby(known := series.reindex(hits.index), observed=True):
                others = hits[known.notna() & (known != level)]
                tested += [Fall(model, column, str(level), *numbers) for numbers in _tested(own, others)]
        falls += _corrected(tested)
    return falls


def falls_between(runs: Mapping[str, tuple[pd.DataFrame, StudyInfo]]) -> list[Fall]:
    """Each run against each other one that has the same weights. A run is its predictions and description."""
    if len(runs) < 2:
        return []
    models = [
        (name, key, model.hash, _hits(predictions, key))
        for name, (predictions, study) in runs.items()
        for key, model in study.models.items()
        if model.hash and study.dataset.task == "classification"
    ]
    return _corrected(
        [
            Fall(key, other_name, name, *numbers)
            for (name, key, weights, own), (other_name, _, other_weights, others) in permutations(models, 2)
            if weights == other_weights and name != other_name
            for numbers in _tested(own, others)
        ]
    )


def _hits(predictions: pd.DataFrame, model: str) -> pd.DataFrame:
    """By image, its group and the share of the model's trainings that get it right."""
    rows = predictions[predictions["model"] == model]
    return rows.assign(group=group_names(rows)).groupby("image").agg({"group": "first", "correct": "mean"})


def _tested(own: pd.DataFrame, others: pd.DataFrame) -> Iterator[tuple[float, float, int, float]]:
    """Fisher's one-sided exact test, on counts divided by the design effect of a patient's like images."""
    from scipy.stats import fisher_exact

    if min(own["group"].nunique(), others["group"].nunique()) < MIN_GROUPS:
        return
    both, is_own = pd.concat([own, others]), np.arange(len(own) + len(others)) < len(own)
    terms = (both["correct"] - both["correct"].mean()) * (is_own - is_own.mean())
    apart, together = (terms**2).sum(), (terms.groupby(both["group"].to_numpy()).sum() ** 2).sum()
    effect = together / apart if together > apart else 1
    counts = np.array([[side["correct"].sum(), (1 - side["correct"]).sum()] for side in (own, others)])
    p = fisher_exact((counts / effect).round(), alternative="less").pvalue
    yield own["correct"].mean(), others["correct"].mean(), len(own), p


def _corrected(falls: list[Fall]) -> list[Fall]:
    adjusted = holm(np.array([fall.p_adjusted for fall in falls]))
    return [fall._replace(p_adjusted=p) for fall, p in zip(falls, adjusted.tolist(), strict=True)]
