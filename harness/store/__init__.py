"""Everything a run has computed, each result under the hash of all that decides it."""

from harness.store.digests import digest, file_digest
from harness.store.results import Store, open_store

__all__ = ["Store", "digest", "file_digest", "open_store"]
