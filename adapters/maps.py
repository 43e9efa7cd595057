"""Whatever an explainer returns becomes one signed value a pixel."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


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
