"""A suite with everything that it names looked up and checked: explainers, metrics, weights and data."""

from harness.study.opening import Study, open_study

__all__ = ["Study", "open_study"]
