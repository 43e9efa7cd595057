"""95% intervals of a mean, a median or a share, which hold their level in small cohorts.

Here and in the modules beside it, `values` has a row for each model and explainer and a column for each
image, with NaN for no value. `groups` numbers the columns' patients or lesions, in ascending order.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MIN_GROUPS = 5
LEVEL = 0.05
NORMAL_QUANTILE = 1.959964


class Spread(NamedTuple):
    """How far each row's mean moves when a group is left out. `error` is NaN where the groups are too few."""

    mean: NDArray
    error: NDArray
    skew: NDArray
    freedom: NDArray
    groups: NDArray

    def quantile(self, level: float = LEVEL) -> NDArray:
        """Student's quantile for an interval that misses with this probability."""
        from scipy.special import stdtrit  # Slow to import, and writing a table does not need it.

        return stdtrit(self.freedom, 1 - level / 2)


def group_sums(values: NDArray, groups: NDArray) -> tuple[NDArray, NDArray]:
    """The sum and the number of each group's values."""
    starts, known = np.flatnonzero(np.diff(groups, prepend=-1)), ~np.isnan(values)
    sums = np.add.reduceat(np.where(known, values, 0), starts, axis=1)
    return sums, np.add.reduceat(known, starts, axis=1, dtype=float)


@np.errstate(all="ignore")
def jackknife(values: NDArray, groups: NDArray, weights: NDArray | None = None) -> Spread:
    """`weights` are the images', for a weighted mean."""
    sums, sizes = group_sums(values if weights is None else values * weights, groups)
    if weights is not None:
        sizes = group_sums(np.where(np.isnan(values), 0, weights), groups)[0]
    images, count = sizes.sum(1, keepdims=True), np.count_nonzero(sizes, axis=1)
    mean = sums.sum(1, keepdims=True) / images
    shifts = (sums - sizes * mean) / (images - sizes)
    squares = shifts * shifts
    total = squares.sum(1)
    return Spread(
        mean=mean[:, 0],
        error=np.where(count >= MIN_GROUPS, np.sqrt(total * (count - 1) / count), np.nan),
        skew=np.nan_to_num((squares * shifts).sum(1) / total**1.5),
        # Kish's effective number: groups of unequal size hold less than their count suggests.
        freedom=np.maximum(images[:, 0] ** 2 / (sizes * sizes).sum(1) - 1, 1),
        groups=count,
    )


class Interval(NamedTuple):
    value: NDArray
    low: NDArray
    high: NDArray


def mean_interval(values: NDArray, groups: NDArray) -> Interval:
    return student_interval(jackknife(values, groups))


def student_interval(spread: Spread, level: float = LEVEL) -> Interval:
    """Student's interval, lengthened towards the longer tail by the first Cornish–Fisher term."""
    quantile = spread.quantile(level)
    lean = spread.skew * (2 * quantile**2 + 1) / 6
    low = spread.mean - spread.error * (quantile - np.minimum(lean, 0))
    high = spread.mean + spread.error * (quantile + np.maximum(lean, 0))
    return Interval(spread.mean, low, high)


@np.errstate(all="ignore")
def score_interval(values: NDArray, groups: NDArray) -> Interval:
    """The interval of a mean score. Scores that end at 0, or at 0 and 1, are skewed away from their bounds.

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
    """Wilson's interval, at the number of independent trials that would give the jackknife's error."""
    share = spread.mean.clip(0, 1)
    variance = share * (1 - share)
    trials = np.where(variance * spread.error < 1e-15, spread.groups, variance / spread.error**2)
    pull = spread.quantile() ** 2 / trials
    centre, reach = share + pull / 2, np.sqrt(pull * variance + pull**2 / 4)
    return Interval(share, *(((centre + side * reach) / (1 + pull)).clip(0, 1) for side in (-1, 1)))


@np.errstate(all="ignore")
def median_interval(values: NDArray, groups: NDArray) -> Interval:
    """Woodruff's interval: that of the share of values below the median, turned into quantiles."""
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
    """Each row's quantile at its share, by Hazen's definition."""
    count, rows = (~np.isnan(ascending)).sum(1), np.arange(len(ascending))
    place = np.nan_to_num(count * shares - 0.5).clip(0, np.maximum(count - 1, 0))
    below, above = ascending[rows, np.floor(place).astype(int)], ascending[rows, np.ceil(place).astype(int)]
    return below + (above - below) * (place % 1)
