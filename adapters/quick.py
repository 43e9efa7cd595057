"""Passes through the fastest form of a classifier that computes the same."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from adapters.passes import batches, forward_batch_size
from adapters.provenance import ProvenanceLog
from model_zoo import Classifier
from model_zoo.fast import BATCH_GAIN, Fused, Incremental, can_follow, fused, lean


@dataclass(frozen=True)
class Stages:
    """A network as an affine map and all that follows it."""

    affine: Callable[[Tensor], Tensor]
    rest: Callable[[Tensor], Tensor]

    def __call__(self, encoded: Tensor) -> Tensor:
        return self.rest(self.affine(encoded))


class QuickPasses:
    """With `as_it_is`, the model itself runs: a plug-in may have changed it, or put hooks on it."""

    def __init__(self, model: Classifier, batch_size: int, provenance: ProvenanceLog) -> None:
        self.model, self.batch_size, self.provenance = model, batch_size, provenance
        self._incremental: Incremental | None = None

    def network(self, *, as_it_is: bool) -> Stages:
        return self._stages(self._fused(as_it_is))

    @torch.no_grad()
    def logits(self, count: int, images: Callable[[Tensor], Tensor], *, as_it_is: bool) -> Tensor:
        # One tensor for all: thousands of small ones would lie between the freed activations and pin them.
        logits = self.model.encode.mean.new_empty(count, len(self.model.card.classes))
        fast = self._fused(as_it_is)
        incremental = self._following(fast) if fast else None
        network: Callable[[Tensor], Tensor]
        network, size = self._stages(fast), forward_batch_size(self.model.device, self.batch_size)
        if incremental:
            network, size = incremental, size * BATCH_GAIN
        for batch in batches(count, size, self.model.device):
            logits[batch] = network(self.model.encode(images(batch)))
        return logits

    def _fused(self, as_it_is: bool) -> Fused | None:
        with self.provenance.free():
            return None if as_it_is else fused(self.model)

    def _stages(self, fast: Fused | None) -> Stages:
        if fast:
            return Stages(fast.stem, fast.after_stem)
        return Stages(nn.Identity(), partial(lean, self.model.network))

    def _following(self, fast: Fused) -> Incremental | None:
        """The network for images that come one after another, also over several calls."""
        # On a GPU, finding what has changed would make the host wait for every batch.
        if not self.model.encode.mean.is_cpu:
            return None
        with self.provenance.free():
            if not self.model.derived("can follow", lambda: can_follow(fast, self.model.example())):
                return None
        if self._incremental is None or self._incremental.network is not fast:
            self._incremental = Incremental(fast, self.batch_size)
        return self._incremental
