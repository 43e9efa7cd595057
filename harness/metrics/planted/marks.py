"""Marks of the kinds that medical images carry. Each has two forms, which a twin learns to tell apart."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

Kind = Literal["ink", "ruler", "letter", "shade"]
Box = tuple[slice, slice]
Colour = tuple[float, float, float]
SHARE_OF_SIDE, LEAST_PIXELS = 0.2, 6
LEAST_SIDE = 4 * LEAST_PIXELS
STROKE = 0.22
"""Half a line's width, where a mark spans −1 to 1."""
RULER_TICKS = 3
VIOLETS, GREENS = ((0.25, 0.0, 0.7), (0.9, 0.55, 1.0)), ((0.0, 0.35, 0.1), (0.3, 1.0, 0.45))
BLACK_AND_WHITE = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)


def _drawn(patch: Tensor, strokes: Tensor, colours: tuple[Colour, Colour]) -> Tensor:
    """In the dark colour on a light ground, and in the light one on a dark ground."""
    dark, light = patch.new_tensor(colours)[..., None, None]
    return torch.where(strokes, torch.where(patch.mean() < 0.4, light, dark), patch)


def ink(patch: Tensor, y: Tensor, x: Tensor, form: int) -> Tensor:
    """A violet ring or a green cross, as a pen leaves on skin or on a slide."""
    distance = (torch.hypot(y, x) - (1 - STROKE)).abs() if form == 0 else (y.abs() - x.abs()).abs() / 2**0.5
    return _drawn(patch, distance < STROKE, VIOLETS if form == 0 else GREENS)


def ruler(patch: Tensor, y: Tensor, x: Tensor, form: int) -> Tensor:
    """Level or upright stripes, as of a scale."""
    across = y if form == 0 else x
    return (((across + 1) * RULER_TICKS).floor() % 2).expand_as(patch)


def letter(patch: Tensor, y: Tensor, x: Tensor, form: int) -> Tensor:
    """An L or an R, as marks the side of a radiograph."""
    stem = (x + 0.5).abs() < STROKE
    foot = (y > 1 - 2 * STROKE) & (x.abs() < 0.5 + STROKE)
    bowl = ((torch.hypot(y + 0.3, (x - 0.1).relu()) - 0.5).abs() < STROKE) & (x > -0.5)
    leg = ((x - 0.7 * y + 0.15).abs() < STROKE) & (y > 0.2)
    return _drawn(patch, stem | (foot if form == 0 else bowl | leg), BLACK_AND_WHITE)


def shade(patch: Tensor, y: Tensor, x: Tensor, form: int) -> Tensor:
    """A soft shadow or a soft glare, without any edge."""
    strength = 0.8 * (1 - y**2 - x**2).relu()
    return patch + strength * (form - patch)


MARKS: dict[str, Callable[[Tensor, Tensor, Tensor, int], Tensor]] = {
    mark.__name__: mark for mark in (ink, ruler, letter, shade)
}


class Marked(NamedTuple):
    image: Tensor
    boxes: tuple[Box, Box]
    """Where each mark lies. They are of one size."""


def with_marks(
    image: Tensor, kinds: Sequence[Kind], forms: Sequence[int], generator: torch.Generator
) -> Marked:
    """A copy of the image, (3, H, W), with two marks at random places, at least a mark's width apart."""
    size = max(LEAST_PIXELS, round(SHARE_OF_SIDE * min(image.shape[1:])))
    room, corners = torch.tensor(image.shape[1:]) - size + 1, torch.zeros(2, 2)
    while (corners[0] - corners[1]).abs().max() < 2 * size:
        corners = (torch.rand(2, 2, generator=generator) * room).long()
    first, second = ((slice(top, top + size), slice(left, left + size)) for top, left in corners.tolist())
    along = ((2 * torch.arange(size) + 1) / size - 1).to(image)
    image = image.clone()
    for kind, form, box in zip(kinds, forms, (first, second), strict=True):
        image[:, *box] = MARKS[kind](image[:, *box], along[:, None], along[None], form)
    return Marked(image, (first, second))
