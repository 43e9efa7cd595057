"""Which saliency method, and which model, can you trust? One suite goes in, a leaderboard comes out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from harness.api import plan, run
from harness.refusal import Refusal

if TYPE_CHECKING:
    from harness.data import register_dataset
    from harness.metrics import Case, Undefined, register_metric

__all__ = ["Case", "Refusal", "Undefined", "plan", "register_dataset", "register_metric", "run"]


def __getattr__(name: str) -> Any:
    """What plug-ins import needs torch, and `harness --help` should not."""
    if name not in __all__:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(import_module("harness.data" if name == "register_dataset" else "harness.metrics"), name)
