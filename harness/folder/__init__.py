"""Claim and lock a run's folder, for a run or for its reports. Nothing here imports torch."""

from harness.folder.claiming import check_folder, claim

__all__ = ["check_folder", "claim"]
