"""Fixed images that are unlike each other, on which to watch what a network does."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from model_zoo.shapes import Size, sides, usual_channels


def patterns(size: int | Size, count: int, channels: int | None = None) -> Tensor:
    """In [0, 1], each with coloured areas of several sizes that reach black and white, under noise."""
    return _patterns(sides(size), count, channels or usual_channels(sides(size))).clone()


@lru_cache(maxsize=8)
def _patterns(size: Size, count: int, channels: int) -> Tensor:
    # NumPy keeps this stream the same in every release, and on every machine.
    stream, images = np.random.RandomState(0), []
    for _ in range(count):
        grids = (4,) * len(size), (14,) * len(size), size
        layers = [torch.from_numpy(stream.rand(1, channels, *grid) - 0.5) for grid in grids]
        images.append(sum(functional.interpolate(layer, size) for layer in layers) + 0.5)
    return torch.cat(images).clamp(0, 1).float()  # type: ignore[arg-type]
