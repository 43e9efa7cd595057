"""Turn a classifier and images into maps."""

from adapters import (  # noqa: F401  (they register themselves)
    attention,
    bottleneck,
    cams,
    controls,
    deeplift,
    fullgrad,
    gradients,
    guided,
    inherent,
    masking,
    precomputed,
    rules,
    segments,
)
from adapters.explainer import EXPLAINERS, Explainer, register
from adapters.maps import Undefined
from adapters.probe import Probe

__all__ = ["EXPLAINERS", "Explainer", "Probe", "Undefined", "register"]
