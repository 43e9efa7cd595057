"""Remove and debias (ROAD), and the slow reference that it stands in for: remove and retrain (ROAR)."""

import math
from collections.abc import Mapping
from functools import partial
from statistics import fmean
from typing import Annotated, Any, Literal

import torch
from pydantic import AfterValidator, Field
from torch import Tensor

from adapters import Undefined
from adapters.baselines import Baseline, draws_of
from adapters.options import OptionError
from harness.metrics.case import Case
from harness.metrics.maps import Percent, ranks
from harness.metrics.metric import Workload, register_metric
from harness.metrics.removal import (
    HIDDEN_SHARE,
    Output,
    logit,
    original_output,
    outputs_after,
    patch_steps,
    probability,
)
from harness.metrics.score import Curve, Score
from model_zoo.shapes import (
    Size,
    size_text,
)

SCORED_PERCENT = 50
NEAR_ZERO = 0.01
"""A logit is near zero below this share of the most that hiding in random order changes it."""
Percents = Annotated[list[Percent], Field(min_length=1), AfterValidator(lambda given: sorted(set(given)))]


def _accuracy(case: Case, logits: Tensor) -> Tensor:
    return case.model.card.decisions(logits)[:, case.target]


OUTPUTS: dict[str, tuple[Output, str]] = {
    "logit": (logit, "Relative change of the target's logit"),
    "probability": (probability, "Change of the target's probability"),
    "accuracy": (_accuracy, "Change of accuracy"),
}


def _road_workload(options: dict[str, Any], _size: Size) -> Workload:
    passes = options["until"] // options["step"] * draws_of(options["baseline"])
    return Workload(forward_once=1 + passes, forward_each=passes)


def _check_step(options: dict[str, Any], size: Size) -> None:
    if math.prod(size) * options["step"] < 100:
        raise OptionError("step", f"that is less than a pixel at {size_text(size)}. Use a larger step.")


@register_metric(
    "road", title="ROAD", family="Faithfulness", better="higher", chance=0.0, uses=(),
    workload=_road_workload, summary="median", check=_check_step, screening={"until": SCORED_PERCENT},
    axes=lambda options: (HIDDEN_SHARE, OUTPUTS[options["output"]][1]), reference="Rong et al. 2022",
    quantus_values="redefined", needs_classes=lambda options: options["output"] != "logit",
    differences=["Quantus's fails on RGB, scores only its first batch, and gives no value for one image."],
    meaning="Remove and debias: how much faster the answer falls without the map's pixels than random ones.",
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
    """How much faster the logit falls when pixels are removed in the map's order than in random order.

    The gap between the two curves, summed over 0, 5, …, 50% of the pixels.
    """
    steps, percents = patch_steps(case, 1), torch.arange(0, until + 1, step)
    counts = (steps.numel() * percents[1:] // 100).tolist()
    read, _ = OUTPUTS[output]
    after = partial(outputs_after, case, baseline=baseline, output=read)
    sign = 1 if order == "most_first" else -1

    def in_random_order(counts: list[int]) -> Tensor:
        shuffled = partial(ranks, torch.zeros_like(steps), case.seed("random order"))
        return case.shared(("road", output, repr(baseline), *counts), lambda: after(shuffled(), counts))

    whole = original_output(case, read)
    random = case.curve_at(counts, in_random_order, "random") - whole
    if output == "logit" and whole.abs() <= NEAR_ZERO * random[percents[1:] <= SCORED_PERCENT].abs().max():
        raise Undefined("logit_near_zero")
    own = case.curve_at(counts, partial(after, steps if sign > 0 else steps.max() - steps)) - whole
    scale = whole.abs() if output == "logit" else 1
    own, random = (torch.cat([torch.zeros(1), change / scale]) for change in (own, random))
    curves = [
        Curve.of("map", percents.double() / 100, own),
        Curve.of("random", percents.double() / 100, random),
    ]
    return Score(sign * float((random - own)[percents <= SCORED_PERCENT].sum()), curves=curves)


def _one_baseline(options: dict[str, Any], _size: Size) -> None:
    if draws_of(options["baseline"]) > 1:
        raise OptionError("baseline", "a model retrains on one. Name a single baseline, with one draw.")


@register_metric(
    "roar", title="ROAR", family="Faithfulness", better="higher", chance=0.0, uses=(), per="split",
    check=_one_baseline, workload=lambda *_: Workload(maps=1),
    axes=(HIDDEN_SHARE, "Balanced accuracy after retraining"), reference="Hooker et al. 2019",
    across_models="value", needs_classes=True,
    meaning="Remove and retrain: how much worse a model learns without the map's pixels than random ones.",
)  # fmt: skip
def roar(
    accuracies: Mapping[str, list[float]],
    *,
    percents: Percents = [10, 30, 50, 70, 90],  # noqa: B006
    baseline: Baseline = "mean",
) -> Score:
    """How much more accuracy a retrained model loses without the map's top pixels than without random ones.

    The mean gap in balanced accuracy.
    """
    x = [percent / 100 for percent in percents]
    gaps = [random - own for random, own in zip(accuracies["random"], accuracies["map"], strict=True)]
    return Score(fmean(gaps), curves=[Curve.of(name, x, curve) for name, curve in accuracies.items()])
