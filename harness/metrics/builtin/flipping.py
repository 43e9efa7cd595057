"""How does the target's probability fall as pixels, patches or segments go in the map's order?"""

import math
from typing import Any, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from adapters import Undefined
from adapters.baselines import Baseline
from harness.metrics.case import Case
from harness.metrics.metric import register_metric
from harness.metrics.ranking import ranks
from harness.metrics.regions import (
    STEP_DIFFERS,
    Step,
    by_rank,
    on_host,
    patch_count,
    patches_fit,
    removal_steps,
    step_count,
    steps_fit,
    sums,
)
from harness.metrics.removal import (
    HIDDEN_SHARE,
    PROBABILITY,
    mean_height,
    outputs_after,
    passes_each,
    probability,
    untouched,
)
from harness.metrics.score import Curve, Score

ROUNDING = 1e-6


def _curve(case: Case, steps: Tensor, baseline: Baseline, most: int | None = None) -> Tensor:
    """The probability after each step."""
    return outputs_after(case, steps, range(1, int(steps.max()) + 2)[:most], baseline)


def _score(value: Tensor, steps: Tensor, curve: Tensor) -> Score:
    shares = torch.bincount(steps.flatten()).cumsum(0) / steps.numel()
    return Score(float(value), curves=[Curve.of("map", shares, curve)])


@register_metric(
    "pixel_flipping", family="Faithfulness", better="lower", title="Flipping", uses=(), check=steps_fit,
    work=passes_each(step_count), axes=(HIDDEN_SHARE, PROBABILITY), reference="Bach et al. 2015",
    across_models="gain", quantus_values="redefined",
    differs=[STEP_DIFFERS, "The area is over the number of steps less one, so that sizes compare."],
)  # fmt: skip
def pixel_flipping(
    case: Case, *, features_in_step: Step = None, abs: bool = False, baseline: Baseline = "black"
) -> Score:
    """Mean probability of the target as pixels are hidden, the most relevant first."""
    steps = by_rank(case, on_host(case, abs), features_in_step)
    curve = _curve(case, steps, baseline)
    return _score(mean_height(curve), steps, curve)


@register_metric(
    "monotonicity", family="Faithfulness", better="higher", title="Monot.", uses=(), check=steps_fit,
    work=passes_each(step_count), axes=(HIDDEN_SHARE, PROBABILITY), reference="Arya et al. 2019",
    across_models="value", quantus_values="redefined",
    differs=[
        "Pixels come back: Quantus replaces the baseline by the baseline, so every map passes.",
        "The share of steps, not whether all pass, which a deep network never does.",
        STEP_DIFFERS,
    ],
)  # fmt: skip
def monotonicity(
    case: Case, *, features_in_step: Step = None, abs: bool = True, baseline: Baseline = "black"
) -> Score:
    """Share of steps at which the probability does not fall as pixels come back, the least relevant first."""
    steps = by_rank(case, on_host(case, abs), features_in_step)
    # Bringing back the least relevant first is hiding the most relevant first, read backwards.
    curve = _curve(case, steps, baseline)
    return _score((curve.flip(0).diff() >= -ROUNDING).double().mean(), steps, curve)


def _patch_count(options: dict[str, Any], size: int) -> int:
    return min(options["regions_evaluation"], patch_count(options, size))


@register_metric(
    "region_perturbation", family="Faithfulness", better="higher", title="AOPC", uses=(), check=patches_fit,
    work=passes_each(_patch_count), axes=(HIDDEN_SHARE, "Drop in probability"), reference="Samek et al. 2016",
    across_models="gain", quantus_values="redefined",
    differs=[
        "Higher is better: Quantus declares lower, but a faithful map gives the larger drop.",
        "`order: lerf` gives the negated drop, so that higher stays better. For random order, see the "
        "`random` control.",
    ],
)  # fmt: skip
def region_perturbation(
    case: Case,
    *,
    patch_size: PositiveInt = 8,
    regions_evaluation: PositiveInt = 100,
    order: Literal["morf", "lerf"] = "morf",
    abs: bool = False,
    baseline: Baseline = "black",
) -> Score:
    """Mean drop in the target's probability as the first patches are hidden, the most relevant first."""
    sign = 1 if order == "morf" else -1
    steps = removal_steps(sign * on_host(case, abs), patch_size, case.image_seed)
    drops = untouched(case, probability) - _curve(case, steps, baseline, regions_evaluation)
    return _score(sign * drops.mean(), steps, drops)


def _segments(case: Case, method: str) -> Tensor:
    from quantus.helpers.utils import get_superpixel_segments

    labels = get_superpixel_segments(case.image.permute(1, 2, 0).cpu().double().numpy(), method)
    return torch.tensor(labels).unique(return_inverse=True)[1]


def _segment_count(options: dict[str, Any], size: int) -> int:
    """About: the image decides."""
    return 100 if options["segmentation_method"] == "slic" else math.ceil(size**2 / 75)


@register_metric(
    "irof", family="Faithfulness", better="higher", title="IROF", uses=(), work=passes_each(_segment_count),
    summary="median", axes=(HIDDEN_SHARE, "Probability over the image's own"),
    reference="Rieger and Hansen 2020",
    across_models="gain", quantus_values="redefined",
    differs=[
        "It runs on RGB and current NumPy, where Quantus's class crashes.",
        "The area is over the number of segments less one, since images differ in that number.",
        "The median summarises it: one image whose target is unlikely would decide Quantus's mean.",
    ],
)  # fmt: skip
def irof(
    case: Case,
    *,
    segmentation_method: Literal["slic", "felzenszwalb"] = "slic",
    abs: bool = False,
    baseline: Baseline = "mean",
) -> Score:
    """Mean share of the target's probability that is lost as segments are hidden, the highest mean first."""
    map_ = on_host(case, abs)
    segments = case.shared(("segments", segmentation_method), lambda: _segments(case, segmentation_method))
    if not segments.any():
        raise Undefined("one_segment")
    steps = ranks(sums(segments, map_) / segments.flatten().bincount(), case.image_seed)[segments]
    curve = _curve(case, steps, baseline) / untouched(case, probability)
    return _score(1 - mean_height(curve), steps, curve)
