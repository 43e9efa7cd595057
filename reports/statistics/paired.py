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
    one: NDArray, others: NDArray, groups: NDArray, summary: str = "mean", *, same_trainings: bool
) -> Differences:
    """`compare` over patients and trainings. `one` is shaped (trainings, images), as is each of `others`."""
    own, theirs = pooled(one[None], summary), pooled(others, summary)
    found = compare(own[0], theirs, groups, summary)
    # Two models were trained apart, so each one's trainings vary against the other's pooled values.
    sides = [(one, others)] if same_trainings else [(one, theirs[:, None]), (own, others)]

    def spread(subtract: Callable[[NDArray, NDArray], NDArray], summary: str) -> TrainingSpread:
        flat = ([np.broadcast_to(a, others.shape).reshape(len(others), -1) for a in side] for side in sides)
        spreads = (spread_of(subtract(*side).reshape(others.shape), groups, summary) for side in flat)
        return reduce(TrainingSpread.plus, spreads)

    tested = np.subtract if summary == "mean" else _log_differences
    p = p_values_over_both(jackknife(tested(own, theirs), groups), spread(tested, "mean"))
    return Differences(*widened(Interval(*found[:3]), spread(np.subtract, summary)), np.maximum(found.p, p))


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
