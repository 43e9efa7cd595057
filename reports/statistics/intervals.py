"""95% intervals of a mean, a median or a share, which hold their level in small cohorts."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reports.statistics.jackknife import MIN_GROUPS, Spread, group_sums, jackknife

NORMAL_QUANTILE = 1.959964


class Interval(NamedTuple):
    value: NDArray
    low: NDArray
    high: NDArray


def mean_interval(values: NDArray, groups: NDArray) -> Interval:
    """Student's interval, lengthened towards the longer tail by the first Cornish–Fisher term."""
    spread = jackknife(values, groups)
    quantile = spread.quantile
    lean = spread.skew * (2 * quantile**2 + 1) / 6
    low = spread.mean - spread.error * (quantile - np.minimum(lean, 0))
    high = spread.mean + spread.error * (quantile + np.maximum(lean, 0))
    return Interval(spread.mean, low, high)


@np.errstate(all="ignore")
def score_interval(values: NDArray, groups: NDArray) -> Interval:
    """Of a mean score. Scores that end at 0, or at 0 and 1, are skewed away from their bounds.

    A small sample mostly misses the long tail, and has the less spread the nearer its mean is to the bound.
    So the interval is formed for the mean's logarithm or logit, by the delta method, and carried back.
    """
    mean, low, high = mean_interval(values, groups)
    positive, within_one = ~(values < 0).any(1) & (mean > 0), ~(abs(values) > 1).any(1)
    rest = np.where(within_one, 1 - mean, 1)
    odds = [mean / rest * np.exp((end - mean) / (mean * rest)) for end in (low, high)]
    bent_low, bent_high = (np.where(within_one, 1 / (1 + 1 / end), end) for end in odds)
    # Where one outlier makes the mean, the exponential would run away.
    furthest = np.maximum(high, 2 * np.fmax.reduce(values, axis=1, initial=0))
    lowest = np.where(within_one, np.minimum(low, 2 * np.fmin.reduce(values, axis=1, initial=1) - 1), 0)
    bent = positive & (rest > 0)
    low, high = (
        np.where(bent, np.maximum(bent_low, lowest), low),
        np.where(bent, np.minimum(bent_high, furthest), high),
    )
    return Interval(mean, low, np.where(within_one, np.minimum(high, 1), high))


def share_interval(values: NDArray, groups: NDArray) -> Interval:
    return wilson(jackknife(values, groups))


@np.errstate(all="ignore")
def wilson(spread: Spread) -> Interval:
    """At the number of independent hits and misses that would give this error. All hits have a width too."""
    share = spread.mean.clip(0, 1)
    variance = share * (1 - share)
    trials = np.where(variance * spread.error < 1e-15, spread.groups, variance / spread.error**2)
    pull = spread.quantile**2 / trials
    centre, reach = share + pull / 2, np.sqrt(pull * variance + pull**2 / 4)
    return Interval(share, *(((centre + side * reach) / (1 + pull)).clip(0, 1) for side in (-1, 1)))


@np.errstate(all="ignore")
def median_interval(values: NDArray, groups: NDArray) -> Interval:
    """Woodruff's: the quantiles that the share of values below the median could stand at."""
    ascending = np.sort(values, axis=1)
    median = _quantiles(ascending, 0.5)
    signs = np.sign(values - median[:, None])
    sums, sizes = group_sums(signs, groups)
    images = sizes.sum(1, keepdims=True)
    clustering = ((sums * (images - 1) / (images - sizes)) ** 2).sum(1) / np.nansum(signs**2, axis=1)
    # Half an image more makes up for the interpolation, which is too wide in a small sample.
    reach = NORMAL_QUANTILE / 2 / np.sqrt(images[:, 0] / np.fmax(clustering, 1) + 0.5)
    enough = np.count_nonzero(sizes, axis=1) >= MIN_GROUPS
    ends = (np.where(enough, _quantiles(ascending, 0.5 + side * reach), np.nan) for side in (-1, 1))
    return Interval(median, *ends)


def _quantiles(ascending: NDArray, shares: NDArray | float) -> NDArray:
    """Hazen's, at a share for each row."""
    count, rows = (~np.isnan(ascending)).sum(1), np.arange(len(ascending))
    place = np.nan_to_num(count * shares - 0.5).clip(0, np.maximum(count - 1, 0))
    below, above = ascending[rows, np.floor(place).astype(int)], ascending[rows, np.ceil(place).astype(int)]
    return below + (above - below) * (place % 1)
