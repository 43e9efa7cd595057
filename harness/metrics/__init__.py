"""Metrics: each gives one value for one image, model and explainer."""

from adapters import Undefined
from harness.metrics import builtin  # noqa: F401  (they register themselves)
from harness.metrics.case import Case
from harness.metrics.metric import METRICS, Metric, register_metric
from harness.metrics.score import Curve, Score

__all__ = ["METRICS", "Case", "Curve", "Metric", "Score", "Undefined", "register_metric"]
