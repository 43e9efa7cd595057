"""Metrics: each gives one value for one image, model and explainer."""

from harness.metrics import complexity, faithfulness, localisation, robustness  # noqa: F401  (they register themselves)
from harness.metrics.case import Case, Undefined
from harness.metrics.metric import METRICS, Metric, register_metric

__all__ = ["METRICS", "Case", "Metric", "Undefined", "register_metric"]
