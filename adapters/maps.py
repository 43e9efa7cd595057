"""Whatever an explainer returns becomes one signed value a pixel."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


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
    """(N, H, W) beside the images: channels are summed, and a coarser map is resized."""
    if not isinstance(output, Tensor | np.ndarray):
        raise TypeError(f"an explainer returns a tensor or an array, not {type(output).__name__}")
    maps = output.detach() if isinstance(output, Tensor) else torch.tensor(np.ascontiguousarray(output))
    count, _, height, width = images.shape
    # A channels-last map would otherwise be summed over its rows and stretched.
    fits = maps.ndim in (3, 4) and maps.shape[-2] * width == maps.shape[-1] * height
    if not fits or len(maps) != count or not 0 < maps.shape[-1] <= width:
        raise ValueError(
            f"an explainer returns (N, H, W) or (N, C, H, W); for {count} images of {height}×{width} "
            f"this one returned {tuple(maps.shape)}"
        )
    maps = maps.to(images.device, images.dtype)
    maps = maps.sum(1, keepdim=True) if maps.ndim == 4 else maps[:, None].clone()
    if maps.shape[-1] != width:
        maps = functional.interpolate(maps, (height, width), mode="bilinear", align_corners=False)
    return maps[:, 0].contiguous()


def blurred(planes: Tensor, window: int, sigma: float) -> Tensor:
    """(N, C, H, W) under a Gaussian, mirrored at the edges. The window is cut to what the size allows."""
    radius, channels = min(window // 2, min(planes.shape[2:]) - 1), planes.shape[1]
    taps = (-((torch.arange(-radius, radius + 1).to(planes) / sigma) ** 2) / 2).softmax(0)
    planes = functional.pad(planes, (radius,) * 4, mode="reflect")
    for shape in ((1, -1), (-1, 1)):
        planes = functional.conv2d(planes, taps.view(shape).expand(channels, 1, -1, -1), groups=channels)
    return planes


def smoothed(planes: Tensor, sigma: float) -> Tensor:
    """`blurred`, with a window of three deviations each way."""
    return blurred(planes, 2 * round(3 * sigma) + 1, sigma)


def unit_range(planes: Tensor, epsilon: float) -> Tensor:
    """Each (H, W) plane stretched to [0, 1]; a constant one becomes 0."""
    planes = planes - planes.amin((-2, -1), keepdim=True)
    return planes / (planes.amax((-2, -1), keepdim=True) + epsilon)
