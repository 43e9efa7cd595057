"""Does the map keep the promises that attribution methods make?"""

from functools import partial
from typing import Annotated, Any

import torch
from pydantic import AfterValidator, PositiveFloat
from torch import Tensor

from adapters import EXPLAINERS, Undefined
from adapters.baselines import Baseline, Hider, averaged, draws_of
from harness.metrics.case import Case
from harness.metrics.metric import Workload, register_metric
from harness.metrics.regions import STEP_DIFFERS, Step, on_host, step_count, step_size, steps_fit
from harness.metrics.removal import mean_over, outputs_without_each, probability, untouched
from harness.metrics.similarity import prepared
from model_zoo import Classifier
from model_zoo.copying import copy_of

REWRITING = {"plain_layers", "relu"}
"""Explainers that need these traits work on a rewritten copy of the bare network."""


def closeness(a: Tensor, b: Tensor) -> Tensor:
    """1 − ‖a − b‖ / (‖a‖ + ‖b‖): 1 for equals, 0 for opposites, at any scale."""
    total = a.norm() + b.norm()
    return 1 - (a - b).norm() / total if total else torch.ones(())


@register_metric(
    "completeness", family="Axiomatic", better="higher", title="Complete", uses=(),
    work=lambda options, _: Workload(forward_once=1 + draws_of(options["baseline"])),
    reference="Sundararajan et al. 2017",
    across_models="value", quantus_values="redefined",
    differs=[
        "A degree from 0 to 1: Quantus tests the normalised map for exact equality, which no map meets.",
        "The baseline is `neutral`, where Integrated Gradients starts, and covers all three colours.",
    ],
)  # fmt: skip
def completeness(case: Case, *, baseline: Baseline = "neutral") -> Tensor:
    """1 − |s − d| / (|s| + |d|), s being the map's sum and d the logit's rise from the baseline."""
    total, everything = case.map.double().sum(), torch.ones_like(case.image[:1], dtype=torch.bool)

    def rise(hider: Hider) -> Tensor:
        ends = torch.cat([hider(everything), case.image[None]])
        return case.probe.target_logits(2, lambda batch: ends[batch]).double().diff()[0]

    return closeness(
        total, case.shared(("rise", repr(baseline)), lambda: averaged(case.probe, baseline, rise))
    )


def _strip_work(options: dict[str, Any], size: int) -> Workload:
    return Workload(forward_once=step_count(options, size) * draws_of(options["baseline"]))


@register_metric(
    "non_sensitivity", family="Axiomatic", better="lower", title="Non-sens.", uses=(), check=steps_fit,
    work=_strip_work, reference="Nguyen and Martínez 2020",
    across_models="value", quantus_values="redefined",
    differs=[f"{STEP_DIFFERS} Quantus crashes on larger steps; ours are strips in raster order."],
)  # fmt: skip
def non_sensitivity(
    case: Case, *, features_in_step: Step = None, eps: PositiveFloat = 1e-5, baseline: Baseline = "black"
) -> Tensor:
    """Number of strips that the map calls irrelevant but the probability depends on, or the reverse."""
    magnitudes = prepared(on_host(case, abs=True), normalise=True).flatten()
    step = step_size(features_in_step, len(magnitudes))
    strips = torch.arange(len(magnitudes)) // step
    peaks = magnitudes.new_zeros(int(strips[-1]) + 1).scatter_reduce(0, strips, magnitudes, "amax")
    outputs = case.shared(
        ("without strips", step, repr(baseline)),
        lambda: outputs_without_each(case, strips.view(case.image.shape[1:]), baseline, probability),
    )
    whole = untouched(case, probability)
    return mean_over(outputs, lambda each: (((each - whole).abs() < eps) != (peaks < eps)).double().sum())


def _twin(model: Classifier, shift: float) -> Classifier:
    """Gives for a shifted image what the model gives for the image."""
    twin, colour = copy_of(model), model.encode.neutral
    offset = model.encode(colour + shift) - model.encode(colour)
    twin.network.register_forward_pre_hook(lambda _, inputs: inputs[0] - offset)
    return twin


def _not_zero(shift: float) -> float:
    if not shift:
        raise ValueError("every map passes without a shift. Use another value.")
    return shift


@register_metric(
    "input_invariance", family="Axiomatic", better="higher", title="Invar.", uses=(),
    work=lambda *_: Workload(maps=1), reference="Kindermans et al. 2017",
    across_models="value", quantus_values="redefined",
    differs=[
        "The network takes the shift off before its first layer: Quantus changes that layer's bias, which "
        "most networks lack and which is wrong at padded borders. Explainers that rewrite the network, such "
        "as `lrp`, get no value.",
        "A degree from 0 to 1: any map of small values meets Quantus's absolute tolerance.",
        "The shift is in [0, 1] units, about Quantus's −1 on normalised input.",
    ],
)  # fmt: skip
def input_invariance(
    case: Case, *, input_shift: Annotated[float, AfterValidator(_not_zero)] = -0.25
) -> Tensor:
    """1 − ‖e′−e‖ / (‖e′‖ + ‖e‖) when a constant is added to the image and the network takes it off again."""
    map_ = case.map.double()
    if EXPLAINERS[case.explainer].needs_with(case.options) & REWRITING:
        raise Undefined("rewritten_network")
    twin = case.model.derived(f"shifted by {input_shift}", partial(_twin, case.model, input_shift))
    shifted = case.beside(case.image[None] + input_shift, list(case.probe.seeds)).with_model(twin)
    return closeness(map_, case.explain(case.shared(("shifted", input_shift), lambda: shifted))[0].double())
