"""95% intervals of a mean or a median, by resampling whole groups of images."""

from functools import lru_cache
from math import ceil, nan, sqrt

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000
MIN_GROUPS = 5
MAX_GROUPS = 500
BATCH_ELEMENTS = 2_000_000


def interval(values: NDArray, groups: NDArray, summary: str, seed: int) -> tuple[float, float]:
    """Expanded percentile bootstrap over `groups`; NaN where they are too few.

    The result depends on the seed and the set of (value, group) pairs alone, not on their order.
    """
    names, members = np.unique(groups, return_inverse=True)
    if len(names) < MIN_GROUPS:
        return nan, nan
    seed %= 2**64
    count = min(len(names), MAX_GROUPS)
    # Random pools of independent groups are independent too, and bound the cost of a huge cohort.
    members = np.random.default_rng(seed).permutation(len(names))[members] % count
    order = np.lexsort((members, values))
    statistic = {"mean": _means, "median": _medians}[summary]
    estimates = statistic(values[order], members[order], _draws(count, seed))
    tail = _tail(count)
    low, high = np.quantile(estimates, [tail, 1 - tail])
    return float(low), float(high)


@lru_cache(maxsize=64)
def _draws(groups: int, seed: int) -> NDArray:
    """How often each resample (row) draws each group (column)."""
    generator = np.random.default_rng([seed, groups])
    return generator.multinomial(groups, np.full(groups, 1 / groups), RESAMPLES).astype(np.uint8)


def _tail(groups: int) -> float:
    """The share to cut from each end: below 2.5%, as plain percentiles are too narrow for few groups."""
    from scipy.special import ndtr, stdtrit  # Slow to import, and writing a table does not need it.

    return float(ndtr(sqrt(groups / (groups - 1)) * stdtrit(groups - 1, 0.025)))


def _means(values: NDArray, members: NDArray, draws: NDArray) -> NDArray:
    # einsum, unlike BLAS, adds in the same order at any thread count.
    totals = np.einsum("rg,g->r", draws, np.bincount(members, weights=values))
    return totals / np.einsum("rg,g->r", draws, np.bincount(members))


def _medians(ascending: NDArray, members: NDArray, draws: NDArray) -> NDArray:
    batches = np.array_split(draws, ceil(len(draws) * len(ascending) / BATCH_ELEMENTS))
    return np.concatenate([_weighted_medians(ascending, batch[:, members]) for batch in batches])


def _weighted_medians(ascending: NDArray, weights: NDArray) -> NDArray:
    reached = weights.cumsum(axis=1, dtype=np.int32)
    half = reached[:, -1:] / 2
    return (ascending[(reached >= half).argmax(axis=1)] + ascending[(reached > half).argmax(axis=1)]) / 2
