"""Explainers that cover the image with a sliding window or with random soft masks."""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional

from adapters.baselines import Baseline, Imputer, averaged, draws_of
from adapters.cost import Cost, Count, Grid
from adapters.explainer import register
from adapters.passes import batches
from adapters.probe import Probe

Window = PositiveInt | Annotated[float, Field(gt=0, lt=1)]
"""Pixels, or a share of the image's side."""


def _window_and_stride(probe: Probe, size: Window, stride: int | None) -> tuple[int, int]:
    side = probe.images.shape[-1]
    # A share becomes an even number of pixels, so that the stride is exactly half of it.
    window = min(int(size) if size >= 1 else 2 * ceil(size * side / 2), side)
    return window, min(stride or max(window // 2, 1), window)


def _occlusion_cost(probe: Probe, window: Window, stride: int | None, baseline: Baseline) -> Cost:
    window, stride = _window_and_stride(probe, window, stride)
    return Cost((1 + (ceil((probe.images.shape[-1] - window) / stride) + 1) ** 2) * draws_of(baseline))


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
    window: Window = 16,
    stride: PositiveInt | None = None,
    baseline: Baseline = "neutral",
) -> Tensor:
    """Mean drop in the logit over the windows that hide a pixel. The stride defaults to half a window."""
    from captum.attr import Occlusion

    window, stride = _window_and_stride(probe, window, stride)

    def drops(imputer: Imputer) -> Tensor:
        method = Occlusion(lambda kept: probe.target_logits(len(kept), lambda rows: imputer(kept[rows] == 0)))
        whole = torch.ones_like(imputer.images[:, 0])
        return method.attribute(whole, (window, window), stride, perturbations_per_eval=probe.batch_size)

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
    grid: Grid = 7,
    keep: Annotated[float, Field(gt=0, lt=1)] = 0.5,
    baseline: Baseline = "neutral",
) -> Tensor:
    """How much higher the logit is under the random masks that leave a pixel visible than under all."""
    side, device, (generator,) = probe.images.shape[-1], probe.model.device, probe.generators("rise")
    cell = ceil(side / grid)
    coarse = (torch.rand(samples, grid, grid, generator=generator) < keep).to(probe.images)
    shifts = torch.randint(cell, (samples, 2, 1), generator=generator).to(device) + torch.arange(
        side, device=device
    )
    # Bilinear enlargement is a matrix on either side, and a shift picks its rows.
    enlarge = functional.interpolate(torch.eye(grid)[None].to(coarse), (grid + 1) * cell, mode="linear")[0].T

    def masks(rows: Tensor) -> Tensor:
        down, across = enlarge[shifts[rows]].unbind(1)
        return down @ coarse[rows] @ across.mT

    return averaged(probe, baseline, partial(_weighted_masks, probe, samples, masks)) / (samples * keep)


def _weighted_masks(
    probe: Probe, samples: int, masks: Callable[[Tensor], Tensor], imputer: Imputer
) -> Tensor:
    logits = probe.target_logits(samples, lambda rows: imputer.blend(masks(rows)))
    # Uncentred, the logit's offset times the masks' own unevenness would drown the signal.
    weights = (logits - logits.mean()).view(-1, 1, 1)
    total = torch.zeros_like(imputer.images[:, 0])
    for rows in batches(samples, probe.batch_size, logits.device):
        total += (weights[rows] * masks(rows)).sum(0)
    return total
