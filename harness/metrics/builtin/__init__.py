"""The metrics that ship, a file for each question that they ask. Quantus's have their snake_case names."""

from harness.metrics.builtin import (  # noqa: F401  (they register themselves)
    agreement,
    axioms,
    complexity,
    correlation,
    deletion,
    effects,
    flipping,
    localisation,
    mprt,
    overlap,
    random_logit,
    randomisation,
    refused,
    road,
    roar,
    selectivity,
    sensitivity,
    stability,
)
