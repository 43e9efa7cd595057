"""Axiomatic: does the map keep the promises that attribution methods make?"""

from functools import partial
from typing import Annotated, Any

import torch
from pydantic import AfterValidator, PositiveFloat
from torch import Tensor

from adapters import EXPLAINERS, Undefined
from adapters.baselines import Baseline, Imputer, averaged, draws_of
from harness.metrics.case import Case, map_on_cpu
from harness.metrics.maps import prepared
from harness.metrics.metric import Workload, register_metric
from harness.metrics.removal import (
    STEP_DIFFERS,
    StepSize,
    check_step_size,
    mean_over_draws,
    original_output,
    outputs_without_each,
    probability,
    step_count,
    step_size,
)
from model_zoo import Classifier
from model_zoo.copying import copy_of
from model_zoo.devices import in_double
from model_zoo.shapes import (
    Size,
)

REWRITING_TRAITS = {"plain_layers", "relu"}
"""Explainers that need these traits work on a rewritten copy of the bare network."""

_register = partial(
    register_metric, family="Axiomatic", uses=(), across_models="value", quantus_values="redefined",
)  # fmt: skip


def closeness(a: Tensor, b: Tensor) -> Tensor:
    """1 − ‖a − b‖ / (‖a‖ + ‖b‖): 1 for equals, 0 for opposites, at any scale."""
    total = a.norm() + b.norm()
    return 1 - (a - b).norm() / total if total else torch.ones(())


@_register(
    "completeness", title="Completeness", better="higher",
    workload=lambda options, _: Workload(forward_once=1 + draws_of(options["baseline"])),
    reference="Sundararajan et al. 2017",
    differences=[
        "A degree from 0 to 1: Quantus tests the normalised map for exact equality, which no map meets.",
        "The baseline is `neutral`, where Integrated Gradients starts, and covers all three colours.",
    ],
    meaning="How nearly the map's values add up to the model's answer.",
)  # fmt: skip
def completeness(case: Case, *, baseline: Baseline = "neutral") -> Tensor:
    """How nearly the map sums to the logit's rise from the baseline to the image.

    1 − |s − d| / (|s| + |d|), s being the sum and d the rise.
    """
    total, everything = in_double(case.map).sum(), torch.ones_like(case.image[:1], dtype=torch.bool)

    def rise(imputer: Imputer) -> Tensor:
        ends = torch.cat([imputer(everything), case.image[None]])
        return in_double(case.probe.target_logits(2, lambda batch: ends[batch])).diff()[0]

    return closeness(
        total, case.shared(("rise", repr(baseline)), lambda: averaged(case.probe, baseline, rise))
    )


def _strip_workload(options: dict[str, Any], size: Size) -> Workload:
    return Workload(forward_once=step_count(options, size) * draws_of(options["baseline"]))


@_register(
    "non_sensitivity", title="Non-sensitivity", better="lower", check=check_step_size,
    workload=_strip_workload, reference="Nguyen and Martínez 2020", needs_classes=True,
    differences=[f"{STEP_DIFFERS} Quantus crashes on larger steps; ours are strips in raster order."],
    meaning="How often map and model disagree on whether a strip matters; not diagnostic sensitivity.",
)  # fmt: skip
def non_sensitivity(
    case: Case, *, features_in_step: StepSize = None, eps: PositiveFloat = 1e-5, baseline: Baseline = "black"
) -> Tensor:
    """Number of strips of pixels on which the map and the model disagree about whether they matter at all."""
    magnitudes = prepared(map_on_cpu(case, abs=True)[None], normalise=True).flatten()
    step = step_size(features_in_step, len(magnitudes))
    strips = torch.arange(len(magnitudes)) // step
    peaks = magnitudes.new_zeros(int(strips[-1]) + 1).scatter_reduce(0, strips, magnitudes, "amax")
    outputs = case.shared(
        ("without strips", step, repr(baseline)),
        lambda: outputs_without_each(case, strips.view(case.image.shape[1:]), baseline, probability),
    )
    whole = original_output(case, probability)
    return mean_over_draws(
        outputs, lambda each: (((each - whole).abs() < eps) != (peaks < eps)).double().sum()
    )


def _unshifting_copy(model: Classifier, shift: float) -> Classifier:
    """A copy that gives for a shifted image what the model gives for the image itself."""
    copy, colour = copy_of(model), model.encode.neutral
    offset = model.encode(colour + shift) - model.encode(colour)
    copy.network.register_forward_pre_hook(lambda _, inputs: inputs[0] - offset)
    return copy


def _not_zero(shift: float) -> float:
    if not shift:
        raise ValueError("every map passes without a shift. Use another value.")
    return shift


@_register(
    "input_invariance", title="Input invariance", better="higher", workload=lambda *_: Workload(maps=1),
    reference="Kindermans et al. 2017",
    differences=[
        "The network takes the shift off before its first layer: Quantus changes that layer's bias, which "
        "most networks lack and which is wrong at padded borders. Explainers that rewrite the network, such "
        "as `lrp`, get no value.",
        "A degree from 0 to 1: any map of small values meets Quantus's absolute tolerance.",
        "The shift is in [0, 1] units, about Quantus's −1 on normalised input.",
    ],
    meaning="Whether the map stays the same under a change of brightness that the model ignores.",
)  # fmt: skip
def input_invariance(
    case: Case, *, input_shift: Annotated[float, AfterValidator(_not_zero)] = -0.25
) -> Tensor:
    """How nearly the map stays the same when a constant is added to the image and the network undoes it.

    1 − ‖e′−e‖ / (‖e′‖ + ‖e‖).
    """
    map_ = in_double(case.map)
    if EXPLAINERS[case.explainer].needs_with(case.options) & REWRITING_TRAITS:
        raise Undefined("rewritten_network")
    copy = case.model.derived(f"shifted by {input_shift}", partial(_unshifting_copy, case.model, input_shift))
    shifted = case.beside(case.image[None] + input_shift, list(case.probe.seeds)).with_model(copy)
    return closeness(map_, in_double(case.explain(case.shared(("shifted", input_shift), lambda: shifted))[0]))
