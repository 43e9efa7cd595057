"""The boundary with Quantus, which is imported only when one of its metrics is used."""

from harness.quantus.objects import from_quantus

__all__ = ["from_quantus"]
