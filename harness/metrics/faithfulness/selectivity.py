"""Selectivity, and the sampling that finds the area under its curve from few points."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pydantic import PositiveFloat
from torch import Tensor

from adapters.baselines import Baseline, Imputer, averaged
from harness.metrics.case import Case
from harness.metrics.metric import register_metric
from harness.metrics.removal import (
    HIDDEN_SHARE,
    PROBABILITY,
    PatchSize,
    Points,
    area_of,
    check_patch_size,
    mean_height,
    outputs_after,
    patch_count,
    patch_steps,
    removal_workload,
)
from harness.metrics.score import Score, spread_positions
from harness.quantus.loops import hiding_through_quantus
from model_zoo.shapes import (
    Size,
)

FIRST_POINTS, POINTS_A_ROUND = 49, 16
ERRORS_IN_TOLERANCE = 3
NEAR = 4
"""Points on each side of a gap that tell how jagged the curve is there."""
SCREENED_TOLERANCE, USUAL_POINTS = 0.01, 2 * FIRST_POINTS
HIDING_DIFFERS = (
    "Black is 0, not the image's darkest value.",
    "The model's own link: a softmax over one logit is always 1.",
    "Ties go in seeded random order, since raster order favours the top rows.",
)


def refined(places: list[int], heights: Callable[[list[int]], Tensor], tolerance: float) -> dict[int, float]:
    """The heights at enough places to give their mean within about `tolerance`: most where it is jagged."""
    x, known = np.array(places), dict[int, float]()
    wanted = np.array(spread_positions(len(x), FIRST_POINTS))
    while len(wanted):
        known.update(zip(wanted.tolist(), heights(x[wanted].tolist()).tolist(), strict=True))
        at = np.array(sorted(known))
        if len(at) == len(x):
            break
        variances = _variances(x[at], np.array([known[i] for i in at])) * (1 - 1 / np.diff(at))
        if ERRORS_IN_TOLERANCE * np.sqrt(variances.sum()) <= tolerance:
            break
        worst = np.sort(np.argsort(-variances, kind="stable")[:POINTS_A_ROUND])
        wanted = ((at[worst] + at[worst + 1]) // 2)[variances[worst] > 0]
    return {places[i]: known[i] for i in sorted(known)}


def _variances(x: NDArray, y: NDArray) -> NDArray:
    """What each gap adds to the mean's variance, from how far points lie off their neighbours' line."""
    share = (x[1:-1] - x[:-2]) / (x[2:] - x[:-2])
    off = y[1:-1] - (1 - share) * y[:-2] - share * y[2:]
    noise = np.pad(off**2 / (1 + share**2 + (1 - share) ** 2), NEAR, mode="edge")
    # With its own two ends alone, a gap that looks smooth by luck would never be split.
    return (np.diff(x) / (x[-1] - x[0])) ** 2 * sliding_window_view(noise, 2 * NEAR).mean(1)


def _quantus_selectivity(
    case: Case, *, patch_size: int, baseline: Baseline, points: int | None, **_: Any
) -> Tensor:
    steps, link = patch_steps(case, patch_size), case.model.card.probabilities
    # Quantus breaks ties in raster order, so it gets a map whose patch sums have none.
    untied = (steps.max() + 1 - steps).double() / torch.bincount(steps.flatten())[steps]

    def area(imputer: Imputer) -> Tensor:
        options = {"patch_size": patch_size}
        curve = hiding_through_quantus("Selectivity", case, imputer, link, options=options, map_=untied)
        kept = torch.tensor(spread_positions(len(curve), points or len(curve)))
        return mean_height(torch.tensor(curve)[kept], kept)

    return averaged(case.probe, baseline, area)


def _point_count(options: dict[str, Any], size: Size) -> int:
    usual = USUAL_POINTS if options["tolerance"] else math.inf
    return int(min(patch_count(options, size), options["points"] or math.inf, usual))


def _screened(options: dict[str, Any]) -> dict[str, Any]:
    """A suite that already asks for few points, or tolerates more, keeps that."""
    if (options["points"] or math.inf) <= USUAL_POINTS:
        return options
    return options | {"tolerance": max(options["tolerance"] or 0, SCREENED_TOLERANCE)}


@register_metric(
    "selectivity", title="Selectivity", family="Faithfulness", better="lower", uses=(),
    quantus_loop=_quantus_selectivity, check=check_patch_size, workload=removal_workload(_point_count),
    screening=_screened, axes=(HIDDEN_SHARE, PROBABILITY), reference="Montavon et al. 2018",
    across_models="gain", quantus_values="redefined", differences=HIDING_DIFFERS, needs_classes=True,
    meaning="How much of the answer is left while the patches that the map marks are hidden first.",
)  # fmt: skip
def selectivity(
    case: Case,
    *,
    patch_size: PatchSize = 8,
    baseline: Baseline = "black",
    points: Points | None = None,
    tolerance: PositiveFloat | None = None,
) -> Score:
    """Area under the target's probability as patches are hidden, the most relevant first.

    For N patches it is divided by N − 1.
    """
    steps = patch_steps(case, patch_size)
    patches = int(steps.max()) + 1
    counts = [1 + position for position in spread_positions(patches, points or patches)]
    heights = partial(case.curve_at, compute=partial(outputs_after, case, steps, baseline=baseline))
    known = (
        refined(counts, heights, tolerance)
        if tolerance
        else dict(zip(counts, heights(counts).tolist(), strict=True))
    )
    x, curve = torch.tensor(list(known.items()), dtype=torch.float64).T
    return area_of(curve, x / patches)
