"""Everything a run has computed, each result under the hash of all that decides it."""

from harness.store.results import MemoryStore, Store, open_store

__all__ = ["MemoryStore", "Store", "open_store"]
