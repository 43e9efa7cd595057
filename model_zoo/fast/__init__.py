"""A trained network in a form that gives the same logits and input gradients for less work."""

from model_zoo.fast.fusing import Fused, fused
from model_zoo.fast.incremental import BATCH_GAIN, Incremental, can_follow
from model_zoo.fast.lean_norms import lean

__all__ = ["BATCH_GAIN", "Fused", "Incremental", "can_follow", "fused", "lean"]
