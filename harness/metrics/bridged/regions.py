"""The sets of pixels that go together, and the options that size them."""

import math
from collections.abc import Callable
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from adapters.baselines import draws_of
from adapters.options import OptionError
from harness.metrics.case import Case
from harness.metrics.metric import Work
from harness.metrics.removal import ranks, sums

STEPS = 100
Step = PositiveInt | None
"""Pixels in a step. None is a hundredth of the image, so that cost and value compare across sizes."""

STEP_DIFFERS = "A step is 1% of the pixels: one colour value a step takes 150,528 passes at 224 px."


def signed(case: Case, abs: bool) -> Tensor:
    """The map or its magnitudes, on the CPU."""
    map_ = case.map.cpu().double()
    return map_.abs() if abs else map_


def means(regions: Tensor, map_: Tensor) -> Tensor:
    return sums(regions, map_) / torch.bincount(regions.flatten())


def step_size(features_in_step: Step, pixels: int) -> int:
    return features_in_step or math.ceil(pixels / STEPS)


def by_rank(case: Case, map_: Tensor, features_in_step: Step) -> Tensor:
    """Each pixel's step, the highest values first."""
    return ranks(map_, case.probe.seeds[0]) // step_size(features_in_step, map_.numel())


def step_count(options: dict[str, Any], size: int) -> int:
    return math.ceil(size**2 / step_size(options["features_in_step"], size**2))


def steps_fit(options: dict[str, Any], size: int) -> None:
    if step_count(options, size) < 3:
        raise OptionError(
            "features_in_step", f"an image has {size**2} pixels, which must make 3 steps. Use fewer."
        )


def passes_each(count: Callable[[dict[str, Any], int], int]) -> Callable[[dict[str, Any], int], Work]:
    """The work of hiding so many regions, where each explainer has its own."""
    return lambda options, size: Work(forward_each=count(options, size) * draws_of(options["baseline"]))
