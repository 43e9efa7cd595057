"""How alike two maps or series are: by value, by rank and by their most relevant pixels."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from adapters import Undefined

Signs = Literal["absolute", "signed"]
Percent = Annotated[int, Field(ge=1, le=99)]


def chances(tops: Sequence[int]) -> dict[str, float]:
    """Each similarity's name, and what it is between unrelated maps."""
    return {"spearman": 0.0} | {f"top{percent}": percent / 100 for percent in tops}


def profile(map_: Tensor, tops: Sequence[int] = (), signs: Signs = "signed") -> Tensor:
    """A row for each similarity, centred and of unit length: each pixel's rank, then whether it is on top.

    Tied pixels share their ranks, and the places on top that are left.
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
    """Of two profiles. Without ties an overlap is the share of top pixels that the maps have in common.

    With ties it still runs from chance to 1, where any fixed order would let two empty backgrounds agree.
    """
    correlations = (first * second).sum(1).clamp(-1, 1).tolist()
    return {
        name: max(0, chance + (1 - chance) * r) if chance else r
        for (name, chance), r in zip(chances(tops).items(), correlations, strict=True)
    }


def spearman(first: Tensor, second: Tensor) -> float:
    return similarities(profile(first), profile(second))["spearman"]


def varying(values: Tensor, status: str) -> Tensor:
    if values.min() == values.max():
        raise Undefined(status)
    return values


def pearson(attributions: Tensor, effects: Tensor) -> Tensor:
    sides = varying(attributions, "constant_attribution"), varying(effects, "constant_output")
    return torch.corrcoef(torch.stack([side.double() for side in sides]))[0, 1]


def prepared(maps: Tensor, *, abs: bool = False, normalise: bool = False) -> Tensor:
    """Maps as Quantus's options of these names leave them: `normalise` divides each by its peak."""
    maps = maps.double()
    if normalise:
        maps = maps / maps.abs().amax((-2, -1), keepdim=True).clamp(min=torch.finfo(maps.dtype).tiny)
    return maps.abs() if abs else maps
