"""Metrics: a module for each family, and the machinery that they share."""

from adapters import Undefined
from harness.metrics import (  # noqa: F401  (they register themselves)
    agreement,
    axiomatic,
    complexity,
    faithfulness,
    localisation,
    planted,
    randomisation,
    robustness,
)
from harness.metrics.case import Case
from harness.metrics.metric import METRICS, Metric, register_metric
from harness.metrics.score import Curve, Score

__all__ = ["METRICS", "Case", "Curve", "Metric", "Score", "Undefined", "register_metric"]
