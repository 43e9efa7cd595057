"""Quantus's metrics that give no value for one image, and what to use in their place."""

from harness.metrics.metric import METRICS

_NEIGHBOURS = (
    "it counts the other images in the call whose maps lie near this one, measured against the farthest "
    "pair, so an image's score changes with the cohort. Use road or faithfulness_correlation."
)

METRICS.refused |= {
    "sufficiency": _NEIGHBOURS,
    "batch_sufficiency": _NEIGHBOURS,
    "consistency": (
        "it compares images whose maps are equal once rounded, and no two images' maps are. Quantus's "
        "default reads five pixels and measures the balance of classes. Use avg_sensitivity."
    ),
    "model_parameter_randomisation": "it is Quantus's former name for mprt. Use mprt or randomisation.",
}
