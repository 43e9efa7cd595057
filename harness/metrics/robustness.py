"""Robustness: how far does the map move when the image barely changes?"""

from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional

from adapters import Probe, Undefined
from adapters.options import OptionError
from adapters.passes import batches
from harness.metrics.case import Case, require_finite
from harness.metrics.maps import prepared
from harness.metrics.metric import Workload, register_metric
from harness.metrics.noise import (
    Gaussian,
    NoiseRequest,
    Samples,
    Uniform,
    keeps_prediction,
    noisy_probe,
    register_noise_metric,
)
from harness.metrics.score import Curve, Score
from harness.quantus.loops import noise_through_quantus
from model_zoo.devices import in_double
from model_zoo.seeding import CPU
from model_zoo.shapes import (
    Size,
)

UNITS_DIFFER = "The noise is in [0, 1] units, about Quantus's on normalised input."
LEAST_DISTANCE = 1e-10
Prepare = Callable[[Tensor], Tensor]
QUANTUS_EPSILON = 1e-6
DIFFERS_AS_RRS = ["Noise, changed predictions and `floor` are as for `relative_representation_stability`."]

_register_stability = partial(register_noise_metric, summary="median", reference="Agarwal et al. 2022")


def _changes(case: Case, prepare: Prepare, _copies: Probe, maps: Tensor) -> Tensor:
    """‖e′−e‖ / ‖e‖."""
    map_ = prepare(case.map[None])
    return (prepare(maps) - map_).flatten(1).norm(dim=1) / map_.norm()


def _slopes(case: Case, prepare: Prepare, copies: Probe, maps: Tensor, norm: int = 2) -> Tensor:
    """‖e′−e‖ / ‖x′−x‖."""
    distances = in_double(copies.images - case.image).flatten(1).norm(dim=1)
    return (prepare(maps) - prepare(case.map[None])).flatten(1).norm(norm, dim=1) / (
        distances + LEAST_DISTANCE
    )


def _quantus_sensitivity(case: Case, *, samples: int, noise: float) -> float:
    return noise_through_quantus("MaxSensitivity", case, list(range(samples)), Uniform(noise), {})


@register_noise_metric(
    "max_sensitivity", title="Max-sensitivity to noise", quantus_loop=_quantus_sensitivity,
    reference="Yeh et al. 2019", across_models="value",
    differences=["The noise is in [0, 1] units, so that it is the same for every model."],
    meaning="The most that faint noise in the image changes the map; not diagnostic sensitivity.",
)  # fmt: skip
def max_sensitivity(case: Case, *, samples: Samples = 200, noise: PositiveFloat = 0.05) -> NoiseRequest:
    """How much the map changes at most when a little noise is added to the image.

    The largest ‖e′−e‖ / ‖e‖ under uniform noise of ±`noise` on each colour value, not clipped.
    """
    return NoiseRequest(Uniform(noise), samples, partial(_changes, case, prepared))


@register_noise_metric(
    "avg_sensitivity", title="Average sensitivity to noise", reference="Yeh et al. 2019",
    across_models="value", differences=[UNITS_DIFFER],
    meaning="How much faint noise in the image changes the map on average; not diagnostic sensitivity.",
)  # fmt: skip
def avg_sensitivity(
    case: Case,
    *,
    samples: Samples = 200,
    noise: PositiveFloat = 0.05,
    abs: bool = False,
    normalise: bool = False,
) -> NoiseRequest:
    """How much the map changes on average when a little noise is added to the image.

    The mean ‖e′−e‖ / ‖e‖ under uniform noise of ±`noise`.
    """
    prepare = partial(prepared, abs=abs, normalise=normalise)
    return NoiseRequest(Uniform(noise), samples, partial(_changes, case, prepare), reduce=fmean)


@register_noise_metric(
    "local_lipschitz_estimate", title="Local Lipschitz estimate",
    reference="Alvarez-Melis and Jaakkola 2018", across_models="value", differences=[UNITS_DIFFER],
    meaning="The most that the map changes under noise, for each unit by which the image changes.",
)  # fmt: skip
def local_lipschitz_estimate(
    case: Case,
    *,
    samples: Samples = 200,
    noise: PositiveFloat = 0.025,
    perturb_mean: float = 0.0,
    abs: bool = False,
    normalise: bool = True,
) -> NoiseRequest:
    """How much the map changes at most under noise, for each unit by which the image changes.

    The largest ‖e′−e‖ / ‖x′−x‖ under Gaussian noise of deviation `noise`, each map divided by its peak.
    """
    prepare = partial(prepared, abs=abs, normalise=normalise)
    return NoiseRequest(Gaussian(perturb_mean, noise), samples, partial(_slopes, case, prepare))


def _shifts(steps: int, size: Size) -> list[int]:
    """Along the last side. Quantus's, less those that move the image not at all or wholly out of sight."""
    stride = (2 * (width := size[-1]) + 1) // steps
    return [shift for step in range(1, steps + 1) if 0 < abs(shift := step * stride - width) < width]


def _check_shifts(options: dict[str, Any], size: Size) -> None:
    if not _shifts(options["steps"], size):
        raise OptionError("steps", f"a step is at least a pixel. Use at most {2 * size[-1] + 1}.")


