"""Faithfulness: does each set of pixels matter as much as the map says?"""

import math
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveInt
from torch import Tensor

from adapters import Undefined
from adapters.baselines import BASELINES, Baseline, Draws, draws_of
from adapters.options import OptionError, defaults
from harness.metrics.bridged.regions import (
    STEP_DIFFERS,
    Step,
    by_rank,
    passes_each,
    signed,
    step_count,
    steps_fit,
)
from harness.metrics.bridged.replay import hiding_regions
from harness.metrics.case import Case
from harness.metrics.metric import Work, register_metric
from harness.metrics.removal import patch_numbers, sums
from harness.metrics.score import Curve, Score
from harness.metrics.similarity import spearman

Array = NDArray[np.float64]
PATCHES_ALONG = 16
SIZES_IN_IMAGE = 10


def _varying(values: Any, reason: str) -> Any:
    if values.min() == values.max():
        raise Undefined(reason)
    return values


def _pearson(a: Array, b: Array, **_: Any) -> Array:
    """Of Quantus's attributions and effects, each with one row."""
    return np.corrcoef(_varying(a, "constant_attribution"), _varying(b, "constant_output"))[0, 1:]


def _groups(case: Case, features_in_step: Step, abs: bool) -> tuple[Tensor, Tensor]:
    """Pixels of like rank, and each group's attribution."""
    # A constant map's last, smaller group would make a correlation of its own.
    map_ = _varying(signed(case, abs), "constant_attribution")
    groups = by_rank(case, map_, features_in_step)
    return groups, sums(groups, map_)


def _drawing(baseline: Baseline, draws: int) -> Baseline:
    """With so many draws of each random way to hide pixels, unless it names its own."""
    items = baseline if isinstance(baseline, list | tuple) else [baseline]
    ways = [item if isinstance(item, dict) else {"name": item} for item in items]
    if not any(is_random := ["draws" in defaults(BASELINES[way["name"]]) for way in ways]):
        return baseline
    return [{"draws": draws, **way} if random else way for way, random in zip(ways, is_random, strict=True)]


@register_metric(
    "faithfulness_estimate", family="Faithfulness", better="higher", title="Estimate", chance=0.0, uses=(),
    check=steps_fit, work=passes_each(step_count), reference="Alvarez-Melis and Jaakkola 2018",
    differs=[STEP_DIFFERS],
)  # fmt: skip
def faithfulness_estimate(
    case: Case, *, features_in_step: Step = None, abs: bool = False, baseline: Baseline = "black"
) -> Any:
    """Pearson r, over groups of pixels of like rank, of their attribution and the drop in the logit."""
    groups = _groups(case, features_in_step, abs)
    return hiding_regions("FaithfulnessEstimate", case, *groups, baseline, "logit", similarity_func=_pearson)


def _sampled_steps(options: dict[str, Any], size: int) -> Work:
    draws = draws_of(_drawing(options["baseline"], options["nr_samples"]))
    return Work(forward_each=step_count(options, size) * draws)


@register_metric(
    "monotonicity_correlation", family="Faithfulness", better="higher", title="Monot. Corr.", chance=0.0,
    uses=(), check=steps_fit, work=_sampled_steps, screening={"nr_samples": 2},
    reference="Nguyen and Martínez 2020",
    differs=[STEP_DIFFERS, "10 draws of the baseline, not 100, since each costs a pass a step."],
)  # fmt: skip
def monotonicity_correlation(
    case: Case,
    *,
    features_in_step: Step = None,
    nr_samples: Draws = 10,
    abs: bool = True,
    baseline: Baseline = "uniform",
) -> float:
    """Spearman ρ, over groups of like rank, of their magnitude and the probability's mean squared change."""
    groups, attributions = _groups(case, features_in_step, abs)
    # Quantus gives each draw's squared changes, in the groups' order; their mean is ranked.
    changes = hiding_regions(
        "MonotonicityCorrelation", case, groups, torch.arange(len(attributions) + 0.0),
        _drawing(baseline, nr_samples), "probability", nr_samples=1, similarity_func=lambda b, **_: b,
    )  # fmt: skip
    return spearman(attributions, torch.tensor(_varying(changes, "constant_output")))


def _set_sizes(features_in_step: Step, n_max_percentage: float, pixels: int) -> range:
    step = features_in_step or pixels // SIZES_IN_IMAGE
    return range(step, int(n_max_percentage * pixels) + 1, step)


