"""Everything a run has computed, each result under the hash of all that decides it."""

from harness.store.digests import digest
from harness.store.results import Store, open_store
from reports.publishing import file_digest

__all__ = ["Store", "digest", "file_digest", "open_store"]
