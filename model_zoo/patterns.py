"""Fixed images that are unlike each other, on which to watch what a network does."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def patterns(size: int, count: int) -> Tensor:
    """RGB in [0, 1], each with coloured areas of several sizes that reach black and white, under noise."""
    return _patterns(size, count).clone()


@lru_cache(maxsize=8)
def _patterns(size: int, count: int) -> Tensor:
    # NumPy keeps this stream the same in every release, and on every machine.
    stream, images = np.random.RandomState(0), []
    for _ in range(count):
        layers = [torch.from_numpy(stream.rand(1, 3, side, side) - 0.5) for side in (4, 14, size)]
        images.append(sum(functional.interpolate(layer, size) for layer in layers) + 0.5)
    return torch.cat(images).clamp(0, 1).float()  # type: ignore[arg-type]
