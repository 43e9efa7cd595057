"""Finding the weights that release 0.1 trained for a `file.py:function` network.

Its key hashed the file's text, torch's printout of the network and the layers that it had found, so it
cannot be made again. The store still lists those hashes, and the logits that the trained weights gave.
"""

import json
from collections.abc import Callable

import numpy as np

from harness.store.digests import digest
from harness.store.results import Store


def network_hashes(store: Store, title: str) -> list[str]:
    """Of every classifier, trained or not, that release 0.1 built with the function of this name."""
    records = map(json.loads, store.database.starting_with(b'{"digest": '))
    return sorted({r["digest"] for r in records if r["title"] == title and "description" not in r})


def is_contradicted(
    store: Store, hashes: list[str], arithmetic: str, image: str, logits: Callable[[], np.ndarray]
) -> bool:
    """Whether logits of this image are stored, and none are what today's code gives."""
    keys = (digest("logits", digest(network, arithmetic), image) for network in hashes)
    if not (stored := [np.frombuffer(found, "<f4") for key in keys if (found := store.get_bytes(key))]):
        return False
    now = logits()
    return not any(len(old) == len(now) and abs(old - now).max() <= 1e-3 * abs(old).max() for old in stored)
