"""A study's images as tensors, for training, predicting and explaining."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.data import Dataset, Images
from harness.evaluation.arrays import ArrayImages
from harness.evaluation.samples import Samples, as_images
from model_zoo.seeding import CPU
from model_zoo.training.loop import Examples


@dataclass(frozen=True)
class Data:
    dataset: Dataset
    images: Images | ArrayImages
    splits: Sequence[str]
    """Those that the study reads."""
    device: torch.device
    seed: int

    def examples(self, rows: NDArray[np.int64]) -> Examples:
        return Examples(
            self.dataset.labels(rows), lambda at: as_images(self.images.pixels(rows[at]), self.device)
        )

    def content(self, split: str) -> tuple[list[str], list[str]]:
        """The hashes of a split's pixels, and its labels."""
        rows = self.dataset.ordered(split)
        return self.images.digests(rows), self.dataset.table["label"].iloc[rows].tolist()

    @cached_property
    def test(self) -> NDArray[np.int64]:
        """The test split's rows, by image id."""
        return self.dataset.ordered("test")

    @cached_property
    def trial_images(self) -> Tensor:
        """A few test images on the CPU, on which each network is tried before any work."""
        return as_images(self.images.preview(self.test[[0, -1][: len(self.test)]]), CPU)

    @cached_property
    def samples(self) -> Samples:
        """Ask only once the images are prepared. Backgrounds are training images, where those are read."""
        return Samples(
            source=self.images,
            ids=self.dataset.table["image"].tolist(),
            test=self.test,
            labels=self.dataset.labels(self.test),
            background=self.dataset.ordered("train" if "train" in self.splits else "test"),
            seed=self.seed,
        )
