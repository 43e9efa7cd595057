"""Does the map change more, element by element, than what the model sees or says?"""

from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from adapters import Probe
from harness.metrics.bridge import noise_through_quantus
from harness.metrics.case import Case
from harness.metrics.noise import Samples, Stream, Uniform, keeps_prediction, noisily, noisy_probe
from harness.metrics.score import Score

QUANTUS_EPSILON = 1e-6
AS_RRS = ["Noise, changed predictions and `floor` are as for `relative_representation_stability`."]

relatively = partial(noisily, summary="median", reference="Agarwal et al. 2022")


def relative_change(clean: Tensor, noisy: Tensor, floor: float) -> Tensor:
    """‖(clean − noisy) / clean‖, element by element, for each noisy tensor.

    No divisor is smaller than `floor` times their root mean square: rounding would decide the value.
    """
    clean, noisy = clean.double().flatten(), noisy.double().flatten(1)
    divisors = clean.abs().clamp(min=floor * clean.square().mean().sqrt())
    return ((clean - noisy) / _nonzero(divisors)).norm(dim=1)


def stability(map_: Tensor, maps: Tensor, features: Tensor, noisy_features: Tensor, floor: float) -> Tensor:
    return relative_change(map_, maps, floor) / _nonzero(relative_change(features, noisy_features, floor))


def _nonzero(divisors: Tensor) -> Tensor:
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


@relatively(
    "relative_representation_stability", "samples", title="RRS", quantus=_quantus_stability,
    quantus_values="redefined",
    differs=[
        "The noise has both signs; Quantus only brightens.",
        "A sample that changes the prediction is left out and counted, where Quantus gives NaN.",
        "A divisor is at least `floor` times its tensor's root mean square, or rounding decides the value. "
        "`floor: 0` is Quantus's formula.",
    ],
)  # fmt: skip
def relative_representation_stability(
    case: Case, *, samples: Samples = 200, noise: PositiveFloat = 0.05, floor: NonNegativeFloat = 0.01
) -> Stream:
    """Largest ‖(e−e′)/e‖ / ‖(l−l′)/l‖ on the same noisy images, l being the pooled features."""

    def measure(copies: Probe, maps: Tensor) -> Tensor:
        return stability(case.map, maps, case.probe.pooled, copies.pooled, floor)

    return Stream(Uniform(noise), samples, measure, same_prediction=True)


@relatively(
    "relative_input_stability", "nr_samples", title="RIS", differs=AS_RRS,
    across_models="value", quantus_values="redefined",
)  # fmt: skip
def relative_input_stability(
    case: Case, *, nr_samples: Samples = 200, noise: PositiveFloat = 0.05, floor: NonNegativeFloat = 0.01
) -> Stream:
    """Largest ‖(e−e′)/e‖ / ‖(x−x′)/x‖ under uniform noise."""

    def measure(copies: Probe, maps: Tensor) -> Tensor:
        return stability(case.map, maps, case.image, copies.images, floor)

    return Stream(Uniform(noise), nr_samples, measure, same_prediction=True)


@relatively(
    "relative_output_stability", "nr_samples", title="ROS", differs=AS_RRS,
    quantus_values="redefined",
)  # fmt: skip
def relative_output_stability(
    case: Case, *, nr_samples: Samples = 200, noise: PositiveFloat = 0.05, floor: NonNegativeFloat = 0.01
) -> Stream:
    """Largest ‖(e−e′)/e‖ / ‖h−h′‖ under uniform noise, h being the logits."""

    def measure(copies: Probe, maps: Tensor) -> Tensor:
        moves = (copies.logits - case.probe.logits).norm(dim=1).clamp(min=QUANTUS_EPSILON)
        return relative_change(case.map, maps, floor) / moves

    return Stream(Uniform(noise), nr_samples, measure, same_prediction=True)
