"""Whatever an explainer returns becomes one signed value a pixel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from model_zoo.shapes import is_volume, places, resized

ROUNDED_CELLS = 2
"""What convolutions without padding may take off each side of a feature map."""


class Undefined(Exception):
    """A map or value cannot be computed. The argument, such as "no_mask", becomes the status.

    Example:
        >>> from harness.metrics import Score
        >>> def needs_a_ruler():
        ...     raise Undefined("no_ruler")
        >>> Score.attempt(needs_a_ruler).status
        'no_ruler'
    """


def as_maps(output: Any, images: Tensor) -> Tensor:
    """(N, *size) beside the images: channels are summed, and a coarser map is resized."""
    if not isinstance(output, Tensor | np.ndarray):
        raise TypeError(f"an explainer returns a tensor or an array, not {type(output).__name__}")
    maps = output.detach() if isinstance(output, Tensor) else torch.tensor(np.ascontiguousarray(output))
    count, _, *size = images.shape
    grid = maps.shape[-len(size) :]
    if maps.ndim - len(size) not in (1, 2) or len(maps) != count or not can_cover(grid, size):
        axes = "D, H, W" if is_volume(size) else "H, W"
        raise ValueError(
            f"an explainer returns (N, {axes}) or (N, C, {axes}); for {count} images of "
            f"{'×'.join(map(str, size))} this one returned {tuple(maps.shape)}"
        )
    maps = maps.to(images.device, images.dtype)
    maps = maps.sum(1, keepdim=True) if maps.ndim == images.ndim else maps[:, None].clone()
    return (maps if list(grid) == size else resized(maps, size))[:, 0].contiguous()


def can_cover(grid: Sequence[int], size: Sequence[int]) -> bool:
    """Whether a map on this grid can be one of the image, and is not turned or channels-last.

    It is no finer than the image, and has its proportions up to the rounding of each side. A network may
    shrink a volume's sides unequally, and a map of those is only held to be no larger.
    """
    if not all(0 < cells <= side for cells, side in zip(grid, size, strict=True)):
        return False
    if is_volume(size) or size[0] == size[1]:
        return is_volume(size) or grid[0] == grid[1]
    return abs(grid[0] * size[1] - grid[1] * size[0]) <= ROUNDED_CELLS * abs(size[0] - size[1]) + sum(size)


def blurred(planes: Tensor, window: int, sigma: float) -> Tensor:
    """(N, C, *size) under a Gaussian, mirrored at the edges. The window is cut to what each side allows."""
    channels, *size = planes.shape[1:]
    radii = [min(window // 2, side - 1) for side in size]
    alike: dict[str, Any] = {"dtype": planes.dtype, "device": planes.device}
    taps = [(-((torch.arange(-r, r + 1, **alike) / sigma) ** 2) / 2).softmax(0) for r in radii]
    if is_volume(size):
        # A matrix for each side in turn: torch's 3D convolution copies the volume once for every tap.
        for side, radius, along in zip(size, radii, taps, strict=True):
            impulses = functional.pad(torch.eye(side, **alike)[:, None], (radius, radius), mode="reflect")
            planes = planes.movedim(2, -1) @ functional.conv1d(impulses, along[None, None])[:, 0]
        return planes
    planes = functional.pad(planes, (radii[1], radii[1], radii[0], radii[0]), mode="reflect")
    for kernel in (taps[1][None], taps[0][:, None]):
        planes = functional.conv2d(planes, kernel.expand(channels, 1, -1, -1), groups=channels)
    return planes


def smoothed(planes: Tensor, sigma: float) -> Tensor:
    """`blurred`, with a window of three deviations each way."""
    return blurred(planes, 2 * round(3 * sigma) + 1, sigma)


def unit_range(planes: Tensor, epsilon: float) -> Tensor:
    """Each channel of (N, C, *size) stretched to [0, 1]; a constant one becomes 0."""
    planes = planes - planes.amin(places(planes), keepdim=True)
    return planes / (planes.amax(places(planes), keepdim=True) + epsilon)
