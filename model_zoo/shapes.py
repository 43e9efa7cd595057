"""Sizes, and the operations that torch has under another name for images and for volumes.

A batch is (N, C, *size). The size is (H, W) for an image and (D, H, W) for a volume.
"""

import math
from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor
from torch.nn import functional

Size = tuple[int, ...]
CONVOLUTIONS = {2: functional.conv2d, 3: functional.conv3d}
"""By the number of sides."""


def sides(size: int | Sequence[int]) -> Size:
    """One number stands for a square."""
    return (int(size),) * 2 if isinstance(size, Integral) else tuple(size)  # type: ignore[arg-type]


def is_volume(size: Sequence[int]) -> bool:
    return len(size) > 2


def usual_channels(size: Sequence[int]) -> int:
    return 1 if is_volume(size) else 3


def size_text(size: Sequence[int]) -> str:
    """As in "224 px", "256×192 px" and "32×48×32 voxels"."""
    if is_volume(size):
        return f"{'×'.join(map(str, size))} voxels"
    return f"{'×'.join(map(str, dict.fromkeys(size)))} px"


def mean_side(size: Sequence[int]) -> float:
    """The side of a square or cube with as many pixels."""
    return round(math.prod(size) ** (1 / len(size)), 6)


def second_side(size: Sequence[int]) -> int:
    """The second longest: an image's shorter side, but not the depth of a thin stack of slices."""
    return sorted(size)[-2]


def places(batch: Tensor) -> tuple[int, ...]:
    """The spatial axes of a batch."""
    return tuple(range(2, batch.ndim))


def resized(batch: Tensor, size: Sequence[int], *, align_corners: bool = False) -> Tensor:
    """By linear interpolation along every side."""
    mode = "trilinear" if is_volume(size) else "bilinear"
    return functional.interpolate(batch, tuple(size), mode=mode, align_corners=align_corners)


def averaged_down(batch: Tensor, size: Sequence[int]) -> Tensor:
    """Each place is the mean of those that it covers."""
    return functional.interpolate(batch, tuple(size), mode="area")


def on_own_axes(vectors: Sequence[Tensor]) -> list[Tensor]:
    """A vector for each side, turned so that together they broadcast to the whole size."""
    return [vector.view(-1, *[1] * (len(vectors) - 1 - axis)) for axis, vector in enumerate(vectors)]


def grid_numbers(cells: Sequence[Tensor]) -> Tensor:
    """Each pixel's cell, numbered row by row, from each side's cells, which count up from 0."""
    numbers, *others = on_own_axes(cells)
    for along in others:
        numbers = numbers * (along.max() + 1) + along
    return numbers


def channels_last(size: Sequence[int]) -> torch.memory_format:
    return torch.channels_last_3d if is_volume(size) else torch.channels_last
