"""Hide an image piece by piece in a map's order, and watch the model's output."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from adapters.baselines import Baseline, hiders
from adapters.options import OptionError
from harness.metrics.case import Case
from harness.metrics.score import Curve, Score
from model_zoo.seeding import derive_seed, generator_for

HIDDEN_SHARE = "Share of the image hidden"
PROBABILITY = "Probability of the target"
Points = Annotated[int, Field(ge=2, le=1_000_000)]
Output = Callable[[Tensor], Tensor]
"""From logits to one value an image."""


def patch_numbers(side: int, patch_size: int) -> Tensor:
    """Each pixel's patch in a centred grid, whose odd pixel of overhang is at the bottom and right."""
    along = (torch.arange(side) + -side % patch_size // 2) // patch_size
    return along[:, None] * (along[-1] + 1) + along


def ranks(values: Tensor, seed: int) -> Tensor:
    """0 for the largest value. Grad-CAM is zero over whole regions, so ties go in seeded random order."""
    shuffled = torch.randperm(values.numel(), generator=generator_for(derive_seed(seed, "ties")))
    shuffled = shuffled.to(values.device)
    order = shuffled[values.flatten()[shuffled].argsort(descending=True, stable=True)]
    return (
        torch.empty_like(order)
        .scatter_(0, order, torch.arange(len(order), device=order.device))
        .view_as(values)
    )


def sums(regions: Tensor, map_: Tensor) -> Tensor:
    return torch.bincount(regions.flatten(), map_.flatten())


def removal_steps(map_: Tensor, patch_size: int, seed: int) -> Tensor:
    """The step at which each pixel goes: patch by patch, the highest signed sum first."""
    patches = patch_numbers(len(map_), patch_size)
    return ranks(sums(patches, map_.cpu().double()), seed)[patches].to(map_.device)


def steps_of(case: Case, patch_size: int) -> Tensor:
    return removal_steps(case.map, patch_size, case.probe.seeds[0])


def probability(case: Case) -> Output:
    return lambda logits: case.model.card.probabilities(logits)[:, case.target]


def outputs_after(
    case: Case, steps: Tensor, counts: Sequence[int], baseline: Baseline, output: Output
) -> Tensor:
    """The output after each of these numbers of steps, averaged over the baselines. On the CPU."""
    limits = torch.tensor(counts, device=steps.device).view(-1, 1, 1)
    total = limits.new_zeros(len(counts), dtype=torch.float64)
    for weight, hider in hiders(case.probe, baseline):
        logits = case.probe.logits_of(len(counts), lambda rows, hide=hider: hide(steps < limits[rows]))  # type: ignore[misc]
        total += weight * output(logits)
    return total.cpu()


def mean_height(curve: Tensor, x: Tensor | None = None) -> Tensor:
    """The trapezoid area under a curve over the width that it spans. Without `x`, its points are even."""
    x = torch.arange(len(curve)) if x is None else x
    return torch.trapezoid(curve.double(), x.to(curve.device).double()) / (x[-1] - x[0])


def area_under(case: Case, steps: Tensor, counts: list[int], x: Tensor, baseline: Baseline) -> Score:
    compute = partial(outputs_after, case, steps, baseline=baseline, output=probability(case))
    curve = case.sampled(counts, compute)
    return Score(float(mean_height(curve, x)), curves=[Curve.of("map", x, curve)])


def patch_count(options: dict[str, Any], size: int) -> int:
    return math.ceil(size / options["patch_size"]) ** 2


def patches_fit(options: dict[str, Any], size: int) -> None:
    if options["patch_size"] >= size:
        raise OptionError("patch_size", f"a curve needs several patches. Use less than dataset.size, {size}.")
