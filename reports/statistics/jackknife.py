"""How far a mean moves when one group of images is left out.

Here and in the modules beside it, `values` has a row for each cell and a column for each image, with NaN for
no value. `groups` numbers the columns' patients or lesions, in ascending order.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MIN_GROUPS = 5
LEVEL = 0.05


class Spread(NamedTuple):
    """A value for each row. `error` is NaN where the groups are too few."""

    mean: NDArray
    error: NDArray
    skew: NDArray
    freedom: NDArray
    groups: NDArray

    @property
    def quantile(self) -> NDArray:
        """Student's, for a 95% interval."""
        from scipy.special import stdtrit  # Slow to import, and writing a table does not need it.

        return stdtrit(self.freedom, 1 - LEVEL / 2)


def group_sums(values: NDArray, groups: NDArray) -> tuple[NDArray, NDArray]:
    """The sum and the number of each group's values."""
    starts, known = np.flatnonzero(np.diff(groups, prepend=-1)), ~np.isnan(values)
    sums = np.add.reduceat(np.where(known, values, 0), starts, axis=1)
    return sums, np.add.reduceat(known, starts, axis=1, dtype=float)


@np.errstate(all="ignore")
def jackknife(values: NDArray, groups: NDArray) -> Spread:
    sums, sizes = group_sums(values, groups)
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
