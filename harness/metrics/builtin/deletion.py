"""Does the target fade soonest when what the map ranks first goes, and return soonest when it comes?"""

from functools import partial

import torch
from pydantic import PositiveInt
from torch import Tensor

from adapters.baselines import Baseline
from harness.metrics.case import Case
from harness.metrics.metric import register_metric
from harness.metrics.regions import patch_count, patches_fit, steps_of
from harness.metrics.removal import HIDDEN_SHARE, PROBABILITY, Points, area_under, passes_each
from harness.metrics.score import Score


def _even_counts(order: Tensor, steps: int) -> tuple[list[int], Tensor]:
    patches = int(order.max()) + 1
    counts = sorted({patches * step // steps for step in range(steps + 1)})
    return counts, torch.tensor(counts).double() / patches


_even_area = partial(
    register_metric, family="Faithfulness", uses=(), check=patches_fit,
    work=passes_each(lambda options, size: 1 + min(options["steps"], patch_count(options, size))),
    across_models="gain", reference="Petsiuk et al. 2018",
)  # fmt: skip


@_even_area("deletion", better="lower", title="Del.", axes=(HIDDEN_SHARE, PROBABILITY))
def deletion(
    case: Case, *, steps: Points = 50, patch_size: PositiveInt = 1, baseline: Baseline = "black"
) -> Score:
    """Area under the target's probability as the image goes from whole to hidden, the most relevant first."""
    order = steps_of(case, patch_size)
    return area_under(case, order, *_even_counts(order, steps), baseline)


@_even_area("insertion", better="higher", title="Ins.", axes=("Share of the image shown", PROBABILITY))
def insertion(
    case: Case, *, steps: Points = 50, patch_size: PositiveInt = 1, baseline: Baseline = "blur"
) -> Score:
    """Area under the target's probability as the image goes from hidden to whole, the most relevant first."""
    order = steps_of(case, patch_size)
    shown, x = _even_counts(order, steps)
    return area_under(case, order.max() - order, [shown[-1] - count for count in shown], x, baseline)
