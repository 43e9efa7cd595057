"""Is the map concise?"""

from pydantic import NonNegativeFloat

from harness.metrics.bridge import require_quantus, through_quantus
from harness.metrics.case import Case
from harness.metrics.metric import register_metric


@register_metric(
    "sparseness", family="Complexity", better="higher", title="Sparse.", uses=(),
    check=require_quantus, reference="Chalasani et al. 2020",
    across_models="value", quantus_values="same", needs_model=False,
)  # fmt: skip
def sparseness(case: Case) -> float:
    """Gini index of the map's magnitudes."""
    return through_quantus("Sparseness", case)


@register_metric(
    "complexity", family="Complexity", better="lower", title="Complex.", uses=(),
    check=require_quantus, reference="Bhatt et al. 2020",
    across_models="value", quantus_values="same", needs_model=False,
)  # fmt: skip
def complexity(case: Case) -> float:
    """Entropy, in nats, of the magnitudes' shares."""
    return through_quantus("Complexity", case)


@register_metric(
    "effective_complexity", family="Complexity", better="lower", title="Eff. Complex.", uses=(),
    check=require_quantus, reference="Nguyen and Martínez 2020",
    across_models="value", quantus_values="same", needs_model=False,
)  # fmt: skip
def effective_complexity(case: Case, *, eps: NonNegativeFloat = 1e-5, normalise: bool = True) -> float:
    """Number of pixels whose magnitude is above `eps` times the largest."""
    return through_quantus("EffectiveComplexity", case, options={"eps": eps, "normalise": normalise})
