"""Is the map concise?"""

from harness.metrics.bridge import through_quantus
from harness.metrics.case import Case
from harness.metrics.metric import register_metric


@register_metric("sparseness", family="Complexity", better="higher", title="Sparse.", uses=())
def sparseness(case: Case) -> float:
    """Gini index of the map's magnitudes."""
    return through_quantus("Sparseness", case)


@register_metric("complexity", family="Complexity", better="lower", title="Complex.", uses=())
def complexity(case: Case) -> float:
    """Entropy, in nats, of the magnitudes' shares."""
    return through_quantus("Complexity", case)
