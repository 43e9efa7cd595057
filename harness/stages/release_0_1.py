"""Finding the weights that release 0.1 trained for a `file.py:function` network.

Its key hashed the file's text, torch's printout of the network and the layers that it had found, so it
cannot be made again. The store still lists those hashes, and the logits that the trained weights gave.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from harness.digests import digest
from harness.refusal import Refusal
from model_zoo import Classifier
from model_zoo.training.loop import read_checkpoint

if TYPE_CHECKING:
    from harness.stages.models import Model


def earlier_training_key(model: "Model", key: str) -> str | None:
    """That release's key for the training that now has `key`, if the store has its weights or checkpoint."""
    store, alias = model.store, digest("trained as", key)
    if store.get(alias) is None:
        if earlier := _search(model):
            store.put(digest("taken over", earlier), True)
        store.put(alias, earlier or "")
    return store.get(alias) or None


def _search(model: "Model") -> str | None:
    records = map(json.loads, model.store.database.starting_with(b'{"digest": '))
    hashes = sorted(
        {r["digest"] for r in records if r["title"] == model.first_facts.title and "description" not in r}
    )
    for key in map(model.training_key, hashes):
        weights, checkpoint = model.store.file("weights", key, ".safetensors"), model.checkpoint(key)
        if (weights.is_file() or checkpoint.is_file()) and not model.store.get(digest("taken over", key)):
            untrained = model.untrained.build(model.data.trial_images)
            if untrained.frozen:  # That release trained frozen layers too.
                return None
            if (
                _gives_stored_logits(model, weights, hashes)
                if weights.is_file()
                else _fits(checkpoint, untrained)
            ):
                return key
    return None


def _fits(checkpoint: Path, classifier: Classifier) -> bool:
    states = (read_checkpoint(checkpoint) or {}).get("classifier", {}), classifier.state_dict()
    stored, own = ({key: value.shape for key, value in state.items()} for state in states)
    return stored == own


@torch.no_grad()
def _gives_stored_logits(model: "Model", weights: Path, hashes: list[str]) -> bool:
    """Whether today's code gives what was stored of the first test image, if anything was."""
    (image,), images = model.data.images.digests(model.data.test[:1]), model.data.trial_images
    try:
        now = model.source(weights, False).build(images)(images)[0].numpy()
    except Refusal:  # They no longer fit the network.
        return False
    keys = (digest("logits", digest(network, model.suite.arithmetic), image) for network in hashes)
    stored = [np.frombuffer(found, "<f4") for key in keys if (found := model.store.get_bytes(key))]
    return not stored or any(
        len(old) == len(now) and abs(old - now).max() <= 1e-3 * abs(old).max() for old in stored
    )
