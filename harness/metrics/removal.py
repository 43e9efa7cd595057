"""Divide an image into regions, numbered from 0, hide them, and watch the model's output."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from adapters.baselines import Baseline, Imputer, draws_of, imputers
from adapters.options import OnVolumes, OptionError
from harness.metrics.case import Case
from harness.metrics.maps import ranks
from harness.metrics.metric import Workload
from harness.metrics.score import Curve, Score
from model_zoo.devices import in_double
from model_zoo.shapes import (
    Size,
    grid_numbers,
    mean_side,
)

STEPS = 100
StepSize = PositiveInt | None
"""Pixels in a step. None is a hundredth of the image, so that cost and value compare across sizes."""

STEP_DIFFERS = "A step is 1% of the pixels: one colour value a step takes 150,528 passes at 224 px."
HIDDEN_SHARE = "Share of the image hidden"
PROBABILITY = "Probability of the target"
PATCHES_OF_VOLUME = 512
PatchSize = Annotated[PositiveInt, OnVolumes(lambda size: patch_size_for(PATCHES_OF_VOLUME, size))]
Points = Annotated[int, Field(ge=2, le=1_000_000)]
Output = Callable[[Case, Tensor], Tensor]
"""Reads one value for each image from the logits."""
WeightedDraws = list[tuple[float, Tensor]]
"""Values for each draw of a baseline, with weights that sum to 1."""


def region_sums(regions: Tensor, map_: Tensor) -> Tensor:
    return torch.bincount(regions.flatten(), in_double(map_.flatten()))


def patch_numbers(size: Sequence[int], patch_size: int) -> Tensor:
    """Each pixel's patch in a centred grid, whose odd pixel of overhang is at the end of a side."""
    return grid_numbers([(torch.arange(side) + -side % patch_size // 2) // patch_size for side in size])


def patch_size_for(count: int, size: Sequence[int]) -> int:
    """The side of square or cubic patches, of which an image has about so many."""
    return math.ceil(round(mean_side(size) / count ** (1 / len(size)), 6))


def removal_steps(map_: Tensor, patch_size: int, seed: int) -> Tensor:
    """The step at which each pixel goes: patch by patch, the highest signed sum first. On the CPU."""
    patches = patch_numbers(map_.shape, patch_size)
    return ranks(region_sums(patches, map_.cpu()), seed)[patches]


def patch_steps(case: Case, patch_size: int) -> Tensor:
    return removal_steps(case.map, patch_size, case.image_seed)


def patch_count(options: dict[str, Any], size: Size) -> int:
    return math.prod(math.ceil(side / options["patch_size"]) for side in size)


def check_patch_size(options: dict[str, Any], size: Size) -> None:
    if options["patch_size"] >= max(size):
        raise OptionError(
            "patch_size", f"a curve needs several patches. Use less than dataset.size, {max(size)}."
        )


def step_size(features_in_step: StepSize, pixels: int) -> int:
    return features_in_step or math.ceil(pixels / STEPS)


def pixel_steps(case: Case, map_: Tensor, features_in_step: StepSize) -> Tensor:
    """The step at which each pixel is hidden, the highest values first."""
    return ranks(map_, case.image_seed) // step_size(features_in_step, map_.numel())


def step_count(options: dict[str, Any], size: Size) -> int:
    return math.ceil(math.prod(size) / step_size(options["features_in_step"], math.prod(size)))


def check_step_size(options: dict[str, Any], size: Size) -> None:
    if step_count(options, size) < 3:
        raise OptionError(
            "features_in_step", f"an image has {math.prod(size)} pixels, which must make 3 steps. Use fewer."
        )


def logit(case: Case, logits: Tensor) -> Tensor:
    return logits[:, case.target]


def probability(case: Case, logits: Tensor) -> Tensor:
    return case.model.card.probabilities(logits)[:, case.target]


def _outputs(case: Case, count: int, images: Callable[[Tensor], Tensor], output: Output) -> Tensor:
    # In double precision, a confident model's probability still moves.
    return output(case, case.probe.logits_of(count, images).cpu().double()).double()


def original_logits(case: Case) -> Tensor:
    """(1, classes), from the same form of the network as the logits of changed images. On the CPU."""
    return case.shared("logits", lambda: case.probe.logits_of(1, lambda _: case.probe.images).cpu())


def original_output(case: Case, output: Output) -> Tensor:
    return output(case, original_logits(case).double()).double()


def outputs_without(
    case: Case, count: int, masks: Callable[[Tensor], Tensor], baseline: Baseline, output: Output
) -> WeightedDraws:
    """The output without the pixels of `count` masks, which `masks` makes from their numbers. On the CPU."""

    def of(imputer: Imputer) -> Tensor:
        return _outputs(case, count, lambda rows: imputer(masks(rows)), output)

    return [(weight, of(imputer)) for weight, imputer in imputers(case.probe, baseline)]


def outputs_without_each(case: Case, regions: Tensor, baseline: Baseline, output: Output) -> WeightedDraws:
    """The output when one region goes and the others stay."""
    count, regions = int(regions.max()) + 1, regions.to(case.model.device)
    return outputs_without(
        case, count, lambda rows: regions == rows.view(-1, *[1] * regions.ndim), baseline, output
    )


def outputs_after(
    case: Case, steps: Tensor, counts: Sequence[int], baseline: Baseline, output: Output = probability
) -> Tensor:
    """The output after each of these numbers of steps, averaged over the baselines."""
    steps = steps.to(case.model.device)
    limits = torch.tensor(counts, device=case.model.device).view(-1, *[1] * steps.ndim)
    return mean_over_draws(
        outputs_without(case, len(counts), lambda rows: steps < limits[rows], baseline, output)
    )


def mean_over_draws(draws: WeightedDraws, measure: Callable[[Tensor], Tensor] = Tensor.clone) -> Tensor:
    return torch.stack([weight * measure(values) for weight, values in draws]).sum(0)


def mean_height(curve: Tensor, x: Tensor | None = None) -> Tensor:
    """The trapezoid area under a curve over the width that it spans. Without `x`, its points are even."""
    x = torch.arange(len(curve)) if x is None else x
    return torch.trapezoid(curve.double(), x.double()) / (x[-1] - x[0])


def area_under(case: Case, steps: Tensor, counts: list[int], x: Tensor, baseline: Baseline) -> Score:
    return area_of(case.curve_at(counts, partial(outputs_after, case, steps, baseline=baseline)), x)


def area_of(curve: Tensor, x: Tensor) -> Score:
    return Score(float(mean_height(curve, x)), curves=[Curve.of("map", x, curve)])


def removal_workload(
    count: Callable[[dict[str, Any], Size], int],
) -> Callable[[dict[str, Any], Size], Workload]:
    """The workload of hiding `count` sets of pixels, which differ for each explainer."""
    return lambda options, size: Workload(forward_each=count(options, size) * draws_of(options["baseline"]))
