"""Turn a study's results into a Run: `assemble` makes one in memory, and `export` writes it to its folder."""

from harness.export.assembling import assemble
from harness.export.writing import export, export_early

__all__ = ["assemble", "export", "export_early"]
