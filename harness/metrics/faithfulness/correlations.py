"""Whether hiding a set of pixels changes the output by as much as the map attributes to them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from adapters.baselines import BASELINES, Baseline, Draws, Imputer, averaged, draws_of
from adapters.options import OnVolumes, OptionError, defaults
from harness.metrics.case import Case, map_on_cpu
from harness.metrics.maps import pearson, require_varying, spearman
from harness.metrics.metric import Workload, register_metric
from harness.metrics.removal import (
    STEP_DIFFERS,
    StepSize,
    WeightedDraws,
    check_step_size,
    logit,
    mean_over_draws,
    original_output,
    outputs_without,
    outputs_without_each,
    patch_count,
    patch_numbers,
    patch_size_for,
    pixel_steps,
    probability,
    region_sums,
    removal_workload,
    step_count,
)
from harness.metrics.score import Curve, Score
from harness.quantus.loops import hiding_through_quantus
from model_zoo.seeding import seeded_globally
from model_zoo.shapes import (
    Size,
    is_volume,
)

Runs = Annotated[int, Field(ge=3, le=100_000)]
SIZES_IN_IMAGE = 10
MOST_GATHERED = 2**22
PATCHES = 256
SetSize = Annotated[PositiveInt, OnVolumes(lambda size: math.ceil(math.prod(size) / 224))]
"""Of a volume, the share that 224 pixels are of an image of 224 px."""

_register_correlation = partial(
    register_metric, family="Faithfulness", better="higher", chance=0.0, uses=(), across_models="value",
    quantus_values="redefined",
)  # fmt: skip


def _pixel_sets(seed: int, runs: int, count: int, size: Size) -> Tensor:
    """(runs, count). A smaller set is the start of a row.

    Of an image they are drawn as Quantus draws them from the same seed. That shuffles all pixels for each
    set, which for a volume takes as long as a pass.
    """
    stream = np.random.default_rng(seed) if is_volume(size) else np.random.RandomState(seed)
    sets = [stream.choice(math.prod(size), count, replace=False).astype(np.int32) for _ in range(runs)]
    return torch.from_numpy(np.stack(sets))


def _logits_without(case: Case, sets: Tensor, sizes: Sequence[int], baseline: Baseline) -> WeightedDraws:
    """The logit without each set of pixels: first all sets at the first size, then at the next."""
    device, shape = case.model.device, case.image.shape[1:]
    sets, limits = sets.to(device), torch.tensor(sizes, device=device)[:, None]
    places = torch.arange(sets.shape[1], device=device)

    def masks(rows: Tensor) -> Tensor:
        hidden = torch.zeros(len(rows), shape.numel(), dtype=torch.bool, device=device)
        hidden.scatter_(1, sets[rows % len(sets)].long(), places < limits[rows // len(sets)])
        return hidden.view(-1, *shape)

    return outputs_without(case, len(sizes) * len(sets), masks, baseline, logit)


def _correlations(
    case: Case, map_: Tensor, purpose: str, runs: int, sizes: Sequence[int], baseline: Baseline
) -> Tensor:
    """Pearson r for each size of set. It ignores a constant, so the original image needs no pass."""
    key = purpose, runs, *sizes
    sets = case.shared(key, lambda: _pixel_sets(case.seed(purpose), runs, sizes[-1], map_.shape))
    logits = case.shared((*key, repr(baseline)), lambda: _logits_without(case, sets, sizes, baseline))
    # A few sets at a time: all of a volume's would take gigabytes.
    values, ends, together = (
        map_.flatten().double(),
        torch.tensor(sizes) - 1,
        max(1, MOST_GATHERED // sizes[-1]),
    )
    attributions = torch.cat([values[some].cumsum(1)[:, ends] for some in sets.split(together)]).T
    return mean_over_draws(logits, lambda y: torch.stack([*map(pearson, attributions, -y.view(-1, runs))]))


def _quantus_correlation(case: Case, *, runs: int, pixels: int, baseline: Baseline) -> float:
    def guarded_pearson(a: Any, b: Any, **_: Any) -> Any:
        return pearson(torch.tensor(a[0]), torch.tensor(b[0]))[None].numpy()

    def correlation(imputer: Imputer) -> float:
        options = {"nr_runs": runs, "subset_size": pixels, "similarity_func": guarded_pearson}
        with seeded_globally(case.seed("pixel sets")):
            return hiding_through_quantus(
                "FaithfulnessCorrelation", case, imputer, Tensor.clone, options=options
            )

    return averaged(case.probe, baseline, correlation)


def _check_pixels(options: dict[str, Any], size: Size) -> None:
    if options["pixels"] >= math.prod(size):
        raise OptionError("pixels", f"an image has only {math.prod(size)} pixels. Use fewer.")


@_register_correlation(
    "faithfulness_correlation", title="Faithfulness correlation", quantus_loop=_quantus_correlation,
    check=_check_pixels,
    workload=lambda options, _: Workload(forward_once=options["runs"] * draws_of(options["baseline"])),
    reference="Bhatt et al. 2020",
    differences=["Whole pixels go. Quantus hides single colour values, so an exact map scores about 0.57."],
    meaning="How well the map predicts the effect of hiding random sets of pixels.",
)  # fmt: skip
def faithfulness_correlation(
    case: Case, *, runs: Runs = 100, pixels: SetSize = 224, baseline: Baseline = "black"
) -> Tensor:
    """How well the attribution of random sets of pixels predicts the logit's drop when they are hidden.

    Pearson r, over `runs` sets.
    """
    return _correlations(case, case.map.cpu(), "pixel sets", runs, [pixels], baseline)[0]


def _set_sizes(features_in_step: StepSize, n_max_percentage: float, pixels: int) -> range:
    step = features_in_step or pixels // SIZES_IN_IMAGE
    return range(step, int(n_max_percentage * pixels) + 1, step)


def _set_workload(options: dict[str, Any], size: Size) -> Workload:
    sizes = _set_sizes(options["features_in_step"], options["n_max_percentage"], math.prod(size))
    return Workload(forward_once=len(sizes) * options["runs"] * draws_of(options["baseline"]))


def _check_set_sizes(options: dict[str, Any], size: Size) -> None:
    if not _set_workload(options, size).forward_once:
        raise OptionError(
            "features_in_step",
            f"one step is more than n_max_percentage of the {math.prod(size)} pixels. Use fewer.",
        )


@_register_correlation(
    "sensitivity_n", title="Sensitivity-n", check=_check_set_sizes, workload=_set_workload,
    screening={"runs": 10}, axes=("Share of pixels in a set", "Pearson r"), reference="Ancona et al. 2017",
    differences=[
        "It correlates over `runs` random sets of one image, by the logit: Quantus correlates across the "
        "images of its first batch, and gives none a value.",
        "n grows by 10% of the pixels, since each n costs `runs` passes.",
    ],
    meaning="How well the map predicts the effect of hiding few or many pixels; not diagnostic sensitivity.",
)  # fmt: skip
def sensitivity_n(
    case: Case,
    *,
    features_in_step: StepSize = None,
    n_max_percentage: Annotated[float, Field(gt=0, lt=1)] = 0.8,
    runs: Runs = 50,
    abs: bool = False,
    baseline: Baseline = "black",
) -> Score:
    """How well attribution predicts the logit's drop for random sets of pixels, from small sets to large.

    Pearson r for each size n, averaged over n.
    """
    map_ = map_on_cpu(case, abs)
    sizes = _set_sizes(features_in_step, n_max_percentage, map_.numel())
    curve = _correlations(case, map_, "regions", runs, sizes, baseline)
    return Score(float(curve.mean()), curves=[Curve.of("map", np.array(sizes) / map_.numel(), curve)])


def _rank_groups(case: Case, features_in_step: StepSize, abs: bool) -> tuple[Tensor, Tensor]:
    """Each pixel's group of similar ranks, and each group's attribution."""
    # A constant map's last, smaller group would make a correlation of its own.
    map_ = require_varying(map_on_cpu(case, abs), "constant_attribution")
    groups = pixel_steps(case, map_, features_in_step)
    return groups, region_sums(groups, map_)


def _with_draws(baseline: Baseline, draws: int) -> Baseline:
    """The baseline with this many draws of each random way to hide pixels that does not give its own."""
    items = baseline if isinstance(baseline, list | tuple) else [baseline]
    ways = [item if isinstance(item, dict) else {"name": item} for item in items]
    if not any(is_random := ["draws" in defaults(BASELINES[way["name"]]) for way in ways]):
        return baseline
    return [{"draws": draws, **way} if random else way for way, random in zip(ways, is_random, strict=True)]


@_register_correlation(
    "faithfulness_estimate", title="Faithfulness estimate", check=check_step_size,
    workload=removal_workload(step_count), reference="Alvarez-Melis and Jaakkola 2018",
    differences=[STEP_DIFFERS],
    meaning="How well the map predicts the effect of hiding pixels that it rates alike.",
)  # fmt: skip
def faithfulness_estimate(
    case: Case, *, features_in_step: StepSize = None, abs: bool = False, baseline: Baseline = "black"
) -> Tensor:
    """How well the attribution of pixels of similar rank predicts the logit's drop when they are hidden.

    Pearson r, over the groups of pixels.
    """
    groups, attributions = _rank_groups(case, features_in_step, abs)
    logits = outputs_without_each(case, groups, baseline, logit)
    return mean_over_draws(logits, lambda each: pearson(attributions, -each))


def _step_workload(options: dict[str, Any], size: Size) -> Workload:
    draws = draws_of(_with_draws(options["baseline"], options["samples"]))
    return Workload(forward_each=step_count(options, size) * draws)


@_register_correlation(
    "monotonicity_correlation", title="Monotonicity correlation", check=check_step_size,
    workload=_step_workload, screening={"samples": 2}, reference="Nguyen and Martínez 2020",
    needs_classes=True,
    differences=[STEP_DIFFERS, "10 draws of the baseline, not 100, since each costs a pass a step."],
    meaning="Whether the pixels that the map rates higher change the answer more when they are hidden.",
)  # fmt: skip
def monotonicity_correlation(
    case: Case,
    *,
    features_in_step: StepSize = None,
    samples: Draws = 10,
    abs: bool = True,
    baseline: Baseline = "uniform",
) -> float:
    """Whether pixels with larger attribution change the target's probability more when they are hidden.

    Spearman ρ, over groups of similar rank, of their magnitude and the mean squared change.
    """
    groups, attributions = _rank_groups(case, features_in_step, abs)
    outputs = outputs_without_each(case, groups, _with_draws(baseline, samples), probability)
    whole = original_output(case, probability)
    changes = mean_over_draws(outputs, lambda each: (each - whole).square())
    return spearman(attributions, require_varying(changes, "constant_output"))


def _patch_sizes(given: int | list[int] | None, size: Size) -> list[int]:
    return given if isinstance(given, list) else [given or patch_size_for(PATCHES, size)]


def _patch_workload(options: dict[str, Any], size: Size) -> Workload:
    patches = sum(
        patch_count({"patch_size": side}, size) for side in _patch_sizes(options["patch_size"], size)
    )
    return Workload(forward_once=patches * draws_of(_with_draws(options["baseline"], options["samples"])))


def _check_patch_sizes(options: dict[str, Any], size: Size) -> None:
    if max(_patch_sizes(options["patch_size"], size)) >= max(size):
        raise OptionError("patch_size", f"it needs several patches. Use less than dataset.size, {max(size)}.")


@register_metric(
    "infidelity", title="Infidelity", family="Faithfulness", better="lower", uses=(),
    check=_check_patch_sizes, workload=_patch_workload, screening={"samples": 2},
    reference="Yeh et al. 2019", quantus_values="redefined",
    differences=[
        "Each patch goes alone, and the map is read as its pixels' contributions: Quantus never puts a patch "
        "back and multiplies by the image, so an exact map does not score 0.",
        "The map is first scaled by its best factor that is not negative, since its units would decide the "
        "score. `rescale: false` leaves it.",
        "16 patches a side, as 4 px takes 3,136 passes at 224 px. A fixed baseline is not drawn again.",
    ],
    meaning="How far the map is off when it is used to predict the effect of hiding a patch.",
)  # fmt: skip
def infidelity(
    case: Case,
    *,
    patch_size: PositiveInt | Annotated[list[PositiveInt], Field(min_length=1)] | None = None,
    samples: Draws = 10,
    rescale: bool = True,
    abs: bool = False,
    baseline: Baseline = "black",
) -> float:
    """How far a patch's attribution is from the logit's drop when that patch is hidden.

    The mean squared difference.
    """
    map_, baseline = map_on_cpu(case, abs), _with_draws(baseline, samples)

    def at(side: int) -> Tensor:
        patches = patch_numbers(map_.shape, side)
        logits = case.shared(
            ("without patches", side, repr(baseline)),
            lambda: outputs_without_each(case, patches, baseline, logit),
        )
        attributions, whole = region_sums(patches, map_), original_output(case, logit)
        return mean_over_draws(logits, lambda each: _squared_error(attributions, whole - each, rescale))

    return float(torch.stack([at(side) for side in _patch_sizes(patch_size, map_.shape)]).mean())


def _squared_error(attributions: Tensor, drops: Tensor, rescale: bool) -> Tensor:
    if rescale and attributions.any():
        attributions = attributions * (attributions.dot(drops) / attributions.dot(attributions)).clamp(min=0)
    return (attributions - drops).square().mean()
