"""The sets of pixels that go together, and the options that size them. Regions are numbered from 0."""

import math
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from adapters.options import OptionError
from harness.metrics.case import Case
from harness.metrics.ranking import ranks

STEPS = 100
Step = PositiveInt | None
"""Pixels in a step. None is a hundredth of the image, so that cost and value compare across sizes."""

STEP_DIFFERS = "A step is 1% of the pixels: one colour value a step takes 150,528 passes at 224 px."


def on_host(case: Case, abs: bool) -> Tensor:
    """The map or its magnitudes, on the CPU."""
    map_ = case.map.cpu()
    return map_.abs() if abs else map_


def sums(regions: Tensor, map_: Tensor) -> Tensor:
    return torch.bincount(regions.flatten(), map_.flatten().double())


def patch_numbers(side: int, patch_size: int) -> Tensor:
    """Each pixel's patch in a centred grid, whose odd pixel of overhang is at the bottom and right."""
    along = (torch.arange(side) + -side % patch_size // 2) // patch_size
    return along[:, None] * (along[-1] + 1) + along


def removal_steps(map_: Tensor, patch_size: int, seed: int) -> Tensor:
    """The step at which each pixel goes: patch by patch, the highest signed sum first. On the CPU."""
    patches = patch_numbers(len(map_), patch_size)
    return ranks(sums(patches, map_.cpu()), seed)[patches]


def steps_of(case: Case, patch_size: int) -> Tensor:
    return removal_steps(case.map, patch_size, case.image_seed)


def patch_count(options: dict[str, Any], size: int) -> int:
    return math.ceil(size / options["patch_size"]) ** 2


def patches_fit(options: dict[str, Any], size: int) -> None:
    if options["patch_size"] >= size:
        raise OptionError("patch_size", f"a curve needs several patches. Use less than dataset.size, {size}.")


def step_size(features_in_step: Step, pixels: int) -> int:
    return features_in_step or math.ceil(pixels / STEPS)


def by_rank(case: Case, map_: Tensor, features_in_step: Step) -> Tensor:
    """Each pixel's step, the highest values first."""
    return ranks(map_, case.image_seed) // step_size(features_in_step, map_.numel())


def step_count(options: dict[str, Any], size: int) -> int:
    return math.ceil(size**2 / step_size(options["features_in_step"], size**2))


def steps_fit(options: dict[str, Any], size: int) -> None:
    if step_count(options, size) < 3:
        raise OptionError(
            "features_in_step", f"an image has {size**2} pixels, which must make 3 steps. Use fewer."
        )
