"""A predicted segmentation: as the store keeps it, and how far it overlaps its mask."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.study.data import Data


def packed(predicted: NDArray[np.bool_]) -> bytes:
    """One image's predicted pixels of each class."""
    return zlib.compress(np.packbits(predicted).tobytes())


class Overlaps(NamedTuple):
    """Counts of pixels, for each image and class. Those of the background, the first class, are 0."""

    predicted: NDArray[np.int64]
    marked: NDArray[np.int64]
    both: NDArray[np.int64]

    @classmethod
    def of(cls, stored: Sequence[bytes], data: Data, rows: Sequence[int]) -> "Overlaps":
        """Masks are read anew, so that a corrected one changes the Dice without a pass."""
        classes, pixels = len(data.dataset.classes), int(np.prod(data.dataset.shape))
        counts = np.zeros((3, len(rows), classes), np.int64)
        for position, (row, content) in enumerate(zip(rows, stored, strict=True)):
            bits = np.unpackbits(np.frombuffer(zlib.decompress(content), np.uint8), count=classes * pixels)
            for target, predicted in enumerate(bits.view(bool).reshape(classes, pixels)[1:], 1):
                mask = data.images.mask(row, target)
                inside = predicted[:0] if mask is None else predicted[mask.ravel()]
                counts[:, position, target] = predicted.sum(), len(inside), inside.sum()
        return cls(*counts)

    @property
    def dice(self) -> NDArray[np.float64]:
        """NaN for a class that the image's mask lacks, as in MONAI."""
        return 2 * self.both / np.where(self.marked > 0, self.predicted + self.marked, np.nan)
