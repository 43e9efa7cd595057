"""Complexity: is the map concise?"""

from functools import partial

from pydantic import NonNegativeFloat

from harness.metrics.case import Case
from harness.metrics.metric import register_metric
from harness.quantus.loops import require_quantus, through_quantus

_register = partial(
    register_metric, family="Complexity", uses=(), needs_model=False, across_models="value",
    quantus_values="same", always_in_quantus=True, check=require_quantus,
)  # fmt: skip


@_register(
    "sparseness", title="Sparseness", better="higher", reference="Chalasani et al. 2020",
    meaning="How much the map concentrates on a few pixels.",
)  # fmt: skip
def sparseness(case: Case) -> float:
    """How much of the attribution is concentrated in few pixels.

    The Gini index of the map's magnitudes.
    """
    return through_quantus("Sparseness", case)


@_register(
    "complexity", title="Complexity", better="lower", reference="Bhatt et al. 2020",
    meaning="How widely the map is spread over the image.",
)  # fmt: skip
def complexity(case: Case) -> float:
    """How widely the attribution is spread over the pixels.

    The entropy, in nats, of each pixel's share of the magnitudes.
    """
    return through_quantus("Complexity", case)


@_register(
    "effective_complexity", title="Effective complexity", better="lower",
    reference="Nguyen and Martínez 2020",
    meaning="How many pixels the map marks at all.",
)  # fmt: skip
def effective_complexity(case: Case, *, eps: NonNegativeFloat = 1e-5, normalise: bool = True) -> float:
    """Number of pixels whose magnitude is above `eps` times the largest."""
    return through_quantus("EffectiveComplexity", case, options={"eps": eps, "normalise": normalise})
