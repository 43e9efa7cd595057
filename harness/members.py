"""The cohort's images, each with the seed, mask and mosaic that go with it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from adapters import Probe
from harness.cohort import Cohort
from harness.metrics.case import Mosaic, Subject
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


class Members:
    def __init__(self, study: Study, cohort: Cohort) -> None:
        self.study, self.cohort = study, cohort
        self._test = study.ordered("test")
        self._labels = study.dataset.labels(self._test)
        self._digests = np.array(study.images.digests(self._test))

    def of(self, model: str) -> Iterator[Member]:
        for position, target in zip(self.cohort.positions, self.cohort.targets[model].tolist(), strict=True):
            row, pixels = int(self._test[position]), str(self._digests[position])
            seed = derive_seed(self.study.suite.seed, pixels)
            yield Member(
                row,
                self.study.dataset.table["image"][row],
                target,
                pixels,
                seed,
                self._tiles(position, target, seed),
            )

    def inputs(self, member: Member) -> dict[str, str]:
        """The hash of each thing beside the image that a metric may use."""
        mask, tiles = self.study.images.mask(member.row, member.target), member.tiles or ()
        return {
            "background": self.background_digest,
            "mask": digest(None if mask is None else np.packbits(mask).tobytes().hex()),
            "mosaic": digest([(self.study.images.digests([row]), is_target) for row, is_target in tiles]),
        }

    def probe(self, classifier: Classifier, members: list[Member]) -> Probe:
        return Probe(
            classifier,
            self.study.tensor([member.row for member in members]),
            torch.tensor([member.target for member in members], device=classifier.device),
            seeds=[member.seed for member in members],
            ids=[member.image for member in members],
            batch_size=self.study.machine.batch_size,
            background=lambda count: self.study.tensor(self._background[:count]),
            suite_seed=self.study.suite.seed,
        )

    def subject(self, classifier: Classifier, member: Member) -> Subject:
        mask = self.study.images.mask(member.row, member.target)
        on_device = None if mask is None else torch.tensor(mask, device=classifier.device)
        return Subject(self.probe(classifier, [member]), on_device, lambda: self._mosaic(member))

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
