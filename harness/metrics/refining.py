"""Sample a curve for its area: few points where it is smooth, and more where it is jagged."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor

from harness.metrics.score import spread

FIRST_POINTS, POINTS_A_ROUND = 49, 16
ERRORS_IN_TOLERANCE = 3
NEAR = 4
"""Points on each side of a gap that tell how jagged the curve is there."""


def refined(places: list[int], heights: Callable[[list[int]], Tensor], tolerance: float) -> dict[int, float]:
    """The heights at enough of these places to give the mean height within about `tolerance`."""
    x, known = np.array(places), dict[int, float]()
    wanted = np.array(spread(len(x), FIRST_POINTS))
    while len(wanted):
        known.update(zip(wanted.tolist(), heights(x[wanted].tolist()).tolist(), strict=True))
        at = np.array(sorted(known))
        if len(at) == len(x):
            break
        variances = _variances(x[at], np.array([known[i] for i in at])) * (1 - 1 / np.diff(at))
        if ERRORS_IN_TOLERANCE * np.sqrt(variances.sum()) <= tolerance:
            break
        worst = np.sort(np.argsort(-variances, kind="stable")[:POINTS_A_ROUND])
        wanted = ((at[worst] + at[worst + 1]) // 2)[variances[worst] > 0]
    return {places[i]: known[i] for i in sorted(known)}


def _variances(x: NDArray, y: NDArray) -> NDArray:
    """What each gap adds to the mean's variance, from how far points lie off their neighbours' line."""
    share = (x[1:-1] - x[:-2]) / (x[2:] - x[:-2])
    off = y[1:-1] - (1 - share) * y[:-2] - share * y[2:]
    noise = np.pad(off**2 / (1 + share**2 + (1 - share) ** 2), NEAR, mode="edge")
    # With its own two ends alone, a gap that looks smooth by luck would never be split.
    return (np.diff(x) / (x[-1] - x[0])) ** 2 * sliding_window_view(noise, 2 * NEAR).mean(1)
