"""Complexity: is the map concise?"""

from pydantic import NonNegativeFloat

from harness.metrics.case import Case
from harness.metrics.metric import register_metric
from harness.quantus.loops import require_quantus, through_quantus


@register_metric(
    "sparseness", family="Complexity", better="higher", title="Sparse.", uses=(), check=require_quantus,
    always_in_quantus=True, reference="Chalasani et al. 2020", across_models="value", quantus_values="same",
    needs_model=False,
)  # fmt: skip
def sparseness(case: Case) -> float:
    """How much of the attribution is concentrated in few pixels.

    The Gini index of the map's magnitudes.
    """
    return through_quantus("Sparseness", case)


@register_metric(
    "complexity", family="Complexity", better="lower", title="Complex.", uses=(), check=require_quantus,
    always_in_quantus=True, reference="Bhatt et al. 2020", across_models="value", quantus_values="same",
    needs_model=False,
)  # fmt: skip
def complexity(case: Case) -> float:
    """How widely the attribution is spread over the pixels.

    The entropy, in nats, of each pixel's share of the magnitudes.
    """
    return through_quantus("Complexity", case)


@register_metric(
    "effective_complexity", family="Complexity", better="lower", title="Eff. Complex.", uses=(),
    check=require_quantus, always_in_quantus=True, reference="Nguyen and Martínez 2020",
    across_models="value", quantus_values="same", needs_model=False,
)  # fmt: skip
def effective_complexity(case: Case, *, eps: NonNegativeFloat = 1e-5, normalise: bool = True) -> float:
    """Number of pixels whose magnitude is above `eps` times the largest."""
    return through_quantus("EffectiveComplexity", case, options={"eps": eps, "normalise": normalise})
