"""Turn a classifier and images into maps. `methods/` holds the explainers; the rest is what they stand on."""

from adapters import methods  # noqa: F401  (they register themselves)
from adapters.explainer import EXPLAINERS, Explainer, register
from adapters.maps import Undefined
from adapters.probe import Probe

__all__ = ["EXPLAINERS", "Explainer", "Probe", "Undefined", "register"]
