"""How far does the map move when the image barely changes?"""

from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn import functional

from adapters import Probe
from adapters.options import OptionError
from adapters.passes import batches
from harness.metrics.bridge import noise_through_quantus
from harness.metrics.case import Case
from harness.metrics.metric import Workload, register_metric
from harness.metrics.noise import Gaussian, Samples, Stream, Uniform, noisily
from harness.metrics.score import Curve, Score
from harness.metrics.similarity import prepared
from model_zoo.seeding import CPU

UNITS = "The noise is in [0, 1] units, about Quantus's on normalised input."
LEAST_DISTANCE = 1e-10
Prepare = Callable[[Tensor], Tensor]


def _changes(case: Case, prepare: Prepare, _copies: Probe, maps: Tensor) -> Tensor:
    """‖e′−e‖ / ‖e‖."""
    map_ = prepare(case.map)
    return (prepare(maps) - map_).flatten(1).norm(dim=1) / map_.norm()


def _slopes(case: Case, prepare: Prepare, copies: Probe, maps: Tensor, norm: int = 2) -> Tensor:
    """‖e′−e‖ / ‖x′−x‖."""
    distances = (copies.images - case.image).flatten(1).double().norm(dim=1)
    return (prepare(maps) - prepare(case.map)).flatten(1).norm(norm, dim=1) / (distances + LEAST_DISTANCE)


def _quantus_sensitivity(case: Case, *, samples: int, noise: float) -> float:
    return noise_through_quantus("MaxSensitivity", case, list(range(samples)), Uniform(noise), {})


@noisily(
    "max_sensitivity", "samples", title="Sens.", quantus=_quantus_sensitivity, reference="Yeh et al. 2019",
    across_models="value", quantus_values="redefined",
    differs=["The noise is in [0, 1] units, so that it is the same for every model."],
)  # fmt: skip
def max_sensitivity(case: Case, *, samples: Samples = 200, noise: PositiveFloat = 0.05) -> Stream:
    """Largest ‖e′−e‖/‖e‖ of the map e under uniform noise of ±`noise` on each colour value, not clipped."""
    return Stream(Uniform(noise), samples, partial(_changes, case, prepared))


@noisily(
    "avg_sensitivity", "nr_samples", title="Avg. Sens.", reference="Yeh et al. 2019", differs=[UNITS],
    across_models="value", quantus_values="redefined",
)  # fmt: skip
def avg_sensitivity(
    case: Case,
    *,
    nr_samples: Samples = 200,
    lower_bound: PositiveFloat = 0.05,
    abs: bool = False,
    normalise: bool = False,
) -> Stream:
    """Mean ‖e′−e‖ / ‖e‖ under uniform noise of ±`lower_bound`."""
    prepare = partial(prepared, abs=abs, normalise=normalise)
    return Stream(Uniform(lower_bound), nr_samples, partial(_changes, case, prepare), reduce=fmean)


@noisily(
    "local_lipschitz_estimate", "nr_samples", title="Lipschitz", reference="Alvarez-Melis and Jaakkola 2018",
    across_models="value", quantus_values="redefined",
    differs=[UNITS],
)  # fmt: skip
def local_lipschitz_estimate(
    case: Case,
    *,
    nr_samples: Samples = 200,
    perturb_std: PositiveFloat = 0.025,
    perturb_mean: float = 0.0,
    abs: bool = False,
    normalise: bool = True,
) -> Stream:
    """Largest ‖e′−e‖ / ‖x′−x‖ under Gaussian noise, each map divided by its largest magnitude."""
    prepare = partial(prepared, abs=abs, normalise=normalise)
    return Stream(Gaussian(perturb_mean, perturb_std), nr_samples, partial(_slopes, case, prepare))


def _shifts(steps: int, size: int) -> list[int]:
    """Quantus's, less those that move the image not at all or wholly out of sight."""
    stride = (2 * size + 1) // steps
    return [shift for step in range(1, steps + 1) if 0 < abs(shift := step * stride - size) < size]


def _shifts_fit(options: dict[str, Any], size: int) -> None:
    if not _shifts(options["nr_steps"], size):
        raise OptionError("nr_steps", f"a step is at least a pixel. Use at most {2 * size + 1}.")


@register_metric(
    "continuity", family="Robustness", better="lower", title="Contin.", uses=(), check=_shifts_fit,
    work=lambda options, size: Workload(maps=len(_shifts(options["nr_steps"], size))),
    axes=("Shift, as a share of the width", "Change of the map"), reference="Montavon et al. 2018",
    across_models="value", quantus_values="redefined",
    differs=[
        "The shift by 0 is left out: Quantus divides by 1e-9 there, so any rounding decides the score. So is "
        "the shift that leaves no image."
    ],
)  # fmt: skip
def continuity(
    case: Case, *, nr_steps: Annotated[int, Field(ge=3)] = 28, abs: bool = True, normalise: bool = True
) -> Score:
    """Largest ‖e′−e‖₁ / ‖x′−x‖ as the image slides sideways over black, each map divided by its peak."""
    size = len(case.map)
    shifts, prepare = torch.tensor(_shifts(nr_steps, size)), partial(prepared, abs=abs, normalise=normalise)

    def slopes(some: list[int]) -> Tensor:
        images = torch.stack([functional.pad(case.image, (shift, -shift)) for shift in some])
        copies = case.beside(images, [case.seed("shift", shift) for shift in some])
        return _slopes(case, prepare, copies, case.explain(copies), norm=1).cpu()

    curve = torch.cat([slopes(shifts[b].tolist()) for b in batches(len(shifts), case.probe.batch_size, CPU)])
    return Score(float(curve.max()), curves=[Curve.of("map", shifts / size, curve)])
