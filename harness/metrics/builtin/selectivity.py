"""Does the target fade soonest when the patches go that the map ranks first?"""

import math
from functools import partial
from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from adapters.baselines import Baseline, Hider, averaged
from harness.metrics.bridge import hiding_through_quantus
from harness.metrics.case import Case
from harness.metrics.metric import register_metric
from harness.metrics.refining import FIRST_POINTS, refined
from harness.metrics.regions import patch_count, patches_fit, steps_of
from harness.metrics.removal import (
    HIDDEN_SHARE,
    PROBABILITY,
    Points,
    area_of,
    mean_height,
    outputs_after,
    passes_each,
)
from harness.metrics.score import Score, spread

SCREENED_TOLERANCE, USUAL_POINTS = 0.01, 2 * FIRST_POINTS
HIDING_DIFFERS = (
    "Black is 0, not the image's darkest value.",
    "The model's own link: a softmax over one logit is always 1.",
    "Ties go in seeded random order, since raster order favours the top rows.",
)


def _quantus_selectivity(
    case: Case, *, patch_size: int, baseline: Baseline, points: int | None, **_: Any
) -> Tensor:
    steps, link = steps_of(case, patch_size), case.model.card.probabilities
    # Quantus breaks ties in raster order, so it gets a map whose patch sums have none.
    untied = (steps.max() + 1 - steps).double() / torch.bincount(steps.flatten())[steps]

    def area(hider: Hider) -> Tensor:
        options = {"patch_size": patch_size}
        curve = hiding_through_quantus("Selectivity", case, hider, link, options=options, map_=untied)
        kept = torch.tensor(spread(len(curve), points or len(curve)))
        return mean_height(torch.tensor(curve)[kept], kept)

    return averaged(case.probe, baseline, area)


def _point_count(options: dict[str, Any], size: int) -> int:
    usual = USUAL_POINTS if options["tolerance"] else math.inf
    return int(min(patch_count(options, size), options["points"] or math.inf, usual))


def _screened(options: dict[str, Any]) -> dict[str, Any]:
    """A suite that already asks for few points, or tolerates more, keeps that."""
    if (options["points"] or math.inf) <= USUAL_POINTS:
        return options
    return options | {"tolerance": max(options["tolerance"] or 0, SCREENED_TOLERANCE)}


@register_metric(
    "selectivity", family="Faithfulness", better="lower", title="Select.", uses=(),
    quantus=_quantus_selectivity, check=patches_fit, work=passes_each(_point_count),
    screening=_screened, axes=(HIDDEN_SHARE, PROBABILITY),
    reference="Montavon et al. 2018", differs=HIDING_DIFFERS,
    across_models="gain", quantus_values="redefined",
)  # fmt: skip
def selectivity(
    case: Case,
    *,
    patch_size: PositiveInt = 8,
    baseline: Baseline = "black",
    points: Points | None = None,
    tolerance: PositiveFloat | None = None,
) -> Score:
    """Area under the target's probability after each of N patches goes, highest sum first, over N−1."""
    steps = steps_of(case, patch_size)
    patches = int(steps.max()) + 1
    counts = [1 + position for position in spread(patches, points or patches)]
    heights = partial(case.sampled, compute=partial(outputs_after, case, steps, baseline=baseline))
    known = (
        refined(counts, heights, tolerance)
        if tolerance
        else dict(zip(counts, heights(counts).tolist(), strict=True))
    )
    x, curve = torch.tensor(list(known.items()), dtype=torch.float64).T
    return area_of(curve, x / patches)
