"""The data set: a table with a row an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from harness.data.labels import findings
from harness.data.listing import REGION_COLUMNS, PixelOptions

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
    size: int
    resize: str
    """Empty for images that come at their size."""
    crop: float | None = None
    """The image is resized to `size / crop`, and its central `size` pixels are kept."""
    crop_like: str = "torchvision"
    """The library whose centre crop is followed: they round an odd margin differently."""
    interpolation: str = "bilinear"
    bit_depth: int | Literal["each"] | None
    table: pd.DataFrame
    """The columns of `listing.OWN_COLUMNS`, then the subgroups."""
    subgroups: tuple[str, ...]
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
    def sizing(self) -> str:
        """How an image comes to its size, in words."""
        if not self.resize:
            return f"as given, {self.size}×{self.size} px"
        side = round(self.size / (self.crop or 1))
        ways = {
            "stretch": f"stretched to {side}×{side} px",
            "crop": f"shorter side resized to {side} px",
            "pad": f"longer side resized to {side} px and padded",
        }
        is_cropped = self.resize == "crop" or side != self.size
        return f"{ways[self.resize]} ({self.interpolation})" + f", central {self.size} px kept" * is_cropped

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
        return bool(self.pixel_options.draw) or any(map(len, regions.to_numpy().flat))

    def labels(self, rows: Rows) -> np.ndarray:
        """For each row and class, whether the image has that class."""
        column = {name: index for index, name in enumerate(self.classes)}
        labels = np.zeros((len(rows), len(self.classes)), dtype=bool)
        for present, label in zip(labels, self.table["label"].iloc[np.asarray(rows, dtype=int)], strict=True):
            present[[column[name] for name in findings(label)]] = True
        return labels
