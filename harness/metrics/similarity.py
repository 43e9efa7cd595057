"""How alike two maps are, by rank and by their most relevant pixels."""

from collections.abc import Sequence
from typing import Annotated, Literal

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
    values = map_.abs() if signs == "absolute" else map_
    _, level, counts = values.flatten().unique(return_inverse=True, return_counts=True)
    if len(counts) == 1:
        raise Undefined("constant_map")
    above = (len(level) - counts.cumsum(0)).double()
    places = (max(1, len(level) * percent // 100) for percent in tops)
    rows = torch.stack([-above - counts / 2, *(((k - above) / counts).clamp(0, 1) for k in places)])[:, level]
    rows -= rows.mean(1, keepdim=True)
    return rows / rows.norm(dim=1, keepdim=True)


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
