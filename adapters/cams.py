"""Class activation maps, from the probe's shared pass."""

from torch import Tensor

from adapters.cost import SHARED
from adapters.explainer import register
from adapters.probe import Probe


@register("gradcam", tag="GC", needs=["feature_map"], cost=SHARED)
def gradcam(probe: Probe, *, layer: str = "features") -> Tensor:
    """A layer's channels weighted by their mean gradients, rectified."""
    weights = probe.activation_gradient(layer).mean((2, 3), keepdim=True)
    return (weights * probe.activation(layer)).sum(1).relu()
