"""Which axes of a tensor inside a network are the image's own, told by how it responds."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import count, permutations, takewhile
from math import ceil, floor, prod

import torch
from torch import Tensor

from model_zoo.shapes import Size, second_side

LEAST_MATCH = 0.5
"""The correlation that a tensor's places must reach with the half of the image that they respond to."""
GRIDS_TRIED = 3
STEP = 0.01


@dataclass(frozen=True)
class Layout:
    """How to read a layer's tensor as (N, C, *grid)."""

    batch_axis: int = 0
    channel_axis: int = 1
    before: int = 0
    after: int = 0
    """Tokens that stand for no place, such as a class token, before and after the patches."""
    size: Size = (1, 1)
    """The image's, whose proportions the grid of patches has."""

    def as_map(self, tensor: Tensor) -> Tensor:
        """A view of the tensor, at whatever image size it was made."""
        tensor = tensor.movedim((self.batch_axis, self.channel_axis), (0, 1))
        if tensor.ndim > 3:
            return tensor
        patches = tensor[..., self.before : tensor.shape[2] - self.after]
        return patches.unflatten(2, patch_grids(patches.shape[2], self.size)[0])


@lru_cache(maxsize=256)
def patch_grids(tokens: int, size: Size) -> list[Size]:
    """The grids of at most so many square patches on an image of these proportions, the largest first.

    A last row of patches that does not fit whole may have been dropped or padded.
    """
    grids: list[Size] = []
    for whole in (floor, ceil):
        for side in set(size):
            growing = (tuple(whole(Fraction(cells * other, side)) for other in size) for cells in count(1))
            grids += takewhile(lambda grid: prod(grid) <= tokens, growing)
    return sorted(filter(all, dict.fromkeys(grids)), key=prod, reverse=True)


def halves_swapped(first: Tensor, second: Tensor) -> Tensor:
    """The first image, the second, and for each side the first with the second's first half of that side.

    The second is only a small step from the first: a deep network answers a large one alike everywhere.
    """
    second = first.lerp(second, STEP)
    images = torch.stack([first, second, *[first] * (first.ndim - 1)])
    for axis, mixed in enumerate(images[2:], 1):
        half = first.shape[axis] // 2
        mixed.narrow(axis, 0, half).copy_(second.narrow(axis, 0, half))
    return images


def can_have_places(tensor: Tensor, size: Size) -> bool:
    return next(_possible_layouts(tensor.shape, size), None) is not None


def find_layout(tensor: Tensor, size: Size, *, is_named: bool = False) -> Layout | None:
    """The layout under which the places answer to the matching halves of the `halves_swapped` images.

    An untrained network may mix all places evenly. A layer that the user has named is then read by its shape.
    """
    matches = {layout: _matches(layout.as_map(tensor)) for layout in _possible_layouts(tensor.shape, size)}
    best = max(matches, key=lambda layout: min(matches[layout]), default=None)
    if best and min(matches[best]) >= LEAST_MATCH:
        return best
    usual = _usual_layout(tensor.shape, size)
    return usual if is_named and usual in matches and max(map(abs, matches[usual])) < LEAST_MATCH else None


def _usual_layout(shape: torch.Size, size: Size) -> Layout:
    if len(shape) == 3:
        return Layout(0, 2, shape[1] - max(map(prod, patch_grids(shape[1], size)), default=0), size=size)

    def is_grid(sides: Size) -> bool:
        return sides in patch_grids(prod(sides), size)

    has_channels_last = len(shape) == 2 + len(size) and is_grid(shape[1:-1]) and not is_grid(shape[2:])
    return Layout(0, len(shape) - 1 if has_channels_last else 1, size=size)


def _possible_layouts(shape: torch.Size, size: Size) -> Iterator[Layout]:
    for batch, channel in permutations(range(len(shape)), 2):
        places = [length for axis, length in enumerate(shape) if axis not in (batch, channel)]
        if shape[batch] != 2 + len(size):
            continue
        if len(places) == len(size) and second_side(places) > 1:
            yield Layout(batch, channel, size=size)
        elif len(places) == 1:
            counts = dict.fromkeys(
                prod(grid) for grid in patch_grids(places[0], size) if second_side(grid) > 1
            )
            # Unequal sides gain their patches one side at a time.
            for patches in list(counts)[: GRIDS_TRIED * len(set(size))]:
                extra = places[0] - patches
                # All in front, a class token in front and registers behind, or all behind.
                for before in dict.fromkeys([extra, min(extra, 1), 0]):
                    yield Layout(batch, channel, before, extra - before, size)


def _matches(maps: Tensor) -> list[float]:
    """How well the places follow the image along each side that has more than one."""
    first, second, *mixed = maps
    along = (_nearness(half, first, second).movedim(axis, 0) for axis, half in enumerate(mixed))
    return [_follows_rows(nearness.flatten(1)) for nearness in along if len(nearness) > 1]


def _nearness(mixed: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """For each place, from −1 where it is as for the second image to 1 where it is as for the first."""
    to_first, to_second = ((mixed - whole).abs().sum(0).cpu().double() for whole in (first, second))
    return ((to_second - to_first) / (to_second + to_first)).nan_to_num()


def _follows_rows(nearness: Tensor) -> float:
    """Its correlation with being in the lower half."""
    half = (torch.arange(len(nearness)) - (len(nearness) - 1) / 2).sign()[:, None].expand_as(nearness)
    return float(torch.stack([nearness.flatten(), half.flatten()]).corrcoef()[0, 1].nan_to_num())
