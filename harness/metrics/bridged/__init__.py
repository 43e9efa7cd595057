"""Quantus's other metrics, under their snake_case names, a file a family."""

from harness.metrics.bridged import (  # noqa: F401  (they register themselves)
    axioms,
    effects,
    overlap,
    randomisation,
    refused,
    removal,
    robustness,
)
