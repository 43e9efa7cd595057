"""A trained network in a form that gives the same logits and input gradients for less work."""

from model_zoo.fast.fusing import Fused, fused
from model_zoo.fast.incremental import Incremental, can_follow

__all__ = ["Fused", "Incremental", "can_follow", "fused"]
