"""The data set: a table with a row an image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from harness.data.labels import findings
from harness.data.listing import REGION_COLUMNS, PixelOptions
from harness.data.pixels.geometry import Sizing
from harness.data.pixels.intensity import in_words, value_range
from harness.suite.schema import Intensity
from model_zoo.target import Task

Rows = Sequence[int] | np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    """A data set's images with their labels, groups and splits, as `load_dataset` returns it.

    It holds no pixels: `Images` reads them.

    Example:
        >>> from harness.data import load_dataset
        >>> from harness.suite.schema import DatasetSpec
        >>> dataset = load_dataset(DatasetSpec(name="phantoms", images=3), seed=0, trains=False)
        >>> dataset.labels(dataset.rows("test")).argmax(axis=1).tolist()
        [0, 1, 2]
    """

    name: str
    title: str
    classes: tuple[str, ...]
    """In the order of the logits."""
    classes_guessed: bool
    """Neither the suite nor the loader gave the classes, so they are the sorted labels."""
    multilabel: bool
    task: Task = "classification"
    sizing: Sizing
    channels: int = 3
    """A 2D grey image is repeated as red, green and blue."""
    stored_channels: int | None = None
    """The suite's `channels`, where an array's shape does not tell them from a volume's slices."""
    intensity: tuple[Intensity, ...] = ()
    """How values are scaled. Several each make a channel. Without any, the file decides."""
    given_range: tuple[float, float] | None = None
    """Black and white of images from Python that come on their network's own scale."""
    eight_bit: bool = False
    bit_depth: int | Literal["each"] | None = None
    table: pd.DataFrame
    """The columns of `listing.OWN_COLUMNS`, then the subgroups."""
    subgroups: tuple[str, ...]
    regions: Mapping[str, Mapping[str, tuple[str, ...]]] = field(default_factory=dict)
    """The mask files of `dataset.regions`, by region and image id."""
    grouped_by: tuple[str, ...]
    """The columns and parts of paths that made the groups. Empty when every image is its own group."""
    notes: tuple[str, ...]
    """Short sentences on how the data was read, for the user to check."""
    root: Path
    accept_leaks: tuple[str, ...]
    pixel_options: PixelOptions
    version: str
    """The loader with its options, on which cached pixels depend."""

    @property
    def shape(self) -> tuple[int, ...]:
        """(H, W) or (D, H, W)."""
        return self.sizing.shape

    @property
    def size(self) -> int | tuple[int, ...]:
        """As suites and stored keys have it: one side for a square, and else the `shape`."""
        return self.shape[0] if self.sizing.is_square else self.shape

    @property
    def value_range(self) -> tuple[float, float]:
        """What black and white, 0 and 1 in the pixels, stand for on the scale that `intensity` states."""
        return self.given_range or value_range(self.intensity)

    @property
    def preparation(self) -> str:
        """How an image's values are scaled and how it comes to its size, in words."""
        steps = [" and ".join(map(in_words, self.intensity)), "rounded to eight bits" * self.eight_bit]
        return "; ".join(filter(None, [*steps, str(self.sizing)]))

    def rows(self, split: str) -> np.ndarray:
        """The positions in `table` of the images of one split: `train`, `val` or `test`."""
        return np.flatnonzero(self.table["split"] == split)

    def ordered(self, split: str) -> np.ndarray:
        """The same by image id, so that the order of a label file decides nothing."""
        rows = self.rows(split)
        return rows[np.argsort(self.table["image"].to_numpy()[rows], kind="stable")]

    @property
    def has_masks(self) -> bool:
        """Whether any test image has a mask, a box or a run-length region."""
        regions = self.table.iloc[self.rows("test")][list(REGION_COLUMNS)]
        return bool(self.pixel_options.draw or self.pixel_options.mask_array) or any(
            map(len, regions.to_numpy().flat)
        )

    def labels(self, rows: Rows) -> np.ndarray:
        """For each row and class, whether the image has that class. Only a classification has any."""
        column = {name: index for index, name in enumerate(self.classes)}
        labels = np.zeros((len(rows), len(self.classes)), dtype=bool)
        if self.task != "classification":
            return labels
        for present, label in zip(labels, self.table["label"].iloc[np.asarray(rows, dtype=int)], strict=True):
            present[[column[name] for name in findings(label)]] = True
        return labels

    def values(self, rows: Rows) -> np.ndarray:
        """For each row of a regression, its label."""
        return self.table["label"].iloc[np.asarray(rows, dtype=int)].to_numpy(float)
