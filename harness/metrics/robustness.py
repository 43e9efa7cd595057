"""Does the map stay put when the image barely changes?"""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from adapters import Probe
from harness.metrics.bridge import as_batch, through_quantus
from harness.metrics.case import Case
from harness.metrics.metric import Work, register_metric
from harness.metrics.noise import Noisy, keeps_prediction, noisy_probe, over_noise
from harness.metrics.score import Score

Samples = Annotated[int, Field(ge=1, le=100_000)]
SCREENED_SAMPLES = 10
SCREENED = {"samples": SCREENED_SAMPLES}
QUANTUS_EPSILON = 1e-6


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


def _noisy_maps(options: dict[str, Any], _size: int) -> Work:
    return Work(maps=options["samples"])


def _with_our_noise(
    name: str,
    case: Case,
    samples: list[int],
    noise: float,
    options: dict[str, Any],
    **methods: Callable[..., Any],
) -> float:
    """Quantus on the draws that the fast path makes."""
    probes = (noisy_probe(case, [sample], noise) for sample in samples)
    current: list[Probe] = []

    def perturb(arr: Any, **_: Any) -> Any:
        current[:] = [next(probes)]
        return as_batch(current[0].images.flatten())

    def explain(*_: Any) -> Any:
        return as_batch(case.explain(current[0]))

    options = {"nr_samples": len(samples), "perturb_func": perturb, **options}
    return through_quantus(name, case, options=options, methods={"explain_batch": explain, **methods})


def _quantus_sensitivity(case: Case, *, samples: int, noise: float) -> float:
    return _with_our_noise("MaxSensitivity", case, list(range(samples)), noise, {})


@register_metric(
    "max_sensitivity", family="Robustness", better="lower", title="Sens.", uses=(),
    quantus=_quantus_sensitivity, scorer=over_noise, work=_noisy_maps, screening=SCREENED,
    reference="Yeh et al. 2019",
    differs=["The noise is in [0, 1] units, so that it is the same for every model."],
)  # fmt: skip
def max_sensitivity(
    noisy: Noisy, *, samples: Samples = 200, noise: PositiveFloat = 0.05
) -> tuple[Tensor, Tensor]:
    """Largest ‖e′−e‖/‖e‖ of the map e under uniform noise of ±`noise` on each colour value, not clipped."""
    map_ = noisy.case.map.double()
    changes = (noisy.maps - map_).flatten(1).norm(dim=1) / map_.norm()
    return changes, torch.ones_like(changes, dtype=torch.bool)


def _quantus_stability(case: Case, *, samples: int, noise: float, floor: float) -> Score:
    _ = case.map
    kept = [sample for sample in range(samples) if keeps_prediction(case, noisy_probe(case, [sample], noise))]
    if not kept:
        return Score(None, "prediction_changed", samples)

    def floored(*arrays: Any) -> Any:
        features, noisy_features, map_, maps = (torch.tensor(np.asarray(array)) for array in arrays)
        return stability(map_, maps, features, noisy_features, floor).numpy()

    # Quantus has no floor, so with one it lends only its loop.
    methods = {"relative_representation_stability_objective": floored} if floor else {}
    options = {"return_nan_when_prediction_changes": False}
    value = _with_our_noise("RelativeRepresentationStability", case, kept, noise, options, **methods)
    return Score(float(value), left_out=samples - len(kept))


@register_metric(
    "relative_representation_stability", family="Robustness", better="lower", title="RRS", summary="median",
    uses=(), quantus=_quantus_stability, scorer=over_noise, work=_noisy_maps, screening=SCREENED,
    reference="Agarwal et al. 2022",
    differs=[
        "The noise has both signs; Quantus only brightens.",
        "A sample that changes the prediction is left out and counted, where Quantus gives NaN.",
        "A divisor is at least `floor` times its tensor's root mean square, or rounding decides the value. "
        "`floor: 0` is Quantus's formula.",
    ],
)  # fmt: skip
def relative_representation_stability(
    noisy: Noisy, *, samples: Samples = 200, noise: PositiveFloat = 0.05, floor: NonNegativeFloat = 0.01
) -> tuple[Tensor, Tensor]:
    """Largest ‖(e−e′)/e‖ / ‖(l−l′)/l‖ on the same noisy images, l being the pooled features."""
    case, copies = noisy
    values = stability(case.map, noisy.maps, case.probe.pooled, copies.pooled, floor)
    return values, keeps_prediction(case, copies)
