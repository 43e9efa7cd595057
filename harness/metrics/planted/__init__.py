"""Ground truth: plant two marks, teach a copy of the model to read each, and see where its map points."""

from harness.metrics.planted import metric  # noqa: F401  (it registers itself)
