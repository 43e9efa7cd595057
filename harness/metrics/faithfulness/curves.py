"""How the target's probability falls as pixels, patches or segments are hidden in the map's order."""

import math
from functools import partial
from typing import Any, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from adapters import Undefined
from adapters.baselines import Baseline
from adapters.methods.segments import superpixels
from adapters.options import OptionError
from harness.metrics.case import Case, map_on_cpu
from harness.metrics.maps import ranks
from harness.metrics.metric import register_metric
from harness.metrics.removal import (
    HIDDEN_SHARE,
    PROBABILITY,
    STEP_DIFFERS,
    PatchSize,
    Points,
    StepSize,
    area_under,
    check_patch_size,
    check_step_size,
    mean_height,
    original_output,
    outputs_after,
    patch_count,
    patch_size_for,
    patch_steps,
    pixel_steps,
    probability,
    region_sums,
    removal_steps,
    removal_workload,
    step_count,
)
from harness.metrics.score import Curve, Score
from model_zoo.shapes import (
    Size,
    is_volume,
)


def _point_count(options: dict[str, Any], size: Size) -> int:
    return 1 + min(options["steps"], patch_count(options, size))


_register_area = partial(
    register_metric, family="Faithfulness", uses=(), check=check_patch_size, needs_classes=True,
    workload=removal_workload(_point_count), across_models="gain", reference="Petsiuk et al. 2018",
)  # fmt: skip
ROUNDING = 1e-6
GAIN_PATCHES = 256

_register = partial(
    register_metric, family="Faithfulness", uses=(), across_models="gain", quantus_values="redefined",
    needs_classes=True,
)  # fmt: skip


