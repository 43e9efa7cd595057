"""Turn a classifier and images into maps."""

from adapters import cams, controls, gradients, inherent  # noqa: F401  (they register themselves)
from adapters.explainer import EXPLAINERS, Explainer, register
from adapters.probe import Probe

__all__ = ["EXPLAINERS", "Explainer", "Probe", "register"]
