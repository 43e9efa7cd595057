"""Does the target fade soonest when the patches go that the map ranks first?"""

import math
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from adapters.baselines import Baseline, Hider, averaged, draws_of
from adapters.options import OptionError
from harness.metrics.bridge import hiding_through_quantus
from harness.metrics.case import Case
from harness.metrics.metric import Work, register_metric
from model_zoo.seeding import generator_for


def patch_numbers(side: int, patch_size: int) -> Tensor:
    """Each pixel's patch in a centred grid, whose odd pixel of overhang is at the bottom and right."""
    along = (torch.arange(side) + -side % patch_size // 2) // patch_size
    return along[:, None] * (along[-1] + 1) + along


def removal_steps(case: Case, patch_size: int) -> Tensor:
    """The step at which each pixel goes: patch by patch, the highest signed sum first."""
    map_ = case.map.cpu().double()
    patches = patch_numbers(len(map_), patch_size)
    sums = torch.bincount(patches.flatten(), map_.flatten())
    # Grad-CAM is zero over whole regions; raster order would favour the top rows.
    shuffled = torch.randperm(len(sums), generator=generator_for(case.seed("ties")))
    order = shuffled[sums[shuffled].argsort(descending=True, stable=True)]
    return order.argsort()[patches].to(case.model.device)


def mean_height(curve: Tensor) -> Tensor:
    """The trapezoid area under a curve whose points span 0 to 1."""
    return torch.trapezoid(curve.double()) / (len(curve) - 1)


def _quantus_selectivity(case: Case, *, patch_size: int, baseline: Baseline) -> Tensor:
    steps, link = removal_steps(case, patch_size), case.model.card.probabilities
    # Quantus breaks ties in raster order, so it gets a map whose patch sums have none.
    untied = (steps.max() + 1 - steps).double() / torch.bincount(steps.flatten())[steps]

    def area(hider: Hider) -> Tensor:
        options = {"patch_size": patch_size}
        curve = hiding_through_quantus("Selectivity", case, hider, link, options=options, map_=untied)
        return mean_height(torch.tensor(curve))

    return averaged(case.probe, baseline, area)


def _selectivity_work(options: dict[str, Any], size: int) -> Work:
    return Work(forward_each=math.ceil(size / options["patch_size"]) ** 2 * draws_of(options["baseline"]))


def _patches_fit(options: dict[str, Any], size: int) -> None:
    if options["patch_size"] >= size:
        raise OptionError("patch_size", f"a curve needs several patches. Use less than dataset.size, {size}.")


@register_metric(
    "selectivity", family="Faithfulness", better="lower", title="Select.", uses=(),
    quantus=_quantus_selectivity, check=_patches_fit,
    work=_selectivity_work,
)  # fmt: skip
def selectivity(case: Case, *, patch_size: PositiveInt = 8, baseline: Baseline = "black") -> Tensor:
    """Mean probability of the target as patches are hidden, the most relevant first."""
    steps = removal_steps(case, patch_size)

    def area(hider: Hider) -> Tensor:
        logits = case.probe.logits_of(int(steps.max()) + 1, lambda step: hider(steps <= step.view(-1, 1, 1)))
        return mean_height(case.model.card.probabilities(logits)[:, case.target])

    return averaged(case.probe, baseline, area)
