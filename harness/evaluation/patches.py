"""Decisive patches: find the part of an image on which a model leans most, and paste it into others."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from adapters import Probe
from harness.evaluation.hiding import filled_from_around
from model_zoo.seeding import generator_for
from model_zoo.shapes import Size, on_own_axes

AREA = 0.05
RIM = 1 / 8
"""The share of a patch's side over which it fades in."""
LEVELLED = 0.5
"""The share of the step in brightness at a patch's rim that is taken out."""
HOSTS = 16
"""The images that each patch is pasted into."""
PLACES_TRIED = 128


class Pasted(NamedTuple):
    """An image's strongest patch, and the shares of the other images whose prediction followed a patch."""

    start: list[int]
    flipped: float
    flipped_by_chance: float
    hosts: int

    @property
    def excess(self) -> float:
        return self.flipped - self.flipped_by_chance


def patch_size(size: Sequence[int]) -> Size:
    """It has the image's proportions."""
    return tuple(max(1, round(side * AREA ** (1 / len(size)))) for side in size)


def window_at(start: Sequence[int], size: Sequence[int]) -> tuple[slice, ...]:
    """The patch with this first corner, as an index into an image of this size."""
    return tuple(slice(at, at + side) for at, side in zip(start, patch_size(size), strict=True))


def passes_for(size: Sequence[int]) -> int:
    """How many images go through the network for one patch."""
    return len(_tiles(size)) + 3 ** len(size) + 2 * HOSTS


def paste_strongest(probe: Probe, target: int, hosts: Tensor) -> Pasted:
    """Paste the patch of the probe's one image into each host, and then a random patch of that image.

    Both go to the place that the strongest came from. A tag keeps its corner, and both cover the same part
    of the host's own evidence.
    """
    image, start = probe.images[0], strongest_patch(probe, target)
    window, count = window_at(start, probe.size), len(hosts)
    starts = [start] * count + _starts_apart(start, probe.size, count, probe.seeds[0])
    patches = torch.stack([image[slice(None), *window_at(own, probe.size)] for own in starts])
    pasted, opacity = torch.cat([hosts, hosts]), _opacity(start, probe.size).to(image)
    index: tuple[slice, ...] = (slice(None), slice(None), *window)
    pasted[index] = blended(patches, pasted[index], opacity)
    follows = probe.model.card.decisions(probe.logits_of(len(pasted), pasted.__getitem__))[:, target]
    flipped, by_chance = follows.view(2, count).sum(1).tolist()
    return Pasted(start, flipped / count, by_chance / count, count)


def blended(patches: Tensor, beneath: Tensor, opacity: Tensor) -> Tensor:
    """The patches, moved towards the brightness of what lies beneath their rims, and faded into that.

    The step flips many images by itself, which drowns a mark's own effect. Taking all of it out, or levelling
    the colour too, would erase a mark that fills its patch.
    """
    rim = 1 - opacity
    step = ((beneath - patches).mean(1, keepdim=True) * rim).sum(
        tuple(range(2, patches.ndim)), keepdim=True
    ) / rim.sum()
    return torch.lerp(beneath, (patches + LEVELLED * step).clamp(0, 1), opacity)


def strongest_patch(probe: Probe, target: int) -> list[int]:
    """The first corner of the patch whose hiding weakens the class most: the best tile, then near that."""
    image, size = probe.images, probe.size
    sides = torch.tensor(patch_size(size))

    def weakest_without(starts: Tensor) -> Tensor:
        windows = torch.zeros(len(starts), 1, *size, dtype=torch.bool)
        for window, start in zip(windows, starts.tolist(), strict=True):
            window[0, *window_at(start, size)] = True
        windows = windows.to(image.device)
        logits = probe.logits_of(len(starts), lambda at: filled_from_around(image, windows[at].to(image)))
        return starts[int(_lead(logits, target, probe.model.card.multilabel).argmin())]

    # No step comes first, so that it wins a tie.
    steps = torch.tensor(list(product((0, -1, 1), repeat=len(size)))) * (sides / 3).round().long()
    nearby = (weakest_without(_tiles(size)) + steps).clamp(min=0).minimum(torch.tensor(size) - sides)
    return weakest_without(nearby).tolist()


def _lead(logits: Tensor, target: int, multilabel: bool) -> Tensor:
    """What decides whether the class is predicted."""
    if multilabel:
        return logits[:, target]
    return logits[:, target] - torch.cat([logits[:, :target], logits[:, target + 1 :]], dim=1).logsumexp(1)


def _tiles(size: Sequence[int]) -> Tensor:
    """The first corners of the fewest patches that cover the image."""
    pairs = zip(size, patch_size(size), strict=True)
    along = [torch.linspace(0, whole - part, math.ceil(whole / part)).round().long() for whole, part in pairs]
    return torch.cartesian_prod(*along)


def _starts_apart(start: list[int], size: Size, count: int, seed: int) -> list[list[int]]:
    """Random patches that miss the one at `start`, or else share least with it."""
    sides = torch.tensor(patch_size(size))
    draws = torch.rand(PLACES_TRIED, len(size), generator=generator_for(seed, "random patches"))
    starts = (draws * (torch.tensor(size) - sides + 1)).long()
    shared = (sides - (starts - torch.tensor(start)).abs()).clamp(min=0).prod(1)
    return starts[shared.argsort(stable=True)[:count]].tolist()


def _opacity(start: Sequence[int], size: Size) -> Tensor:
    """It fades out towards the host, but not at the image's edge, where the host's own tag would show."""
    ramps = []
    for at, side, whole in zip(start, patch_size(size), size, strict=True):
        rising = ((torch.arange(side) + 1) / (RIM * side + 1)).clamp(max=1)
        ramps.append(rising.clamp(min=float(at == 0)) * rising.flip(0).clamp(min=float(at + side == whole)))
    return reduce(torch.minimum, on_own_axes(ramps))
