"""The images that are explained, each with the seed, mask and mosaic that go with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from adapters import Probe
from harness.digests import digest
from harness.metrics.case import ImageContext, Mosaic
from model_zoo import Classifier
from model_zoo.devices import sent
from model_zoo.seeding import derive_seed

MOST_BACKGROUND = 256
Rows = Sequence[int] | NDArray[np.int64]


class ImageSource(Protocol):
    """Images by row, from files or from arrays."""

    def pixels(self, rows: Rows) -> NDArray[Any]:
        """(N, *size, C): bytes, or floats in [0, 1]."""

    def mask(self, row: int, target: int) -> NDArray[np.bool_] | None: ...

    def digests(self, rows: Rows) -> list[str]:
        """A hash of each image's pixels."""


def as_images(pixels: NDArray[Any], device: torch.device) -> Tensor:
    """(N, C, *size) in [0, 1]. Bytes become floats only on the device."""
    images = sent(torch.from_numpy(pixels), device).movedim(-1, 1).contiguous()
    return images if images.is_floating_point() else images / 255


@dataclass(frozen=True)
class Sample:
    """An image, and the class that one model explains in it."""

    row: int
    image: str
    """Its id."""
    target: int
    pixels: str
    """Their hash."""
    seed: int
    is_pictured: bool = False


@dataclass(frozen=True, kw_only=True)
class Samples:
    """Makes samples of a source's images, and all that explainers and metrics are given of them."""

    source: ImageSource
    ids: Sequence[str]
    """By row."""
    test: NDArray[np.int64]
    """The rows that mosaics are made of."""
    labels: NDArray[np.bool_]
    """Of those rows, with a column a class."""
    background: NDArray[np.int64]
    """The rows from which explainers draw other images."""
    seed: int

    def of(self, rows: Sequence[int], targets: Sequence[int], pictured: int = -1) -> list[Sample]:
        """`pictured` is the row that figures show."""
        return [
            Sample(row, self.ids[row], target, pixels, derive_seed(self.seed, pixels), row == pictured)
            for row, target, pixels in zip(rows, targets, self.source.digests(rows), strict=True)
        ]

    def probe(self, model: Classifier, samples: Sequence[Sample], batch_size: int) -> Probe:
        return Probe(
            model,
            self._images([sample.row for sample in samples], model),
            sent(torch.tensor([sample.target for sample in samples]), model.device),
            seeds=[sample.seed for sample in samples],
            ids=[sample.image for sample in samples],
            batch_size=batch_size,
            background=lambda count: self.background_images(count, model.device),
            suite_seed=self.seed,
        )

    def background_images(self, count: int, device: torch.device) -> Tensor:
        return as_images(self.source.pixels(self._background[:count]), device)

    def context(self, model: Classifier, sample: Sample, batch_size: int) -> ImageContext:
        """What the metrics of one image share."""

        def mosaic() -> Mosaic | None:
            if not (tiles := self.tiles(sample)):
                return None
            rows, is_target = zip(*tiles, strict=True)
            return Mosaic(tiled(self._images(rows, model)), is_target)

        mask = self.source.mask(sample.row, sample.target)
        on_device = None if mask is None else sent(torch.tensor(mask), model.device)
        probe = None if model.is_absent else self.probe(model, [sample], batch_size)
        return ImageContext(probe, on_device, mosaic, sample.is_pictured, sample.seed)

    def inputs(self, sample: Sample) -> dict[str, str]:
        """The hash of each thing beside the image that a metric may use."""
        mask, tiles = self.source.mask(sample.row, sample.target), self.tiles(sample)
        return {
            "mask": digest(None if mask is None else np.packbits(mask).tobytes().hex()),
            "mosaic": digest([(self.source.digests([row]), is_target) for row, is_target in tiles]),
            "picture": str(sample.is_pictured),
        }

    def tiles(self, sample: Sample) -> list[tuple[int, bool]]:
        """Its mosaic, row by row: each tile's image, and whether that shows the target. Empty without one."""
        shows = self.labels[:, sample.target]
        alike, unlike = self.test[shows & (self._test_digests != sample.pixels)], self.test[~shows]
        if sample.row not in self.test[shows] or len(alike) < 1 or len(unlike) < 2:
            return []
        stream = np.random.RandomState(derive_seed(sample.seed, "mosaic"))
        rows = [sample.row, stream.choice(alike), *stream.choice(unlike, 2, replace=False)]
        return [(int(rows[place]), bool(place < 2)) for place in stream.permutation(4)]

    @cached_property
    def background_digest(self) -> str:
        return digest(self.source.digests(self._background))

    @cached_property
    def _background(self) -> list[int]:
        ranks = [
            derive_seed(self.seed, "background", pixels) for pixels in self.source.digests(self.background)
        ]
        return self.background[np.argsort(ranks, kind="stable")[:MOST_BACKGROUND]].tolist()

    @cached_property
    def _test_digests(self) -> NDArray[np.str_]:
        return np.array(self.source.digests(self.test))

    def _images(self, rows: Rows, model: Classifier) -> Tensor:
        return as_images(self.source.pixels(rows), model.device)


def tiled(four: Tensor) -> Tensor:
    return torch.cat([torch.cat([*four[:2]], dim=-1), torch.cat([*four[2:]], dim=-1)], dim=-2)
