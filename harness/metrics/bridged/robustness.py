"""Robustness: does the map stay put when the image barely changes?"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any
from weakref import WeakKeyDictionary

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional

from adapters import Probe
from adapters.options import OptionError
from adapters.passes import batches
from harness.metrics.bridge import as_batch, through_quantus
from harness.metrics.case import Case
from harness.metrics.metric import Work, register_metric
from harness.metrics.noise import Noisy, by_mean, gaussian_probe, keeps_prediction, over_noise
from harness.metrics.robustness import QUANTUS_EPSILON, SCREENED_SAMPLES, Samples, relative_change, stability
from harness.metrics.score import Curve, Score
from model_zoo.seeding import CPU

UNITS = "The noise is in [0, 1] units, about Quantus's on normalised input."
RELATIVE = [
    "Noise, changed predictions and `floor` are as for `relative_representation_stability`.",
]


noisily: Callable[..., Any] = partial(
    register_metric, family="Robustness", better="lower", uses=(), scorer=over_noise,
    work=lambda options, _: Work(maps=options["nr_samples"]), screening={"nr_samples": SCREENED_SAMPLES},
)  # fmt: skip


def _of_each(name: str, case: Case, copies: Probe, **options: Any) -> Tensor:
    """Quantus's value for each changed image alone. Their maps are made in one batch."""

    def of(image: Tensor, map_: Tensor) -> float:
        given = options | {"nr_samples": 1, "perturb_func": lambda **_: as_batch(image)}
        return through_quantus(name, case, options=given, explain=lambda _: map_)

    return torch.tensor(list(map(of, copies.images, case.explain(copies))))


def _all_count(values: Tensor) -> tuple[Tensor, Tensor]:
    return values, torch.ones_like(values, dtype=torch.bool)


@noisily("avg_sensitivity", title="Avg. Sens.", reference="Yeh et al. 2019", differs=[UNITS])
@by_mean
def avg_sensitivity(
    noisy: Noisy,
    *,
    nr_samples: Samples = 200,
    lower_bound: PositiveFloat = 0.05,
    abs: bool = False,
    normalise: bool = False,
) -> tuple[Tensor, Tensor]:
    """Mean ‖e′−e‖ / ‖e‖ under uniform noise of ±`lower_bound`."""
    return _all_count(_of_each("AvgSensitivity", *noisy, abs=abs, normalise=normalise))


@noisily(
    "local_lipschitz_estimate",
    title="Lipschitz",
    reference="Alvarez-Melis and Jaakkola 2018",
    differs=[UNITS],
)
def local_lipschitz_estimate(
    noisy: Noisy,
    *,
    nr_samples: Samples = 200,
    perturb_std: PositiveFloat = 0.025,
    perturb_mean: float = 0.0,
    abs: bool = False,
    normalise: bool = True,
) -> tuple[Tensor, Tensor]:
    """Largest ‖e′−e‖ / ‖x′−x‖ under Gaussian noise, each map divided by its largest magnitude."""
    case, uniform = noisy
    # All explainers share a batch's Gaussian copies, which are dropped with its uniform ones.
    known: Any = case.shared(("gaussian", perturb_mean, perturb_std), WeakKeyDictionary)
    if uniform not in known:
        known[uniform] = gaussian_probe(case, uniform.seeds, perturb_mean, perturb_std)
    return _all_count(_of_each("LocalLipschitzEstimate", case, known[uniform], abs=abs, normalise=normalise))


@noisily(
    "relative_input_stability",
    title="RIS",
    summary="median",
    reference="Agarwal et al. 2022",
    differs=RELATIVE,
)
def relative_input_stability(
    noisy: Noisy, *, nr_samples: Samples = 200, noise: PositiveFloat = 0.05, floor: NonNegativeFloat = 0.01
) -> tuple[Tensor, Tensor]:
    """Largest ‖(e−e′)/e‖ / ‖(x−x′)/x‖ under uniform noise."""
    case, copies = noisy
    values = stability(case.map, noisy.maps, case.image, copies.images, floor)
    return values, keeps_prediction(case, copies)


@noisily(
    "relative_output_stability",
    title="ROS",
    summary="median",
    reference="Agarwal et al. 2022",
    differs=RELATIVE,
)
def relative_output_stability(
    noisy: Noisy, *, nr_samples: Samples = 200, noise: PositiveFloat = 0.05, floor: NonNegativeFloat = 0.01
) -> tuple[Tensor, Tensor]:
    """Largest ‖(e−e′)/e‖ / ‖h−h′‖ under uniform noise, h being the logits."""
    case, copies = noisy
    changes = relative_change(case.map, noisy.maps, floor)
    moves = (copies.logits - case.probe.logits).norm(dim=1).clamp(min=QUANTUS_EPSILON)
    return changes / moves, keeps_prediction(case, copies)


def _shifts(steps: int, size: int) -> list[int]:
    """Quantus's, less those that move the image not at all or wholly out of sight."""
    stride = (2 * size + 1) // steps
    return [shift for step in range(1, steps + 1) if 0 < abs(shift := step * stride - size) < size]


def _shifts_fit(options: dict[str, Any], size: int) -> None:
    if not _shifts(options["nr_steps"], size):
        raise OptionError("nr_steps", f"a step is at least a pixel. Use at most {2 * size + 1}.")


@register_metric(
    "continuity", family="Robustness", better="lower", title="Contin.", uses=(), check=_shifts_fit,
    work=lambda options, size: Work(maps=len(_shifts(options["nr_steps"], size))),
    axes=("Shift, as a share of the width", "Change of the map"), reference="Montavon et al. 2018",
    differs=[
        "The shift by 0 is left out: Quantus divides by 1e-9 there, so any rounding decides the score. So is "
        "the shift that leaves no image."
    ],
)  # fmt: skip
def continuity(
    case: Case, *, nr_steps: Annotated[int, Field(ge=3)] = 28, abs: bool = True, normalise: bool = True
) -> Score:
    """Largest ‖e′−e‖₁ / ‖x′−x‖ as the image slides sideways over black, each map divided by its peak."""
    from quantus import distance_manhattan

    size = len(case.map)
    shifts, options = torch.tensor(_shifts(nr_steps, size)), {"abs": abs, "normalise": normalise}

    def changes(some: list[int]) -> Tensor:
        images = torch.stack([functional.pad(case.image, (shift, -shift)) for shift in some])
        copies = case.beside(images, [case.seed("shift", shift) for shift in some])
        return _of_each("LocalLipschitzEstimate", case, copies, norm_numerator=distance_manhattan, **options)

    curve = torch.cat([changes(shifts[b].tolist()) for b in batches(len(shifts), case.probe.batch_size, CPU)])
    return Score(float(curve.max()), curves=[Curve.of("map", shifts / size, curve)])
