"""Paired tests on the images that both sides have, and Holm's correction."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reports.statistics.intervals import Interval, jackknife, mean_interval, median_interval
from reports.statistics.trainings import TrainingSpread, p_values_over_both, pooled, spread_of, widened

ROUNDING = 1e-6
"""Scores come from 32-bit arithmetic: a smaller relative difference is none."""


class Differences(NamedTuple):
    """One row minus each of several others. `p` is two-sided, and NaN where the groups are too few."""

    difference: NDArray
    low: NDArray
    high: NDArray
    p: NDArray


def compare(one: NDArray, others: NDArray, groups: NDArray, summary: str = "mean") -> Differences:
    differences = np.where(np.isclose(one, others, rtol=ROUNDING, atol=0), 0, one - others)
    if summary == "mean":
        return Differences(*mean_interval(differences, groups), p_values(differences, groups))
    interval, logs = median_interval(differences, groups), _log_differences(one, others) * (differences != 0)
    p, agrees = p_values(logs, groups), np.nansum(logs, axis=1) * interval.value > 0
    return Differences(*interval, np.where(agrees | np.isnan(p), p, 1))


def compare_replicates(
    one: NDArray, others: NDArray, groups: NDArray, summary: str = "mean", usual: TrainingSpread | None = None
) -> Differences:
    """`compare` over patients and trainings. `one` is shaped (trainings, images), as is each of `others`.

    Explainers of one model share its trainings, and come with its `usual_spread`. Without that, the sides
    are of different models, and each one's trainings vary against the other's pooled values.
    """
    own, theirs = pooled(one[None], summary), pooled(others, summary)
    found = compare(own[0], theirs, groups, summary)
    sides = [(one, others)] if usual else [(one, theirs[:, None]), (own, others)]

    def spread(subtract: Callable[..., NDArray], summary: str) -> TrainingSpread:
        return reduce(TrainingSpread.plus, (spread_of(subtract(*side), groups, summary) for side in sides))

    tested = _tested_difference(summary)
    trainings = spread(tested, "mean").at_least(usual) if usual else spread(tested, "mean")
    p = p_values_over_both(jackknife(tested(own, theirs), groups), trainings)
    return Differences(*widened(Interval(*found[:3]), spread(np.subtract, summary)), np.maximum(found.p, p))


@np.errstate(all="ignore")
def usual_spread(replicates: NDArray, groups: NDArray, summary: str = "mean") -> TrainingSpread:
    """How much the difference of two of a model's explainers varies over trainings, pooled over them all.

    Three trainings give one pair two degrees of freedom, with which nothing survives a correction. The
    freedom here is Satterthwaite's, so it falls back to that where one explainer varies most.
    """
    centre = pooled(replicates.transpose(1, 0, 2), summary)
    each = spread_of(_tested_difference(summary)(centre, replicates), groups)
    variances, rows = each.variance, len(replicates)
    worth = np.fmax(variances.sum() ** 2 / (variances**2).sum() * (rows - 1) / rows, 1)
    return TrainingSpread(2 * variances.sum() / (rows - 1), np.zeros(()), each.freedom.min() * worth)


def _tested_difference(summary: str) -> Callable[..., NDArray]:
    """What subtracts two arrays of any shape on the scale of this summary's test."""

    def on_logarithms(one: NDArray, others: NDArray) -> NDArray:
        one, others = np.broadcast_arrays(one, others)
        return _log_differences(one.reshape(len(one), -1), others.reshape(len(one), -1)).reshape(one.shape)

    return np.subtract if summary == "mean" else on_logarithms


@np.errstate(all="ignore")
def p_values(differences: NDArray, groups: NDArray) -> NDArray:
    """Student's test of a mean of zero. Where all differences are alike, the sign test is used instead."""
    from scipy.special import stdtr

    spread = jackknife(differences, groups)
    alike = spread.error <= ROUNDING * abs(spread.mean)
    by_signs = np.where(spread.mean == 0, 1, 2.0 ** (1 - spread.groups))
    return np.where(alike, by_signs, 2 * stdtr(spread.freedom, -abs(spread.mean) / spread.error))


def holm(p: NDArray) -> NDArray:
    """Adjusted p-values. A NaN does not count as a test."""
    tests = np.count_nonzero(~np.isnan(p))
    order, adjusted = np.argsort(p)[:tests], np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(tests, 0, -1)).clip(max=1)
    return adjusted


@np.errstate(all="ignore")
def _log_differences(one: NDArray, others: NDArray) -> NDArray:
    """Differences on a logarithmic scale, for a metric whose outliers would swamp a plain t test."""
    both = np.hstack([np.broadcast_to(one, others.shape), others])
    scale = median_interval(np.where(both == 0, np.nan, abs(both)), np.zeros(both.shape[1], int)).value
    scale = np.nan_to_num(scale, nan=1)[:, None]
    signed = np.arcsinh(one / scale) - np.arcsinh(others / scale)
    return np.where((both <= 0).any(1, keepdims=True), signed, np.log(one / others))
