"""Does each set of pixels matter as much as the map says?"""

import math
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from adapters.baselines import BASELINES, Baseline, Draws, draws_of
from adapters.options import OptionError, defaults
from harness.metrics.case import Case
from harness.metrics.metric import Workload, register_metric
from harness.metrics.regions import (
    STEP_DIFFERS,
    Step,
    by_rank,
    on_host,
    patch_numbers,
    step_count,
    steps_fit,
    sums,
)
from harness.metrics.removal import (
    logit,
    mean_over,
    outputs_without_each,
    passes_each,
    probability,
    untouched,
)
from harness.metrics.similarity import pearson, spearman, varying

PATCHES_ALONG = 16


def _groups(case: Case, features_in_step: Step, abs: bool) -> tuple[Tensor, Tensor]:
    """Pixels of like rank, and each group's attribution."""
    # A constant map's last, smaller group would make a correlation of its own.
    map_ = varying(on_host(case, abs), "constant_attribution")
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
    across_models="value", quantus_values="redefined",
    differs=[STEP_DIFFERS],
)  # fmt: skip
def faithfulness_estimate(
    case: Case, *, features_in_step: Step = None, abs: bool = False, baseline: Baseline = "black"
) -> Tensor:
    """Pearson r, over groups of pixels of like rank, of their attribution and the drop in the logit."""
    groups, attributions = _groups(case, features_in_step, abs)
    logits = outputs_without_each(case, groups, baseline, logit)
    return mean_over(logits, lambda each: pearson(attributions, -each))


def _sampled_steps(options: dict[str, Any], size: int) -> Workload:
    draws = draws_of(_drawing(options["baseline"], options["nr_samples"]))
    return Workload(forward_each=step_count(options, size) * draws)


@register_metric(
    "monotonicity_correlation", family="Faithfulness", better="higher", title="Monot. Corr.", chance=0.0,
    uses=(), check=steps_fit, work=_sampled_steps, screening={"nr_samples": 2},
    reference="Nguyen and Martínez 2020",
    across_models="value", quantus_values="redefined",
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
    outputs = outputs_without_each(case, groups, _drawing(baseline, nr_samples), probability)
    whole = untouched(case, probability)
    changes = mean_over(outputs, lambda each: (each - whole).square())
    return spearman(attributions, varying(changes, "constant_output"))


def _patch_sizes(given: list[int] | None, size: int) -> list[int]:
    return given or [math.ceil(size / PATCHES_ALONG)]


def _patch_work(options: dict[str, Any], size: int) -> Workload:
    patches = sum(math.ceil(size / side) ** 2 for side in _patch_sizes(options["perturb_patch_sizes"], size))
    return Workload(
        forward_once=patches * draws_of(_drawing(options["baseline"], options["n_perturb_samples"]))
    )


def _patches_fit(options: dict[str, Any], size: int) -> None:
    if max(_patch_sizes(options["perturb_patch_sizes"], size)) >= size:
        raise OptionError(
            "perturb_patch_sizes", f"it needs several patches. Use less than dataset.size, {size}."
        )


@register_metric(
    "infidelity", family="Faithfulness", better="lower", title="Infid.", uses=(), check=_patches_fit,
    work=_patch_work, screening={"n_perturb_samples": 2}, reference="Yeh et al. 2019",
    quantus_values="redefined",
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
    map_, baseline = on_host(case, abs), _drawing(baseline, n_perturb_samples)

    def at(side: int) -> Tensor:
        patches = patch_numbers(len(map_), side)
        logits = case.shared(
            ("without patches", side, repr(baseline)),
            lambda: outputs_without_each(case, patches, baseline, logit),
        )
        attributions, whole = sums(patches, map_), untouched(case, logit)
        return mean_over(logits, lambda each: _squared_error(attributions, whole - each, rescale))

    return float(torch.stack([at(side) for side in _patch_sizes(perturb_patch_sizes, len(map_))]).mean())


def _squared_error(attributions: Tensor, drops: Tensor, rescale: bool) -> Tensor:
    if rescale and attributions.any():
        attributions = attributions * (attributions.dot(drops) / attributions.dot(attributions)).clamp(min=0)
    return (attributions - drops).square().mean()
