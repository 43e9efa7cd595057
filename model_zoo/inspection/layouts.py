"""Which axes of a tensor inside a network are the image's rows and columns, told by how it responds."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from math import isqrt

import torch
from torch import Tensor

LEAST_MATCH = 0.5
"""The correlation that a tensor's places must reach with the half of the image that they respond to."""
GRIDS_TRIED = 3
STEP = 0.01


@dataclass(frozen=True)
class Layout:
    """How to read a layer's tensor as (N, C, h, w)."""

    batch_axis: int = 0
    channel_axis: int = 1
    before: int = 0
    after: int = 0
    """Tokens that stand for no place, such as a class token, before and after the square of patches."""

    def as_map(self, tensor: Tensor) -> Tensor:
        """A view of the tensor, at whatever image size it was made."""
        tensor = tensor.movedim((self.batch_axis, self.channel_axis), (0, 1))
        if tensor.ndim == 4:
            return tensor
        patches = tensor[..., self.before : tensor.shape[2] - self.after]
        return patches.unflatten(2, (isqrt(patches.shape[2]),) * 2)


def halves_swapped(first: Tensor, second: Tensor) -> Tensor:
    """Four images: the first, the second, and the first with the second's top half and with its left half.

    The second is only a small step from the first: a deep network answers a large one alike everywhere.
    """
    second = first.lerp(second, STEP)
    images = torch.stack([first, second, first, first])
    rows, columns = first.shape[1] // 2, first.shape[2] // 2
    images[2, :, :rows], images[3, :, :, :columns] = second[:, :rows], second[:, :, :columns]
    return images


def can_have_places(tensor: Tensor) -> bool:
    return next(_possible_layouts(tensor.shape), None) is not None


def find_layout(tensor: Tensor, *, is_named: bool = False) -> Layout | None:
    """The layout under which the places answer to the matching halves of the `halves_swapped` images.

    An untrained network may mix all places evenly. A layer that the user has named is then read by its shape.
    """
    matches = {layout: _matches(layout.as_map(tensor)) for layout in _possible_layouts(tensor.shape)}
    best = max(matches, key=lambda layout: min(matches[layout]), default=None)
    if best and min(matches[best]) >= LEAST_MATCH:
        return best
    usual = _usual_layout(tensor.shape)
    return usual if is_named and usual in matches and max(map(abs, matches[usual])) < LEAST_MATCH else None


def _usual_layout(shape: torch.Size) -> Layout:
    if len(shape) == 3:
        return Layout(0, 2, shape[1] - isqrt(shape[1]) ** 2)
    return Layout(0, 3 if len(shape) == 4 and shape[1] == shape[2] != shape[3] else 1)


def _possible_layouts(shape: torch.Size) -> Iterator[Layout]:
    for batch, channel in permutations(range(len(shape)), 2):
        places = [size for axis, size in enumerate(shape) if axis not in (batch, channel)]
        if shape[batch] != 4 or min(places, default=0) < 2:
            continue
        if len(places) == 2:
            yield Layout(batch, channel)
        elif len(places) == 1:
            for side in range(isqrt(places[0]), 1, -1)[:GRIDS_TRIED]:
                extra = places[0] - side**2
                # All in front, a class token in front and registers behind, or all behind.
                for before in dict.fromkeys([extra, min(extra, 1), 0]):
                    yield Layout(batch, channel, before, extra - before)


def _matches(maps: Tensor) -> tuple[float, float]:
    """How well the places follow the image's rows, and its columns."""
    first, second, top, left = maps
    return _follows_rows(_nearness(top, first, second)), _follows_rows(_nearness(left, first, second).T)


def _nearness(mixed: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """For each place, from −1 where it is as for the second image to 1 where it is as for the first."""
    to_first, to_second = ((mixed - whole).abs().sum(0).cpu().double() for whole in (first, second))
    return ((to_second - to_first) / (to_second + to_first)).nan_to_num()


def _follows_rows(nearness: Tensor) -> float:
    """Its correlation with being in the lower half."""
    half = (torch.arange(len(nearness)) - (len(nearness) - 1) / 2).sign()[:, None].expand_as(nearness)
    return float(torch.stack([nearness.flatten(), half.flatten()]).corrcoef()[0, 1].nan_to_num())
