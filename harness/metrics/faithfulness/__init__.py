"""Faithfulness: does the model depend on the pixels that the map marks?"""

from harness.metrics.faithfulness import cell_drops, correlations, curves, road, selectivity  # noqa: F401