def _set_work(options: dict[str, Any], size: int) -> Work:
    sizes = _set_sizes(options["features_in_step"], options["n_max_percentage"], size**2)
    return Work(forward_once=len(sizes) * options["runs"] * draws_of(options["baseline"]))


def _sets_fit(options: dict[str, Any], size: int) -> None:
    if not _set_work(options, size).forward_once:
        raise OptionError(
            "features_in_step", f"one step is more than n_max_percentage of the {size**2} pixels. Use fewer."
        )


@register_metric(
    "sensitivity_n", family="Faithfulness", better="higher", title="Sens.-n", chance=0.0, uses=(),
    check=_sets_fit, work=_set_work, screening={"runs": 10}, axes=("Share of pixels in a set", "Pearson r"),
    reference="Ancona et al. 2017",
    differs=[
        "It correlates over `runs` random sets of one image, by the logit: Quantus correlates across the "
        "images of its first batch, and gives none a value.",
        "n grows by 10% of the pixels, since each n costs `runs` passes.",
    ],
)  # fmt: skip
def sensitivity_n(
    case: Case,
    *,
    features_in_step: Step = None,
    n_max_percentage: Annotated[float, Field(gt=0, lt=1)] = 0.8,
    runs: Annotated[int, Field(ge=3, le=100_000)] = 50,
    abs: bool = False,
    baseline: Baseline = "black",
) -> Score:
    """Pearson r of random sets of n pixels' attribution and the drop in the logit, averaged over n."""
    map_ = signed(case, abs)
    pixels, sizes = torch.arange(map_.numel()), _set_sizes(features_in_step, n_max_percentage, map_.numel())
    curve = [
        hiding_regions(
            "FaithfulnessCorrelation", case, pixels.view_as(map_), map_, baseline, "logit",
            nr_runs=runs, subset_size=size, similarity_func=_pearson,
        )
        for size in sizes
    ]  # fmt: skip
    return Score(float(np.mean(curve)), curves=[Curve.of("map", np.array(sizes) / len(pixels), curve)])


def _patch_sizes(given: list[int] | None, size: int) -> list[int]:
    return given or [math.ceil(size / PATCHES_ALONG)]


def _patch_work(options: dict[str, Any], size: int) -> Work:
    patches = sum(math.ceil(size / side) ** 2 for side in _patch_sizes(options["perturb_patch_sizes"], size))
    return Work(forward_once=patches * draws_of(_drawing(options["baseline"], options["n_perturb_samples"])))


def _patches_fit(options: dict[str, Any], size: int) -> None:
    if max(_patch_sizes(options["perturb_patch_sizes"], size)) >= size:
        raise OptionError(
            "perturb_patch_sizes", f"it needs several patches. Use less than dataset.size, {size}."
        )


@register_metric(
    "infidelity", family="Faithfulness", better="lower", title="Infid.", uses=(), check=_patches_fit,
    work=_patch_work, screening={"n_perturb_samples": 2}, reference="Yeh et al. 2019",
    differs=[
        "Each patch goes alone, and the map is read as its pixels' contributions: Quantus never puts a patch "
        "back and multiplies by the image, so an exact map does not score 0.",
        "The map is first scaled by its best factor that is not negative, since its units would decide the "
        "score. `rescale: false` leaves it.",
        "16 patches a side, as 4 px takes 3,136 passes at 224 px. A fixed baseline is not drawn again.",
    ],
)  # fmt: skip
def infidelity(
    case: Case,
    *,
    perturb_patch_sizes: Annotated[list[PositiveInt], Field(min_length=1)] | None = None,
    n_perturb_samples: Draws = 10,
    rescale: bool = True,
    abs: bool = False,
    baseline: Baseline = "black",
) -> float:
    """Mean squared difference between a patch's attribution and the logit's drop without it."""
    map_, baseline = signed(case, abs), _drawing(baseline, n_perturb_samples)

    def loss(a: Array, b: Array, **_: Any) -> Array:
        factor = max(0.0, float(np.vdot(a, b) / np.vdot(a, a))) if rescale and a.any() else 1.0
        return np.square(factor * a - b).mean(1)

    def at(side: int) -> Array:
        patches = patch_numbers(len(map_), side)
        return hiding_regions(
            "FaithfulnessEstimate", case, patches, sums(patches, map_), baseline, "logit",
            normalise=False, similarity_func=loss,
        )  # fmt: skip

    return float(np.mean([at(side) for side in _patch_sizes(perturb_patch_sizes, len(map_))]))
