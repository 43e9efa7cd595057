"""Make an interval or a test cover the choice of trainings as well as of patients.

`replicates` is shaped (rows, trainings, images), with NaN where a training has no value for an image. Seeds
share their images, folds divide them, and any mixture will do.

The errors over patients and over trainings each get their own Student's quantile before they are added, as
in Banerjee's solution of the Behrens–Fisher problem. Satterthwaite's one quantile for both is too short with
three trainings.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reports.statistics.intervals import LEVEL, Interval, Spread, group_sums, share_interval

LARGEST_Z = 12.0
BISECTIONS = 30


class TrainingSpread(NamedTuple):
    """The variance of each row's mean when a training is left out. It is zero for a single training."""

    variance: NDArray
    from_patients: NDArray
    """The part of `variance` that the error over patients holds already."""
    freedom: NDArray

    def plus(self, other: "TrainingSpread") -> "TrainingSpread":
        """Of the difference between two models, whose trainings are independent."""
        return TrainingSpread(
            self.variance + other.variance,
            np.maximum(self.from_patients, other.from_patients),
            np.minimum(self.freedom, other.freedom),
        )

    def at_least(self, usual: "TrainingSpread") -> "TrainingSpread":
        """No less than the variance pooled over a model's explainers, and with the freedom of that."""
        return self._replace(variance=np.maximum(self.variance, usual.variance), freedom=usual.freedom)

    def squared_reach(self, tail: NDArray | float) -> NDArray:
        """What the trainings add to the square of an interval's half width, with this error on each side."""
        from scipy.special import ndtri, stdtrit

        whole = stdtrit(self.freedom, tail) ** 2 * self.variance
        return np.maximum(whole - ndtri(tail) ** 2 * self.from_patients, 0)


def by_replicate(
    table: pd.DataFrame, values: NDArray, rows: NDArray, columns: NDArray, shape: tuple[int, int]
) -> NDArray:
    """A value for each row of a run's table, as `replicates`. Each goes to its `rows` and `columns`.

    A value without a replicate holds for every training, so it adds no spread.
    """
    named, slots = table["replicate"].to_numpy() != "", np.zeros(0, int)
    if named.any():
        slots = table[named].groupby("model")["replicate"].rank(method="dense").to_numpy(int) - 1
    replicates = np.full((shape[0], slots.max(initial=0) + 1, shape[1]), np.nan)
    replicates[rows[~named], :, columns[~named]] = values[~named, None]
    replicates[rows[named], slots, columns[named]] = values[named]
    return replicates


def pooled(replicates: NDArray, summary: str = "mean") -> NDArray:
    """Each image's mean or median over the trainings that have it."""
    rows, trainings, images = replicates.shape
    if trainings == 1:
        return replicates[:, 0]
    by_image = pd.DataFrame(replicates.transpose(0, 2, 1).reshape(-1, trainings))
    return by_image.agg(summary, axis=1).to_numpy().reshape(rows, images)


@np.errstate(all="ignore")
def spread_of_means(replicates: NDArray, groups: NDArray, weights: NDArray | float = 1.0) -> TrainingSpread:
    """The jackknife over trainings. `weights` are the images'."""
    known = ~np.isnan(replicates)
    shares = np.where(known, weights / known.sum(1, keepdims=True), 0)
    shares /= shares.sum((1, 2), keepdims=True)
    own_share = shares.sum(2, keepdims=True)
    own_mean = np.nansum(shares * replicates, axis=2, keepdims=True) / own_share
    mean = np.nansum(own_share * own_mean, axis=1, keepdims=True)
    shifts = own_share * (own_mean - mean) / (1 - own_share)

    # What each patient adds to each shift: all of its noise in a fold, but with seeds only what differs.
    residuals = (shares * (replicates - own_mean)).reshape(-1, len(groups))
    by_patient = group_sums(residuals, groups)[0].reshape(*replicates.shape[:2], -1)
    noise = (by_patient - own_share * by_patient.sum(1, keepdims=True)) / (1 - own_share)

    count = known.any(2).sum(1)
    variance, from_patients = (
        np.where(count > 1, np.nansum(part**2, axis=(1, 2)) * (count - 1) / count, 0)
        for part in (shifts, noise)
    )
    return TrainingSpread(variance, from_patients, _freedom(count))


def spread_of_medians(replicates: NDArray) -> TrainingSpread:
    """From each training's own median."""
    medians = pd.DataFrame(pooled(replicates.transpose(0, 2, 1), "median"))
    count = medians.count(axis=1).to_numpy()
    return TrainingSpread(medians.sem(axis=1).fillna(0).to_numpy() ** 2, 0 * count, _freedom(count))


def spread_of(replicates: NDArray, groups: NDArray, summary: str = "mean") -> TrainingSpread:
    return spread_of_means(replicates, groups) if summary == "mean" else spread_of_medians(replicates)


def widened(interval: Interval, trainings: TrainingSpread) -> Interval:
    """A 95% interval over patients, made to cover the trainings too."""
    value, extra = interval.value, np.sqrt(trainings.squared_reach(LEVEL / 2))
    low, high = value - np.hypot(value - interval.low, extra), value + np.hypot(interval.high - value, extra)
    return Interval(value, np.where(extra > 0, low, interval.low), np.where(extra > 0, high, interval.high))


def widened_score(interval: Interval, trainings: TrainingSpread, replicates: NDArray) -> Interval:
    """`widened`, but scores that are never negative, or never above 1, keep those bounds."""
    value, low, high = widened(interval, trainings)
    lowest = np.where((replicates < 0).any((1, 2)), -np.inf, np.minimum(interval.low, 0))
    highest = np.where((abs(replicates) > 1).any((1, 2)), np.inf, np.maximum(interval.high, 1))
    return Interval(value, np.maximum(low, lowest), np.minimum(high, highest))


def share_over_both(replicates: NDArray, groups: NDArray) -> Interval:
    """Each row's share or task score, with its interval over patients and trainings."""
    value, low, high = interval = share_interval(pooled(replicates), groups)
    if replicates.shape[1] > 1:
        value, low, high = widened(interval, spread_of(replicates, groups))
    return Interval(value, low.clip(0, 1), high.clip(0, 1))


@np.errstate(all="ignore")
def p_values_over_both(patients: Spread, trainings: TrainingSpread) -> NDArray:
    """The level at which the interval over patients and trainings just reaches zero."""
    from scipy.special import ndtr, stdtrit

    below, above = np.zeros(len(patients.mean)), np.full(len(patients.mean), LARGEST_Z)
    for _ in range(BISECTIONS):
        tail = ndtr(-(middle := (below + above) / 2))
        squared = (stdtrit(patients.freedom, tail) * patients.error) ** 2 + trainings.squared_reach(tail)
        excludes_zero = squared < patients.mean**2
        below, above = np.where(excludes_zero, middle, below), np.where(excludes_zero, above, middle)
    return 2 * ndtr(-below)


def _freedom(trainings: NDArray) -> NDArray:
    return np.where(trainings > 1, trainings - 1, np.inf)