@register_metric(
    "continuity", title="Continuity", family="Robustness", better="lower", uses=(), check=_check_shifts,
    workload=lambda options, size: Workload(maps=len(_shifts(options["steps"], size))),
    axes=("Shift, as a share of the width", "Change of the map"), reference="Montavon et al. 2018",
    across_models="value", quantus_values="redefined",
    differences=[
        "The shift by 0 is left out: Quantus divides by 1e-9 there, so any rounding decides the score. So is "
        "the shift that leaves no image."
    ],
    meaning="How abruptly the map changes when the image slides sideways.",
)  # fmt: skip
def continuity(
    case: Case, *, steps: Annotated[int, Field(ge=3)] = 28, abs: bool = True, normalise: bool = True
) -> Score:
    """How abruptly the map changes as the image slides sideways.

    The largest ‖e′−e‖₁ / ‖x′−x‖ over a black background, each map divided by its peak.
    """
    if case.model.card.task == "segmentation":
        raise Undefined("fixed_region")
    size = case.probe.size
    shifts, prepare = torch.tensor(_shifts(steps, size)), partial(prepared, abs=abs, normalise=normalise)

    def slopes(some: list[int]) -> Tensor:
        images = torch.stack([functional.pad(case.image, (shift, -shift)) for shift in some])
        copies = case.beside(images, [case.seed("shift", shift) for shift in some])
        return _slopes(case, prepare, copies, copies.explain(case.explainer, **case.options), norm=1)

    parts = [slopes(shifts[batch].tolist()) for batch in batches(len(shifts), case.probe.batch_size, CPU)]
    curve = require_finite(torch.cat(parts).cpu())
    return Score(float(curve.max()), curves=[Curve.of("map", shifts / size[-1], curve)])


def relative_change(clean: Tensor, noisy: Tensor, floor: float) -> Tensor:
    """‖(clean − noisy) / clean‖, element by element, for each noisy tensor.

    No divisor is smaller than `floor` times their root mean square: rounding would decide the value.
    """
    clean, noisy = in_double(clean).flatten(), in_double(noisy).flatten(1)
    divisors = clean.abs().clamp(min=floor * clean.square().mean().sqrt())
    return ((clean - noisy) / _without_zeros(divisors)).norm(dim=1)


def stability(map_: Tensor, maps: Tensor, features: Tensor, noisy_features: Tensor, floor: float) -> Tensor:
    return relative_change(map_, maps, floor) / _without_zeros(
        relative_change(features, noisy_features, floor)
    )


def _without_zeros(divisors: Tensor) -> Tensor:
    return divisors.masked_fill(divisors == 0, QUANTUS_EPSILON)


def _quantus_stability(case: Case, *, samples: int, noise: float, floor: float) -> Score:
    _, uniform = case.map, Uniform(noise)
    kept = [n for n in range(samples) if keeps_prediction(case, noisy_probe(case, [n], uniform))]
    if not kept:
        return Score(None, "prediction_changed", samples)

    def floored(*arrays: Any) -> Any:
        features, noisy_features, map_, maps = (torch.tensor(np.asarray(array)) for array in arrays)
        return stability(map_, maps, features, noisy_features, floor).numpy()

    # Quantus has no floor, so with one it lends only its loop.
    methods = {"relative_representation_stability_objective": floored} if floor else {}
    options = {"return_nan_when_prediction_changes": False}
    value = noise_through_quantus("RelativeRepresentationStability", case, kept, uniform, options, **methods)
    return Score(float(value), left_out=samples - len(kept))


@_register_stability(
    "relative_representation_stability", title="Relative representation stability",
    quantus_loop=_quantus_stability,
    differences=[
        "The noise has both signs; Quantus only brightens.",
        "A sample that changes the prediction is left out and counted, where Quantus gives NaN.",
        "A divisor is at least `floor` times its tensor's root mean square, or rounding decides the value. "
        "`floor: 0` is Quantus's formula.",
    ],
    meaning="How much more noise changes the map than it changes the features that the model sees.",
)  # fmt: skip
def relative_representation_stability(
    case: Case, *, samples: Samples = 200, noise: PositiveFloat = 0.05, floor: NonNegativeFloat = 0.01
) -> NoiseRequest:
    """How much the map changes at most under noise, relative to the change of the model's features.

    The largest ‖(e−e′)/e‖ / ‖(l−l′)/l‖ under uniform noise, l being the pooled features.
    """

    def measure(copies: Probe, maps: Tensor) -> Tensor:
        return stability(case.map, maps, case.probe.pooled, copies.pooled, floor)

    return NoiseRequest(Uniform(noise), samples, measure, same_prediction=True)


@_register_stability(
    "relative_input_stability", title="Relative input stability", across_models="value",
    differences=DIFFERS_AS_RRS,
    meaning="How much more noise changes the map than it changes the image.",
)  # fmt: skip
def relative_input_stability(
    case: Case, *, samples: Samples = 200, noise: PositiveFloat = 0.05, floor: NonNegativeFloat = 0.01
) -> NoiseRequest:
    """How much the map changes at most under noise, relative to the change of the image.

    The largest ‖(e−e′)/e‖ / ‖(x−x′)/x‖ under uniform noise.
    """

    def measure(copies: Probe, maps: Tensor) -> Tensor:
        return stability(case.map, maps, case.image, copies.images, floor)

    return NoiseRequest(Uniform(noise), samples, measure, same_prediction=True)


@_register_stability(
    "relative_output_stability", title="Relative output stability", differences=DIFFERS_AS_RRS,
    meaning="How much more noise changes the map than it changes the model's answer.",
)  # fmt: skip
def relative_output_stability(
    case: Case, *, samples: Samples = 200, noise: PositiveFloat = 0.05, floor: NonNegativeFloat = 0.01
) -> NoiseRequest:
    """How much the map changes at most under noise, relative to the change of the logits.

    The largest ‖(e−e′)/e‖ / ‖h−h′‖ under uniform noise, h being the logits.
    """

    def measure(copies: Probe, maps: Tensor) -> Tensor:
        moves = (copies.logits - case.probe.logits).norm(dim=1).clamp(min=QUANTUS_EPSILON)
        return relative_change(case.map, maps, floor) / in_double(moves)

    return NoiseRequest(Uniform(noise), samples, measure, same_prediction=True)
