"""Images of the data set that do not depend on the cohort, for baselines and statistics."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from adapters.maps import Undefined
from adapters.provenance import BACKGROUND, ProvenanceLog
from model_zoo.shapes import resized


@dataclass(frozen=True)
class Background:
    """Its images come at the size and on the device of `like`."""

    source: Callable[[int], Tensor] | None
    provenance: ProvenanceLog

    def first(self, count: int, like: Tensor) -> Tensor:
        return _resized(self._pool(count, like), like)

    def other_than(self, originals: Tensor, count: int, like: Tensor) -> Iterator[Tensor]:
        """Up to `count` batches, with an image for each original that is never that original."""
        *pool, spare = self._pool(count + 1, like)
        if not pool:
            raise Undefined("no_background")
        for other in pool:
            yield _resized(torch.stack([spare if own.equal(other) else other for own in originals]), like)

    def _pool(self, count: int, like: Tensor) -> Tensor:
        if self.source is None:
            raise Undefined("no_background")
        self.provenance.account.sources.add(BACKGROUND)
        return self.source(count).to(like)


def _resized(images: Tensor, like: Tensor) -> Tensor:
    return images.clone() if images.shape[2:] == like.shape[2:] else resized(images, like.shape[2:])
