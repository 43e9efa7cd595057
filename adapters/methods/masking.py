"""Explainers that cover the image with a sliding window or with random soft masks."""

from collections.abc import Callable
from functools import partial
from math import ceil, lcm, prod
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional

from adapters.baselines import Baseline, Imputer, averaged, draws_of
from adapters.cost import Cost, Count, Grid
from adapters.explainer import register
from adapters.options import OnVolumes
from adapters.passes import batches
from adapters.probe import Probe
from model_zoo.devices import sent
from model_zoo.shapes import Size

Window = PositiveInt | Annotated[float, Field(gt=0, lt=1)]
"""Pixels, or a share of each of the image's sides."""


def _windows(size: Size, window: Window, stride: int | None) -> list[Tensor]:
    """For each side, a row for each place of the window: true where it covers. The last may overhang."""

    def along(side: int) -> Tensor:
        # A share becomes an even number of pixels, so that the stride is exactly half of it.
        length = min(int(window) if window >= 1 else 2 * ceil(window * side / 2), side)
        step = min(stride or max(length // 2, 1), length)
        offsets = torch.arange(side) - torch.arange(0, side - length + step, step)[:, None]
        return (offsets >= 0) & (offsets < length)

    return list(map(along, size))


def _occlusion_cost(probe: Probe, window: Window, stride: int | None, baseline: Baseline) -> Cost:
    return Cost((1 + prod(map(len, _windows(probe.size, window, stride)))) * draws_of(baseline))


@register(
    "occlusion",
    title="Occlusion",
    meaning="Hides one part of the image at a time, and records how far the answer falls.",
    tag="Occ",
    claims="signed",
    hides_pixels=True,
    one_image=True,
    cost=_occlusion_cost,
    reference="Zeiler and Fergus 2014",
)
def occlusion(
    probe: Probe,
    *,
    window: Annotated[Window, OnVolumes(0.25)] = 16,
    stride: PositiveInt | None = None,
    baseline: Baseline = "neutral",
) -> Tensor:
    """Mean drop in the logit over the windows that hide a pixel. The stride defaults to half a window."""
    windows = [sent(along, probe.model.device) for along in _windows(probe.size, window, stride)]
    grid = tuple(map(len, windows))

    def masks(rows: Tensor) -> Tensor:
        """Row 0 hides nothing."""
        hidden, number = rows > 0, rows - 1
        for along in reversed(windows):
            hidden = (
                along[number % len(along)].view(len(rows), -1, *[1] * (hidden.ndim - 1)) & hidden[:, None]
            )
            number = number // len(along)
        return hidden

    def drops(imputer: Imputer) -> Tensor:
        logits = probe.target_logits(1 + prod(grid), lambda rows: imputer(masks(rows)))
        means = (logits[0] - logits[1:]).view(grid)
        for along in windows:
            means = torch.tensordot(means, (along / along.sum(0)).to(means), ([0], [0]))
        return means[None]

    return averaged(probe, baseline, drops)


@register(
    "rise",
    title="RISE",
    meaning="Hides random parts many times, and marks those whose presence raises the answer.",
    tag="RISE",
    claims="signed",
    hides_pixels=True,
    one_image=True,
    cost=lambda _, samples, baseline, **__: Cost(samples * draws_of(baseline)),
    reference="Petsiuk et al. 2018",
)
def rise(
    probe: Probe,
    *,
    samples: Count = 4000,
    grid: Annotated[Grid, OnVolumes(4)] = 7,
    keep: Annotated[float, Field(gt=0, lt=1)] = 0.5,
    baseline: Baseline = "neutral",
) -> Tensor:
    """How much higher the logit is under the random masks that leave a pixel visible than under all."""
    size, device, (generator,) = probe.size, probe.model.device, probe.generators("rise")
    cells = [ceil(side / grid) for side in size]
    coarse = (torch.rand(samples, *[grid] * len(size), generator=generator) < keep).to(probe.images)
    shifts = torch.randint(lcm(*cells), (samples, len(size)), generator=generator) % torch.tensor(cells)
    shifts = shifts.to(device)
    # Linear enlargement is a matrix along each side, and a shift picks its rows.
    identity = torch.eye(grid)[None].to(coarse)
    matrices = [functional.interpolate(identity, (grid + 1) * cell, mode="linear")[0].T for cell in cells]

    def masks(rows: Tensor) -> Tensor:
        values = coarse[rows]
        for matrix, shift, side in zip(matrices, shifts[rows].T, size, strict=True):
            enlarge = matrix[shift[:, None] + torch.arange(side, device=device)]
            # The first side is enlarged and goes last, so that in the end each is in its place again.
            values = values.view(len(rows), grid, -1).mT @ enlarge.mT
        return values.view(-1, *size)

    return averaged(probe, baseline, partial(_weighted_masks, probe, samples, masks)) / (samples * keep)


def _weighted_masks(
    probe: Probe, samples: int, masks: Callable[[Tensor], Tensor], imputer: Imputer
) -> Tensor:
    logits = probe.target_logits(samples, lambda rows: imputer.blend(masks(rows)))
    # Uncentred, the logit's offset times the masks' own unevenness would drown the signal.
    weights = (logits - logits.mean()).view(-1, *[1] * len(probe.size))
    total = torch.zeros_like(imputer.images[:, 0])
    for rows in batches(samples, probe.batch_size, logits.device):
        total += (weights[rows] * masks(rows)).sum(0)
    return total
