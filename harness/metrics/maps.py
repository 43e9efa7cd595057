"""Arithmetic on maps: their order, and how alike two are."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from adapters import Undefined
from model_zoo.devices import in_double
from model_zoo.seeding import derive_seed, generator_for

Signs = Literal["absolute", "signed"]
Percent = Annotated[int, Field(ge=1, le=99)]


def _tie_order(count: int, seed: int) -> Tensor:
    return torch.randperm(count, generator=generator_for(derive_seed(seed, "ties")))


def ranks(values: Tensor, seed: int) -> Tensor:
    """Each value's rank, 0 for the largest.

    Ties go in seeded random order. Grad-CAM is zero over whole regions; raster order would favour the top.
    """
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


def chances(tops: Sequence[int]) -> dict[str, float]:
    """Each similarity's name, and what it is between unrelated maps."""
    return {"spearman": 0.0} | {f"top{percent}": percent / 100 for percent in tops}


def rank_profile(map_: Tensor, tops: Sequence[int] = (), signs: Signs = "signed") -> Tensor:
    """The rows that `similarities` correlates: each pixel's rank, then whether it is in each top per cent.

    Each row is centred and of unit length. Tied pixels share their ranks and their places on top.
    """
    values = (map_.abs() if signs == "absolute" else map_).flatten().cpu().numpy()
    _, level, counts = np.unique(values, return_inverse=True, return_counts=True)  # Sorts faster than torch.
    if len(counts) == 1:
        raise Undefined("constant_map")
    pixels = len(level)
    above, places = pixels - counts.cumsum(), (max(1, pixels * percent // 100) for percent in tops)
    on_top = (((k - above) / counts).clip(0, 1) - k / pixels for k in places)
    rows = torch.from_numpy(np.stack([(pixels - counts) / 2 - above, *on_top]).take(level, 1))
    return rows.div_(rows.norm(dim=1, keepdim=True))


def similarities(first: Tensor, second: Tensor, tops: Sequence[int] = ()) -> dict[str, float]:
    """Compare two rank profiles. Without ties, an overlap is the share of top pixels that both maps have.

    With ties it still runs from chance to 1, where any fixed order would let two empty backgrounds agree.
    """
    correlations = (first * second).sum(1).clamp(-1, 1).tolist()
    return {
        name: max(0, chance + (1 - chance) * r) if chance else r
        for (name, chance), r in zip(chances(tops).items(), correlations, strict=True)
    }


def spearman(first: Tensor, second: Tensor) -> float:
    return similarities(rank_profile(first), rank_profile(second))["spearman"]


def require_varying(values: Tensor, status: str) -> Tensor:
    if values.min() == values.max():
        raise Undefined(status)
    return values


def pearson(attributions: Tensor, effects: Tensor) -> Tensor:
    sides = require_varying(attributions, "constant_attribution"), require_varying(effects, "constant_output")
    return torch.corrcoef(torch.stack([in_double(side) for side in sides]))[0, 1]


def prepared(maps: Tensor, *, abs: bool = False, normalise: bool = False) -> Tensor:
    """A batch of maps as Quantus's options of these names leave it: `normalise` divides each by its peak."""
    maps = in_double(maps)
    if normalise:
        maps = maps / maps.abs().amax(tuple(range(1, maps.ndim)), keepdim=True).clamp(
            min=torch.finfo(maps.dtype).tiny
        )
    return maps.abs() if abs else maps
