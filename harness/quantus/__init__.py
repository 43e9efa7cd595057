"""Our explainers and metrics for a Quantus script, and Quantus's metrics for ours.

Quantus and torch are imported only when one of these is called.
"""

from collections.abc import Callable
from typing import Any

__all__ = ["explain_func", "metric"]


def explain_func(explainer: str, *, mean: Any = 0.0, std: Any = 1.0, **options: Any) -> Callable[..., Any]:
    """Make one of our explainers an `explain_func` for Quantus.

    Args:
        explainer: A name from `harness list explainers`.
        mean: With `std`, the normalisation that the inputs have been through. It tells explainers that hide
            pixels what black is.
        std: See `mean`.
        **options: The explainer's options. Those among Quantus's `explain_func_kwargs` override them.

    Returns:
        A function of `model`, `inputs` and `targets` that gives an array shaped (N, 1, H, W).

    Example:
        >>> explain = harness.quantus.explain_func("gradcam")
        >>> explain(model=network, inputs=images.numpy(), targets=labels.numpy()).shape
        (12, 1, 16, 16)
    """
    from harness.for_quantus import ExplainFunc

    return ExplainFunc(explainer, mean, std, options)


def metric(name: str, *, mean: Any = None, std: Any = None, **options: Any) -> Any:
    """Make one of our metrics a Quantus metric, to call as one or to give to `quantus.evaluate`.

    Args:
        name: A name from `harness list metrics`.
        mean: With `std`, the normalisation that `x_batch` has been through. Without them, it is in [0, 1].
        std: See `mean`.
        **options: The metric's options.

    Returns:
        A `quantus.Metric`. Its call gives a value for each image, NaN where there is none; `statuses` then
        says why.

    Example:
        >>> selectivity = harness.quantus.metric("selectivity", patch_size=8)
        >>> explain = harness.quantus.explain_func("gradient")
        >>> len(selectivity(network, images.numpy(), labels.numpy(), explain_func=explain))
        12
    """
    from harness.for_quantus import HarnessMetric

    return HarnessMetric(name, mean, std, options)
