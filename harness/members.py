"""The cohort's images, each with the seed, mask and mosaic that go with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from adapters import Probe
from harness.cohort import Cohort
from harness.metrics.case import ImageContext, Mosaic
from harness.store import digest
from harness.study import Study
from model_zoo import Classifier
from model_zoo.seeding import derive_seed

MOST_BACKGROUND = 256


@dataclass(frozen=True)
class Member:
    """A cohort image and the class that one model explains in it."""

    row: int
    image: str
    target: int
    pixels: str
    """Their hash."""
    seed: int
    tiles: tuple[tuple[int, bool], ...] | None
    """Its mosaic, row by row: each tile's image, and whether that shows the target."""
    is_pictured: bool


class Members:
    def __init__(self, study: Study) -> None:
        self.study = study
        self._test = study.ordered("test")
        self._labels = study.dataset.labels(self._test)
        self._digests = np.array(study.images.digests(self._test))

    def of(self, cohort: Cohort, model: str) -> list[Member]:
        pairs = zip(cohort.positions, cohort.targets[model].tolist(), strict=True)
        return [self._member(position, target, position == cohort.first) for position, target in pairs]

    def _member(self, position: int, target: int, is_pictured: bool) -> Member:
        row, pixels = int(self._test[position]), str(self._digests[position])
        image, seed = self.study.dataset.table["image"][row], derive_seed(self.study.suite.seed, pixels)
        return Member(
            row, image, target, pixels, seed, self._tiles(position, target, seed), bool(is_pictured)
        )

    def inputs(self, member: Member) -> dict[str, str]:
        """The hash of each thing beside the image that a metric may use."""
        mask, tiles = self.study.images.mask(member.row, member.target), member.tiles or ()
        return {
            "mask": digest(None if mask is None else np.packbits(mask).tobytes().hex()),
            "mosaic": digest([(self.study.images.digests([row]), is_target) for row, is_target in tiles]),
            "picture": str(member.is_pictured),
        }

    def probe(self, classifier: Classifier, members: Sequence[Member], batch_size: int) -> Probe:
        return self.probe_of(classifier, [m.row for m in members], [m.target for m in members], batch_size)

    def probe_of(self, classifier: Classifier, rows: list[int], targets: list[int], batch_size: int) -> Probe:
        study = self.study
        return Probe(
            classifier,
            study.tensor(rows),
            torch.tensor(targets, device=classifier.device),
            seeds=[derive_seed(study.suite.seed, pixels) for pixels in study.images.digests(rows)],
            ids=study.dataset.table["image"].iloc[rows].tolist(),
            batch_size=batch_size,
            background=lambda count: study.tensor(self._background[:count]),
            suite_seed=study.suite.seed,
        )

    def subject(self, classifier: Classifier, member: Member, batch_size: int) -> ImageContext:
        mask = self.study.images.mask(member.row, member.target)
        on_device = None if mask is None else torch.tensor(mask, device=classifier.device)
        probe = self.probe(classifier, [member], batch_size)
        return ImageContext(probe, on_device, lambda: self._mosaic(member), member.is_pictured)

    @cached_property
    def background_digest(self) -> str:
        return digest(self.study.images.digests(self._background))

    @cached_property
    def _background(self) -> list[int]:
        """From the training split where it is decoded, else from the test split."""
        rows = self.study.ordered("train" if self.study.trains else "test")
        ranks = [derive_seed(self.study.suite.seed, "background", d) for d in self.study.images.digests(rows)]
        return rows[np.argsort(ranks, kind="stable")[:MOST_BACKGROUND]].tolist()

    def _tiles(self, position: int, target: int, seed: int) -> tuple[tuple[int, bool], ...] | None:
        shows = self._labels[:, target]
        alike = self._test[shows & (self._digests != self._digests[position])]
        unlike = self._test[~shows]
        if not shows[position] or len(alike) < 1 or len(unlike) < 2:
            return None
        stream = np.random.RandomState(derive_seed(seed, "mosaic"))
        rows = [self._test[position], stream.choice(alike), *stream.choice(unlike, 2, replace=False)]
        return tuple((int(rows[place]), bool(place < 2)) for place in stream.permutation(4))

    def _mosaic(self, member: Member) -> Mosaic | None:
        if member.tiles is None:
            return None
        rows, is_target = zip(*member.tiles, strict=True)
        return Mosaic(tiled(self.study.tensor(list(rows))), is_target)


def tiled(four: Tensor) -> Tensor:
    return torch.cat([torch.cat([*four[:2]], dim=2), torch.cat([*four[2:]], dim=2)], dim=1)
