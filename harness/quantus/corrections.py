"""Where Quantus 0.6's classes cannot be used as they are: what is refused, and what is mended.

A repair changes one private copy of a metric object, never Quantus or NumPy. It lets a call finish that
would crash or ignore the explainer, and moves no number that Quantus gives.
"""

from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
from torch import nn

from adapters import Undefined
from adapters.options import OptionError
from harness.metrics.metric import METRICS, Better

REFUSED = {
    "Sufficiency": METRICS.refused["sufficiency"],
    "BatchSufficiency": METRICS.refused["batch_sufficiency"],
    "Consistency": METRICS.refused["consistency"],
    "SensitivityN": "it correlates across the images of a call, so none has a value. Use sensitivity_n.",
    "ROAD": "it gives one curve for a whole set of images, and crashes on colour images. Use road.",
    "Focus": "its caller must build mosaics. Use focus, which builds them and calls this class.",
}


def is_a(metric: Any, *names: str) -> bool:
    """Whether the object is of one of these Quantus classes, or of a subclass."""
    import quantus

    return isinstance(metric, tuple(getattr(quantus, name) for name in names))


def is_quantus_own(cls: type) -> bool:
    return cls.__module__.startswith("quantus.")


def require_offered(cls: type) -> None:
    for base in filter(is_quantus_own, cls.__mro__):
        if base.__name__ in REFUSED:
            raise ValueError(f"quantus.{base.__name__} is not offered: {REFUSED[base.__name__]}")


def require_working_options(metric: Any) -> None:
    """Refuse an option that crashes only after thousands of passes, which no trial would reach."""
    if is_a(metric, "NonSensitivity") and is_quantus_own(type(metric)) and metric.features_in_step != 1:
        raise OptionError("features_in_step", "Quantus crashes unless it is 1. Use non_sensitivity for more.")


def direction_of(metric: Any) -> Better:
    """Whether higher or lower is better."""
    if (declared := getattr(metric, "score_direction", None)) is None:
        raise ValueError(
            f"{type(metric).__name__} does not say whether higher or lower is better. Give the class "
            "`score_direction = ScoreDirection.HIGHER` or `LOWER`, from quantus.helpers.enums."
        )
    declarer = next((cls for cls in type(metric).__mro__ if "score_direction" in vars(cls)), type(metric))
    # Quantus declares lower, but hiding the most relevant patches first should give the largest drop.
    if is_a(metric, "RegionPerturbation") and is_quantus_own(declarer) and metric.order != "lerf":
        return "higher"
    return getattr(declared, "value", declared)


def repair(metric: Any, network: nn.Module, classes: int, explain_func: Callable[..., Any]) -> None:
    """Mend this object for a call with this network and explainer."""
    from quantus.helpers import utils

    if is_a(metric, "IROF", "PixelFlipping"):  # Their areas call np.trapz, which NumPy no longer has.
        _rebind(metric, "evaluate_batch", utils=SimpleNamespace(**vars(utils) | {"calculate_auc": _area}))
    if is_a(metric, "IROF"):
        metric.perturb_func = partial(_in_all_channels, metric.perturb_func)
    if is_a(metric, "SmoothMPRT"):  # It calls quantus.explain in place of explain_func.
        _rebind(metric, "explain_smooth_batch_numpy", quantus=SimpleNamespace(explain=explain_func))
    if is_a(metric, "RandomLogit"):  # It assumes 1,000.
        metric.num_classes = min(metric.num_classes, classes)
    if is_a(metric, "InputInvariance"):
        first = next(network.children(), None)
        if not isinstance(first, nn.Conv2d) or first.bias is None:
            raise Undefined("no_bias_to_shift")


def _rebind(metric: Any, name: str, **replacements: Any) -> None:
    """Let this object's method see other values for some of its module's globals, if it is Quantus's."""
    method = getattr(type(metric), name)
    if is_quantus_own(method):
        function = FunctionType(
            method.__code__, method.__globals__ | replacements, name, method.__defaults__, method.__closure__
        )
        setattr(metric, name, MethodType(function, metric))


def _area(values: Any, dx: int = 1, batched: bool = False) -> Any:
    return np.trapezoid(values, dx=dx, axis=1 if batched else -1)


def _in_all_channels(perturb: Callable[..., Any], arr: Any, mask: Any) -> Any:
    """IROF makes a mask of one channel, and its own perturbation refuses that for a colour image."""
    return perturb(arr=arr, mask=np.broadcast_to(mask, arr.shape))
