"""Does the target fade soonest when what the map ranks first goes, and return soonest when it comes?"""

import math
from functools import partial
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from adapters.baselines import Baseline, Hider, averaged, draws_of
from adapters.options import OptionError
from harness.metrics.bridge import hiding_through_quantus
from harness.metrics.case import Case
from harness.metrics.metric import Work, register_metric
from harness.metrics.removal import HIDDEN_SHARE, mean_height, outputs_after, probability, steps_of
from harness.metrics.score import Curve, Score, spread

Points = Annotated[int, Field(ge=2, le=1_000_000)]
SCREENED_POINTS = 65
PROBABILITY = "Probability of the target"
HIDING_DIFFERS = (
    "Black is 0, not the image's darkest value.",
    "The model's own link: a softmax over one logit is always 1.",
    "Ties go in seeded random order, since raster order favours the top rows.",
)


def _area(case: Case, steps: Tensor, counts: list[int], x: Tensor, baseline: Baseline) -> Score:
    compute = partial(outputs_after, case, steps, baseline=baseline, output=probability(case))
    curve = case.sampled(counts, compute)
    return Score(float(mean_height(curve, x)), curves=[Curve.of("map", x, curve)])


def _quantus_selectivity(case: Case, *, patch_size: int, baseline: Baseline, points: int | None) -> Tensor:
    steps, link = steps_of(case, patch_size), case.model.card.probabilities
    # Quantus breaks ties in raster order, so it gets a map whose patch sums have none.
    untied = (steps.max() + 1 - steps).double() / torch.bincount(steps.flatten())[steps]

    def area(hider: Hider) -> Tensor:
        options = {"patch_size": patch_size}
        curve = hiding_through_quantus("Selectivity", case, hider, link, options=options, map_=untied)
        kept = torch.tensor(spread(len(curve), points or len(curve)))
        return mean_height(torch.tensor(curve)[kept], kept)

    return averaged(case.probe, baseline, area)


def _patches(options: dict[str, Any], size: int) -> int:
    return math.ceil(size / options["patch_size"]) ** 2


def _selectivity_work(options: dict[str, Any], size: int) -> Work:
    points = min(_patches(options, size), options["points"] or math.inf)
    return Work(forward_each=int(points) * draws_of(options["baseline"]))


def _patches_fit(options: dict[str, Any], size: int) -> None:
    if options["patch_size"] >= size:
        raise OptionError("patch_size", f"a curve needs several patches. Use less than dataset.size, {size}.")


@register_metric(
    "selectivity", family="Faithfulness", better="lower", title="Select.", uses=(),
    quantus=_quantus_selectivity, check=_patches_fit, work=_selectivity_work,
    screening={"points": SCREENED_POINTS}, axes=(HIDDEN_SHARE, PROBABILITY),
    reference="Montavon et al. 2018", differs=HIDING_DIFFERS,
)  # fmt: skip
def selectivity(
    case: Case, *, patch_size: PositiveInt = 8, baseline: Baseline = "black", points: Points | None = None
) -> Score:
    """Area under the target's probability after each of N patches goes, highest sum first, over N−1."""
    steps = steps_of(case, patch_size)
    patches = int(steps.max()) + 1
    counts = [1 + position for position in spread(patches, points or patches)]
    return _area(case, steps, counts, torch.tensor(counts).double() / patches, baseline)


def _even_counts(order: Tensor, steps: int) -> tuple[list[int], Tensor]:
    patches = int(order.max()) + 1
    counts = sorted({patches * step // steps for step in range(steps + 1)})
    return counts, torch.tensor(counts).double() / patches


def _even_work(options: dict[str, Any], size: int) -> Work:
    return Work(
        forward_each=(1 + min(options["steps"], _patches(options, size))) * draws_of(options["baseline"])
    )


_even_area = partial(
    register_metric, family="Faithfulness", uses=(), check=_patches_fit, work=_even_work,
    reference="Petsiuk et al. 2018",
)  # fmt: skip


@_even_area("deletion", better="lower", title="Del.", axes=(HIDDEN_SHARE, PROBABILITY))
def deletion(
    case: Case, *, steps: Points = 50, patch_size: PositiveInt = 1, baseline: Baseline = "black"
) -> Score:
    """Area under the target's probability as the image goes from whole to hidden, the most relevant first."""
    order = steps_of(case, patch_size)
    return _area(case, order, *_even_counts(order, steps), baseline)


@_even_area("insertion", better="higher", title="Ins.", axes=("Share of the image shown", PROBABILITY))
def insertion(
    case: Case, *, steps: Points = 50, patch_size: PositiveInt = 1, baseline: Baseline = "blur"
) -> Score:
    """Area under the target's probability as the image goes from hidden to whole, the most relevant first."""
    order = steps_of(case, patch_size)
    shown, x = _even_counts(order, steps)
    return _area(case, order.max() - order, [shown[-1] - count for count in shown], x, baseline)
