"""The folders that a run and its reports are written into. Nothing here imports torch."""

from harness.folder.claiming import check_folder, claim

__all__ = ["check_folder", "claim"]
