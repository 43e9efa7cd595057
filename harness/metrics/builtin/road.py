"""Remove and debias: does hiding pixels in the map's order hurt more than in random order?"""

from functools import partial
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from adapters import Undefined
from adapters.baselines import Baseline, draws_of
from adapters.options import OptionError
from harness.metrics.case import Case
from harness.metrics.metric import Workload, register_metric
from harness.metrics.ranking import ranks
from harness.metrics.regions import steps_of
from harness.metrics.removal import HIDDEN_SHARE, Output, logit, outputs_after, probability, untouched
from harness.metrics.score import Curve, Score
from harness.metrics.similarity import Percent

SCORED_PERCENT = 50
NEAR_ZERO = 0.01
"""A logit is near zero below this share of the most that hiding in random order changes it."""


def _accuracy(case: Case, logits: Tensor) -> Tensor:
    return case.model.card.decisions(logits)[:, case.target]


OUTPUTS: dict[str, tuple[Output, str]] = {
    "logit": (logit, "Relative change of the target's logit"),
    "probability": (probability, "Change of the target's probability"),
    "accuracy": (_accuracy, "Change of accuracy"),
}


def _work(options: dict[str, Any], _size: int) -> Workload:
    passes = options["until"] // options["step"] * draws_of(options["baseline"])
    return Workload(forward_once=1 + passes, forward_each=passes)


def _steps_fit(options: dict[str, Any], size: int) -> None:
    if size**2 * options["step"] < 100:
        raise OptionError("step", f"that is less than a pixel at {size} px. Use a larger step.")


@register_metric(
    "road", family="Faithfulness", better="higher", title="ROAD", chance=0.0, uses=(), work=_work,
    summary="median", check=_steps_fit, screening={"until": SCORED_PERCENT},
    axes=lambda options: (HIDDEN_SHARE, OUTPUTS[options["output"]][1]), reference="Rong et al. 2022",
    quantus_values="redefined",
    differs=["Our own. Quantus's fails on RGB, scores only its first batch, and gives no value an image."],
)  # fmt: skip
def road(
    case: Case,
    *,
    order: Literal["most_first", "least_first"] = "most_first",
    output: Literal["logit", "probability", "accuracy"] = "logit",
    baseline: Baseline = "noisy_linear",
    step: Annotated[int, Field(ge=1, le=SCORED_PERCENT)] = 5,
    until: Annotated[Percent, Field(ge=SCORED_PERCENT)] = 95,
) -> Score:
    """Random order's curve less the map's, summed over 0, 5, …, 50% of the pixels hidden."""
    steps, percents = steps_of(case, 1), torch.arange(0, until + 1, step)
    counts = (steps.numel() * percents[1:] // 100).tolist()
    read, _ = OUTPUTS[output]
    after = partial(outputs_after, case, baseline=baseline, output=read)
    sign = 1 if order == "most_first" else -1

    def in_random_order(counts: list[int]) -> Tensor:
        shuffled = partial(ranks, torch.zeros_like(steps), case.seed("random order"))
        return case.shared(("road", output, repr(baseline), *counts), lambda: after(shuffled(), counts))

    whole = untouched(case, read)
    random = case.sampled(counts, in_random_order, "random") - whole
    if output == "logit" and whole.abs() <= NEAR_ZERO * random[percents[1:] <= SCORED_PERCENT].abs().max():
        raise Undefined("logit_near_zero")
    own = case.sampled(counts, partial(after, steps if sign > 0 else steps.max() - steps)) - whole
    scale = whole.abs() if output == "logit" else 1
    own, random = (torch.cat([torch.zeros(1), change / scale]) for change in (own, random))
    curves = [
        Curve.of("map", percents.double() / 100, own),
        Curve.of("random", percents.double() / 100, random),
    ]
    return Score(sign * float((random - own)[percents <= SCORED_PERCENT].sum()), curves=curves)
