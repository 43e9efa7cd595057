"""A map's order. Grad-CAM is zero over whole regions, so ties go in seeded random order, not by position."""

import numpy as np
import torch
from torch import Tensor

from model_zoo.seeding import derive_seed, generator_for


def _tie_order(count: int, seed: int) -> Tensor:
    return torch.randperm(count, generator=generator_for(derive_seed(seed, "ties")))


def ranks(values: Tensor, seed: int) -> Tensor:
    """0 for the largest value."""
    shuffled = _tie_order(values.numel(), seed).to(values.device)
    order = shuffled[values.flatten()[shuffled].argsort(descending=True, stable=True)]
    places = torch.arange(len(order), device=order.device)
    return torch.empty_like(order).scatter_(0, order, places).view_as(values)


def highest(values: Tensor, count: int, seed: int) -> Tensor:
    """`ranks(values, seed) < count` without sorting, for values on the CPU."""
    flat = values.flatten().numpy()
    lowest = np.partition(flat, -count)[-count]
    marked = flat >= lowest
    if spare := np.count_nonzero(marked) - count:
        shuffled = _tie_order(len(flat), seed).numpy()
        marked[shuffled[flat[shuffled] == lowest][-spare:]] = False
    return torch.from_numpy(marked).view_as(values)
