"""Randomisation: does the map depend on what the model has learnt, and on the class?"""

import math
from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat
from torch import Tensor

from adapters import Undefined
from adapters.passes import batches
from harness.metrics.cascade import CascadeRequest, on_randomised_models
from harness.metrics.case import Case, require_finite
from harness.metrics.maps import Signs, chances, prepared, rank_profile, require_varying, similarities
from harness.metrics.metric import Workload, register_metric
from harness.metrics.noise import Gaussian, Samples, noisy_probe
from harness.metrics.score import Curve, Score
from model_zoo import Classifier
from model_zoo.devices import in_double
from model_zoo.seeding import CPU
from model_zoo.shapes import (
    Size,
)

TOPS = (25, 10)
SSIM_WINDOW = 7
CHANCES = chances(TOPS)
Point = dict[str, float] | None
"""Each similarity to the trained model's map. None where the map has turned constant."""
CASCADE_DIFFERS = (
    "Block by block from the head, every parameter and running statistic: Quantus goes layer by layer and "
    "skips a ViT's class token and position embedding."
)
MEAN_DIFFERS = (
    "The mean omits the trained model, which Quantus averages in. A constant map is left out and counted."
)

_register_cascade = partial(
    register_metric, family="Randomisation", uses=(), scorer=on_randomised_models, across_images=True,
    across_models="value", quantus_values="redefined",
)  # fmt: skip
_register_mprt = partial(_register_cascade, better="lower", axes=("Share of blocks randomised", "Spearman ρ"))


@register_metric(
    "randomisation", title="Weight randomisation", family="Randomisation", better="lower", uses=["picture"],
    scorer=on_randomised_models, across_images=True, screening={"repeats": 1},
    workload=lambda options, _: Workload(maps_a_block=options["repeats"]),
    axes=("Blocks randomised, from the head", "Similarity to the trained model's map"),
    reference="Adebayo et al. 2018",
    meaning="How much of the map survives when what the model has learnt is erased.",
)  # fmt: skip
def randomisation(
    case: Case,
    *,
    similarity: Literal["spearman", "top25", "top10"] = "spearman",
    maps: Signs = "absolute",
    repeats: Annotated[int, Field(ge=1, le=20)] = 2,
) -> CascadeRequest:
    """How much of the map survives as the model's blocks are randomised one after another.

    The similarity's distance from chance, summed over the blocks.
    """
    original = rank_profile(case.map, TOPS, maps).float()
    known: list[list[Point]] = case.partial_result("repeats", [])
    pictured = [case.map] if case.is_pictured else []
    if pictured:
        known.clear()

    def compare(_: Classifier, map_: Tensor) -> Point:
        if pictured:
            pictured.append(map_)
        try:
            return similarities(original, rank_profile(map_, TOPS, maps).float(), TOPS)
        except Undefined:
            return None

    def conclude(points: list[list[Point]]) -> Score:
        known.extend(points)
        score = _distance_from_chance(known, similarity)
        return score._replace(picture=_picture(pictured[: 1 + len(known[0])])) if pictured else score

    return CascadeRequest(compare, conclude, range(len(known), repeats))


def _picture(maps: list[Tensor]) -> NDArray[np.float16]:
    """Each map is divided by its peak, since a random model's may be too faint for half precision."""
    return prepared(torch.stack(maps), normalise=True).half().cpu().numpy()


def _distance_from_chance(points: list[list[Point]], similarity: str) -> Score:
    repeats, blocks = len(points), len(points[0])
    curves = [
        Curve(name, list(range(blocks + 1)), [1.0, *(point and point[name] for point in row)], repeat)  # type: ignore[list-item]
        for repeat, row in enumerate(points)
        for name in CHANCES
    ]
    distances = [abs(point[similarity] - CHANCES[similarity]) for row in points for point in row if point]
    left_out = repeats * blocks - len(distances)
    if not distances:
        return Score(None, "constant_when_randomised", left_out, curves)
    # Counted as no distance, a constant map would be a pass. It takes the mean of the others.
    return Score(blocks * fmean(distances), left_out=left_out, curves=curves)


def _rank_correlations(
    case: Case,
    abs: bool,
    only_last: bool,
    smoothed: Callable[[Classifier, Tensor], Tensor] = lambda _, map_: map_,
    maps: int = 1,
) -> CascadeRequest:
    """Spearman ρ of the trained model's map and each randomised model's."""

    def ranked(model: Classifier, map_: Tensor) -> Tensor:
        return rank_profile(smoothed(model, map_), signs="absolute" if abs else "signed")

    original = ranked(case.model, case.map)

    def correlation(model: Classifier, map_: Tensor) -> float:
        try:
            return similarities(original, ranked(model, map_))["spearman"]
        except Undefined:
            return math.nan

    return CascadeRequest(correlation, _mean_over_blocks, only_last=only_last, maps=maps)


def _mean_over_blocks(points: list[list[float]]) -> Score:
    (values,) = points
    curves = [Curve.of("map", np.arange(1, len(values) + 1) / len(values), values)]
    left_out = int(np.isnan(values).sum())
    if left_out == len(values):
        return Score(None, "constant_when_randomised", left_out, curves)
    return Score(float(np.nanmean(values)), left_out=left_out, curves=curves)