def _even_counts(order: Tensor, steps: int) -> tuple[list[int], Tensor]:
    patches = int(order.max()) + 1
    counts = sorted({patches * step // steps for step in range(steps + 1)})
    return counts, torch.tensor(counts).double() / patches


@_register_area(
    "deletion", title="Deletion", better="lower", axes=(HIDDEN_SHARE, PROBABILITY),
    meaning="How much of the answer is left while the pixels that the map marks are hidden first.",
)  # fmt: skip
def deletion(
    case: Case, *, steps: Points = 50, patch_size: PositiveInt = 1, baseline: Baseline = "black"
) -> Score:
    """Area under the target's probability as pixels are hidden, the most relevant first."""
    order = patch_steps(case, patch_size)
    return area_under(case, order, *_even_counts(order, steps), baseline)


@_register_area(
    "insertion", title="Insertion", better="higher", axes=("Share of the image shown", PROBABILITY),
    meaning="How soon the answer returns when the pixels that the map marks are shown first.",
)  # fmt: skip
def insertion(
    case: Case, *, steps: Points = 50, patch_size: PositiveInt = 1, baseline: Baseline = "blur"
) -> Score:
    """Area under the target's probability as pixels are revealed, the most relevant first."""
    order = patch_steps(case, patch_size)
    shown, x = _even_counts(order, steps)
    return area_under(case, order.max() - order, [shown[-1] - count for count in shown], x, baseline)


def _gain_patch_size(patch_size: int | None, size: Size) -> int:
    return patch_size or patch_size_for(GAIN_PATCHES, size)


def _with_patch_size(options: dict[str, Any], size: Size) -> dict[str, Any]:
    return options | {"patch_size": _gain_patch_size(options["patch_size"], size)}


@register_metric(
    "symmetric_relevance_gain", title="Symmetric relevance gain", family="Faithfulness", better="higher",
    chance=0.0, uses=(), check=lambda options, size: check_patch_size(_with_patch_size(options, size), size),
    workload=removal_workload(lambda options, size: 2 * _point_count(_with_patch_size(options, size), size)),
    across_models="gain", axes=(HIDDEN_SHARE, PROBABILITY), reference="Blücher et al. 2024",
    needs_classes=True,
    meaning="How much more it harms the answer to hide the map's strongest parts than its weakest.",
)  # fmt: skip
def symmetric_relevance_gain(
    case: Case, *, steps: Points = 32, patch_size: PositiveInt | None = None, baseline: Baseline = "neutral"
) -> Score:
    """How much longer the target's probability holds when the least relevant patches go first, not the most.

    The area between the two curves.
    """
    order = patch_steps(case, _gain_patch_size(patch_size, case.probe.size))
    counts, x = _even_counts(order, steps)
    most_first, least_first = (outputs_after(case, o, counts, baseline) for o in (order, order.max() - order))
    curves = [Curve.of("map", x, most_first), Curve.of("least_first", x, least_first)]
    return Score(float(mean_height(least_first - most_first, x)), curves=curves)


def _probabilities(case: Case, steps: Tensor, baseline: Baseline, most: int | None = None) -> Tensor:
    """The probability after each step."""
    return outputs_after(case, steps, range(1, int(steps.max()) + 2)[:most], baseline)


def _with_curve(value: Tensor, steps: Tensor, curve: Tensor) -> Score:
    shares = torch.bincount(steps.flatten()).cumsum(0) / steps.numel()
    return Score(float(value), curves=[Curve.of("map", shares, curve)])


@_register(
    "pixel_flipping", title="Pixel flipping", better="lower", check=check_step_size,
    workload=removal_workload(step_count), axes=(HIDDEN_SHARE, PROBABILITY), reference="Bach et al. 2015",
    differences=[STEP_DIFFERS, "The area is over the number of steps less one, so that sizes compare."],
    meaning="How much of the answer is left, on average, as the map's strongest pixels are hidden.",
)  # fmt: skip
def pixel_flipping(
    case: Case, *, features_in_step: StepSize = None, abs: bool = False, baseline: Baseline = "black"
) -> Score:
    """Mean probability of the target as pixels are hidden, the most relevant first."""
    steps = pixel_steps(case, map_on_cpu(case, abs), features_in_step)
    curve = _probabilities(case, steps, baseline)
    return _with_curve(mean_height(curve), steps, curve)


@_register(
    "monotonicity", title="Monotonicity", better="higher", check=check_step_size,
    workload=removal_workload(step_count), axes=(HIDDEN_SHARE, PROBABILITY), reference="Arya et al. 2019",
    across_models="value",
    differences=[
        "Pixels come back: Quantus replaces the baseline by the baseline, so every map passes.",
        "The share of steps, not whether all pass, which a deep network never does.",
        STEP_DIFFERS,
    ],
    meaning="How steadily the answer grows as pixels are shown, from the map's weakest to its strongest.",
)  # fmt: skip
def monotonicity(
    case: Case, *, features_in_step: StepSize = None, abs: bool = True, baseline: Baseline = "black"
) -> Score:
    """How often the target's probability holds or rises as pixels are revealed, the least relevant first.

    The share of steps.
    """
    steps = pixel_steps(case, map_on_cpu(case, abs), features_in_step)
    # Bringing back the least relevant first is hiding the most relevant first, read backwards.
    curve = _probabilities(case, steps, baseline)
    return _with_curve((curve.flip(0).diff() >= -ROUNDING).double().mean(), steps, curve)


def _region_count(options: dict[str, Any], size: Size) -> int:
    return min(options["regions_evaluation"], patch_count(options, size))


@_register(
    "region_perturbation", title="Region perturbation", better="higher", check=check_patch_size,
    workload=removal_workload(_region_count), axes=(HIDDEN_SHARE, "Drop in probability"),
    reference="Samek et al. 2016",
    differences=[
        "Higher is better: Quantus declares lower, but a faithful map gives the larger drop.",
        "`order: least_first` gives the negated drop, so that higher stays better. For random order, see "
        "the `random` control.",
    ],
    meaning="How far the answer falls when the map's strongest patches are hidden.",
)  # fmt: skip
def region_perturbation(
    case: Case,
    *,
    patch_size: PatchSize = 8,
    regions_evaluation: PositiveInt = 100,
    order: Literal["most_first", "least_first"] = "most_first",
    abs: bool = False,
    baseline: Baseline = "black",
) -> Score:
    """Mean drop in the target's probability as the first patches are hidden, the most relevant first."""
    sign = 1 if order == "most_first" else -1
    steps = removal_steps(sign * map_on_cpu(case, abs), patch_size, case.image_seed)
    drops = original_output(case, probability) - _probabilities(case, steps, baseline, regions_evaluation)
    return _with_curve(sign * drops.mean(), steps, drops)


def _check_segmentation(options: dict[str, Any], size: Size) -> None:
    if options["segmentation_method"] == "felzenszwalb" and is_volume(size):
        raise OptionError("segmentation_method", "felzenszwalb divides only 2D images. Use slic.")


def _segment_count(options: dict[str, Any], size: Size) -> int:
    """An estimate, since the number depends on the image."""
    return 100 if options["segmentation_method"] == "slic" else math.ceil(math.prod(size) / 75)


@_register(
    "irof", title="IROF", better="higher", check=_check_segmentation, summary="median",
    workload=removal_workload(_segment_count), axes=(HIDDEN_SHARE, "Probability over the image's own"),
    reference="Rieger and Hansen 2020",
    differences=[
        "It runs on RGB and current NumPy, where Quantus's class crashes.",
        "The area is over the number of segments less one, since images differ in that number.",
        "The median summarises it: one image whose target is unlikely would decide Quantus's mean.",
    ],
    meaning="Iterative removal of features: how much of the answer goes with the map's strongest segments.",
)  # fmt: skip
def irof(
    case: Case,
    *,
    segmentation_method: Literal["slic", "felzenszwalb"] = "slic",
    abs: bool = False,
    baseline: Baseline = "mean",
) -> Score:
    """Mean share of the target's probability that is lost as segments are hidden, the most relevant first."""
    map_ = map_on_cpu(case, abs)
    segments = case.shared(
        ("segments", segmentation_method), lambda: superpixels(case.image, segmentation_method)
    )
    if not segments.any():
        raise Undefined("one_segment")
    steps = ranks(region_sums(segments, map_) / segments.flatten().bincount(), case.image_seed)[segments]
    curve = _probabilities(case, steps, baseline) / original_output(case, probability)
    return _with_curve(1 - mean_height(curve), steps, curve)
