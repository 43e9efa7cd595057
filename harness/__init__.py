"""Which saliency method, and which model, can you trust?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from harness import quantus
from harness.api import classifier, evaluate, explain, plan, plot, run, score
from harness.refusal import Refusal

if TYPE_CHECKING:
    from harness.data import register_dataset
    from harness.metrics import Case, Undefined, register_metric

__all__ = [
    "Case",
    "Refusal",
    "Undefined",
    "classifier",
    "evaluate",
    "explain",
    "plan",
    "plot",
    "quantus",
    "register_dataset",
    "register_metric",
    "run",
    "score",
]


def __getattr__(name: str) -> Any:
    """What plug-ins import needs torch, and `harness --help` should not."""
    if name not in __all__:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(import_module("harness.data" if name == "register_dataset" else "harness.metrics"), name)