def _mprt_workload(options: dict[str, Any], _size: Size) -> Workload:
    return Workload(maps=1) if options["skip_layers"] else Workload(maps_a_block=1)


def _smooth_workload(options: dict[str, Any], size: Size) -> Workload:
    plain, samples = _mprt_workload(options, size), options["samples"]
    return Workload(maps=samples * (1 + plain.maps), maps_a_block=samples * plain.maps_a_block)


@_register_mprt(
    "mprt", title="MPRT", workload=_mprt_workload, reference="Adebayo et al. 2018",
    differences=[CASCADE_DIFFERS, MEAN_DIFFERS],
    meaning="Model parameter randomisation test: how alike the map stays as the model's learning is erased.",
)  # fmt: skip
def mprt(
    case: Case, *, layer_order: Literal["top_down"] = "top_down", skip_layers: bool = False, abs: bool = True
) -> CascadeRequest:
    """How similar the map stays as the model's blocks are randomised one after another.

    The mean Spearman ρ.
    """
    return _rank_correlations(case, abs, skip_layers)


@_register_mprt(
    "smooth_mprt", title="Smooth MPRT", screening={"samples": 10}, reference="Hedström et al. 2023",
    workload=_smooth_workload,
    differences=[
        "It smooths the explainer that was asked for, which Quantus ignores. All models get the same noise.",
        "Blocks and mean are as for `mprt`, so it starts at the head, not the stem.",
    ],
    meaning="How alike the map stays as the model's learning is erased, with the map's noise averaged out.",
)  # fmt: skip
def smooth_mprt(
    case: Case,
    *,
    samples: Samples = 50,
    noise: PositiveFloat = 0.1,
    layer_order: Literal["top_down"] = "top_down",
    skip_layers: bool = False,
    abs: bool = True,
) -> CascadeRequest:
    """As `mprt`, with each map averaged over noisy copies of the image.

    `noise` is a Gaussian's deviation, as a share of the image's range.
    """
    gaussian = Gaussian(0, noise * float(case.image.max() - case.image.min()))

    def smoothed(model: Classifier, map_: Tensor) -> Tensor:
        total = in_double(map_)
        for batch in batches(samples - 1, case.probe.batch_size, CPU) if samples > 1 else ():
            copies = noisy_probe(case, batch.tolist(), gaussian, "smoothing").with_model(model)
            total = total + in_double(copies.explain(case.explainer, **case.options)).sum(0)
        return require_finite(total)

    return _rank_correlations(case, abs, skip_layers, smoothed, samples)


@_register_cascade(
    "efficient_mprt", title="Efficient MPRT", better="higher", workload=lambda *_: Workload(maps=1),
    revision=2, reference="Hedström et al. 2023",
    differences=["Every parameter is randomised, as for `mprt`."],
    meaning="How much noisier the map becomes when all that the model has learnt is erased.",
)  # fmt: skip
def efficient_mprt(case: Case, *, abs: bool = False) -> CascadeRequest:
    """How much noisier the map becomes when all the model's weights are randomised.

    The relative rise in the entropy of its 100-bin histogram.
    """
    from quantus.functions.complexity_func import discrete_entropy

    def entropy(map_: Tensor, if_constant: str) -> float:
        return discrete_entropy(require_varying(prepared(map_, abs=abs).cpu(), if_constant).numpy(), None)

    before = entropy(case.map, "constant_map")
    return CascadeRequest(
        lambda _, map_: entropy(map_, "constant_when_randomised"),
        lambda points: Score(points[0][0] / before - 1),
        only_last=True,
    )


def _other_class(case: Case) -> int:
    others = [number for number in range(len(case.model.card.classes)) if number != case.target]
    if not others:
        raise Undefined("needs_classes")
    return int(np.random.RandomState(case.seed("other class")).choice(others))


@register_metric(
    "random_logit", title="Random logit", family="Randomisation", better="lower", uses=(),
    workload=lambda *_: Workload(maps=1), reference="Sixt et al. 2020", across_models="value",
    quantus_values="redefined",
    differences=[
        "The other class is one of the classifier's, drawn for each image: Quantus assumes 1,000.",
        "SSIM is over the image's sides, not over the flattened map.",
    ],
    meaning="How alike the map stays when another class is explained in its place.",
)  # fmt: skip
def random_logit(case: Case, *, abs: bool = False, normalise: bool = True) -> float:
    """How similar the map is to the map of another class.

    The SSIM of the two, each divided by its largest magnitude.
    """
    from skimage.metrics import structural_similarity

    map_, probe, target = case.map, case.probe, _other_class(case)
    other = partial(probe.beside, probe.images, torch.full_like(probe.targets, target), probe.seeds)
    both = torch.stack([map_, case.explain(case.shared("other class", other))[0]])
    maps = prepared(both, abs=abs, normalise=normalise).cpu().numpy()
    window = min(
        SSIM_WINDOW, min(map_.shape) - 1 + min(map_.shape) % 2
    )  # Odd, and no deeper than a thin volume.
    span = np.ptp(maps)  # Two equal constants have none.
    return float(structural_similarity(*maps, win_size=window, data_range=span)) if span else 1.0
