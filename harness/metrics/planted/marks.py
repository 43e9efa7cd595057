"""Marks of the kinds that medical images carry. Each has two forms, which a twin learns to tell apart."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from model_zoo.shapes import on_own_axes, second_side

Kind = Literal["ink", "ruler", "letter", "shade"]
Box = tuple[slice, ...]
Place = Sequence[Tensor]
"""From −1 to 1 along each side of a mark. In a volume, lines run through all of the mark's slices."""
Colour = tuple[float, float, float]
SHARE_OF_SIDE, LEAST_PIXELS = 0.2, 6
LEAST_SIDE = 4 * LEAST_PIXELS
STROKE = 0.22
"""Half a line's width, where a mark spans −1 to 1."""
RULER_TICKS = 3
VIOLETS, GREENS = ((0.25, 0.0, 0.7), (0.9, 0.55, 1.0)), ((0.0, 0.35, 0.1), (0.3, 1.0, 0.45))
BLACK_AND_WHITE = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)


def _drawn(patch: Tensor, strokes: Tensor, colours: tuple[Colour, Colour]) -> Tensor:
    """In the dark colour on a light ground, and in the light one on a dark ground. Only RGB has hues."""
    dark, light = (
        patch.new_tensor(colours).view(2, -1, *[1] * (patch.ndim - 1)) if len(patch) == 3 else (0.0, 1.0)
    )
    return torch.where(strokes, torch.where(patch.mean() < 0.4, light, dark), patch)


def ink(patch: Tensor, place: Place, form: int) -> Tensor:
    """A violet ring or a green cross, as a pen leaves on skin or on a slide."""
    y, x = place[-2:]
    distance = (torch.hypot(y, x) - (1 - STROKE)).abs() if form == 0 else (y.abs() - x.abs()).abs() / 2**0.5
    return _drawn(patch, distance < STROKE, VIOLETS if form == 0 else GREENS)


def ruler(patch: Tensor, place: Place, form: int) -> Tensor:
    """Level or upright stripes, as of a scale."""
    across = place[-2] if form == 0 else place[-1]
    return (((across + 1) * RULER_TICKS).floor() % 2).expand_as(patch)


def letter(patch: Tensor, place: Place, form: int) -> Tensor:
    """An L or an R, as marks the side of a radiograph."""
    y, x = place[-2:]
    stem = (x + 0.5).abs() < STROKE
    foot = (y > 1 - 2 * STROKE) & (x.abs() < 0.5 + STROKE)
    bowl = ((torch.hypot(y + 0.3, (x - 0.1).relu()) - 0.5).abs() < STROKE) & (x > -0.5)
    leg = ((x - 0.7 * y + 0.15).abs() < STROKE) & (y > 0.2)
    return _drawn(patch, stem | (foot if form == 0 else bowl | leg), BLACK_AND_WHITE)


def shade(patch: Tensor, place: Place, form: int) -> Tensor:
    """A soft shadow or a soft glare, without any edge."""
    strength = 0.8 * reduce(torch.sub, (along**2 for along in place), patch.new_ones(())).relu()
    return patch + strength * (form - patch)


MARKS: dict[str, Callable[[Tensor, Place, int], Tensor]] = {
    mark.__name__: mark for mark in (ink, ruler, letter, shade)
}


class Marked(NamedTuple):
    image: Tensor
    boxes: tuple[Box, Box]
    """Where each mark lies. They are of one size."""


def with_marks(
    image: Tensor, kinds: Sequence[Kind], forms: Sequence[int], generator: torch.Generator
) -> Marked:
    """A copy of the image, (C, *size), with two marks at random places, at least a mark's width apart."""
    width = max(LEAST_PIXELS, round(SHARE_OF_SIDE * second_side(image.shape[1:])))
    extents = [min(width, side) for side in image.shape[1:]]
    room, corners = torch.tensor(image.shape[1:]) - torch.tensor(extents) + 1, torch.zeros(2, len(extents))
    while (corners[0] - corners[1]).abs().max() < 2 * width:
        corners = (torch.rand(corners.shape, generator=generator) * room).long()
    first, second = (
        tuple(slice(start, start + extent) for start, extent in zip(corner, extents, strict=True))
        for corner in corners.tolist()
    )
    place = on_own_axes([((2 * torch.arange(extent) + 1) / extent - 1).to(image) for extent in extents])
    image = image.clone()
    for kind, form, box in zip(kinds, forms, (first, second), strict=True):
        image[:, *box] = MARKS[kind](image[:, *box], place, form)
    return Marked(image, (first, second))
