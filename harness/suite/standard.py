"""The explainers, metrics and cohort of a suite that names none."""

from typing import Any

from harness.suite.schema import ExplainerSpec, MetricSpec, ModelSpec, Suite

VERDICT_METRIC = "added_faithfulness"
NO_MODEL = "maps"
"""What stands in the tables' `model` column where finished maps are scored without one."""
EXPLAINERS: dict[str, dict[str, Any]] = {
    "gradient": {},
    "input_x_gradient": {},
    "integrated_gradients": {},
    "smoothgrad": {},
    "guided_backprop": {},
    "gradcam": {},
    "gradcam_plus_plus": {},
    "layercam": {"layer": "middle"},
    "occlusion": {"window": 0.25},
    "lrp": {},
    "attention_rollout": {},
    "attention_relevance": {},
    "bcos": {},
}
"""Those that users expect and that cost under about 100 passes. Each is used where it applies."""
METRICS = [VERDICT_METRIC, "single_deletion", "sparseness"]
MASK_METRICS = ["attribution_localisation", "pointing_game"]
FIXED_LIMIT = 100


def with_standard(suite: Suite, *, has_masks: bool) -> Suite:
    """The suite with all that it leaves open filled in."""
    filled: dict[str, Any] = {}
    has_model = any(model.arch for model in suite.models.values())
    if not has_model:
        filled["models"] = {NO_MODEL: ModelSpec(arch="")}
    if "explainers" not in suite.model_fields_set:
        filled["explainers"] = {name: ExplainerSpec(**options) for name, options in EXPLAINERS.items()}
    if "metrics" not in suite.model_fields_set:
        names = (METRICS if has_model else ["sparseness"]) + MASK_METRICS * has_masks
        filled["metrics"] = {name: MetricSpec() for name in names}
    suite = suite.model_copy(update=filled)
    cohort: dict[str, Any] = {} if has_model else {"select": "all", "target": "label"}
    if suite.cohort.limit is None:
        cohort["limit"] = "auto" if has_verdict(suite) else FIXED_LIMIT
    return suite.model_copy(update={"cohort": suite.cohort.model_copy(update=cohort)})


def has_verdict(suite: Suite) -> bool:
    return any((metric.method or label) == VERDICT_METRIC for label, metric in suite.metrics.items())
