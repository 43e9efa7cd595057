"""Faithfulness: does the model depend on the pixels that the map marks?"""

from harness.metrics.faithfulness import correlations, curves, road, selectivity  # noqa: F401
