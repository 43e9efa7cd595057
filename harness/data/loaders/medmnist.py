"""MedMNIST's 2D sets, and any .npz file in their layout."""

import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.data.labels import JOINER
from harness.data.listing import Listing, PixelOptions, refuse_too_many
from harness.data.registry import register_dataset
from harness.data.splits import SPLITS
from harness.refusal import Refusal

LAYOUT = "one .npz file with train_images, train_labels, val_images, val_labels, test_images and test_labels"
MOST_CLASSES = 1000
_LOADING = threading.Lock()


@register_dataset("medmnist", title="MedMNIST", layout=LAYOUT, source="https://medmnist.com")
def medmnist(root: Path) -> Listing:
    """One of MedMNIST's 2D sets, or any .npz file of images and labels in that layout."""
    files = sorted(root.glob("*.npz")) if root.is_dir() else [root]
    if len(files) > 1:
        raise Refusal(f"{root} holds {len(files)} .npz files. Point `root` or --data at one of them.")
    if not files:
        return Listing(pd.DataFrame())
    file = files[0]
    with _opened(file) as archive:
        splits = [split for split in SPLITS if f"{split}_images" in archive]
        if not splits or any(f"{split}_labels" not in archive for split in splits):
            raise Refusal(f"{file}: holds {', '.join(archive)[:200]}. Expected is {LAYOUT}.")
        counts = {split: _count_images(archive, split, file) for split in splits}
        refuse_too_many(sum(counts.values()), file)
        labels = np.concatenate([_labels(archive, split, count, file) for split, count in counts.items()])
        checksums = [part.CRC for part in archive.zip.infolist()]
    several = labels.shape[1] > 1
    classes = np.arange(labels.shape[1] if several else labels.max() + 1).astype(str)
    rows = pd.DataFrame(
        [
            (f"{file.stem}_{split}_{index:06}", split, f"{file}, {split}_images[{index}]")
            for split, count in counts.items()
            for index in range(count)
        ],
        columns=["image", "split", "place"],
    )
    rows["label"] = [JOINER.join(classes[row == 1 if several else row]) for row in labels]
    return Listing(
        rows,
        classes.tolist(),
        pixel_options=PixelOptions(array=StoredImages(file)),
        unnamed_classes=True,
        column_per_class=several,
        version=str(checksums),
    )


@dataclass(frozen=True)
class StoredImages:
    """An image from its id. A split is unpacked when the first of its images is asked for."""

    file: Path
    _splits: dict[str, np.ndarray] = field(default_factory=dict)

    def __call__(self, image: str) -> np.ndarray:
        _, split, index = image.rsplit("_", 2)
        with _LOADING:
            if split not in self._splits:
                with _opened(self.file) as archive:
                    self._splits[split] = archive[f"{split}_images"]
        pixels = self._splits[split][int(index)]
        return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """Workers get the file's name, and not the arrays."""
        return StoredImages, (self.file,)


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
            yield archive
    except Refusal:
        raise
    except Exception as error:  # A damaged archive gives errors of every kind.
        kind = "is damaged, or no .npz file" if isinstance(error, zipfile.BadZipFile) else "cannot be read"
        raise Refusal(f"{file} {kind} ({error}). Expected is {LAYOUT}, all of plain numbers.") from error


def _count_images(archive: Any, split: str, file: Path) -> int:
    """From the array's header, since the array may take gigabytes."""
    with archive.zip.open(f"{split}_images.npy") as stream:
        np.lib.format.read_magic(stream)
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    place = f"{file}: {split}_images"
    if len(shape) == 4 and shape[1] in (1, 3) and shape[3] not in (1, 3):
        raise Refusal(f"{place} has its channels first, {shape}. Save it as (N, height, width, channels).")
    if len(shape) > 3 and shape[3:] not in ((1,), (3,)):
        raise Refusal(f"{place} holds volumes of {shape[1:]}. Only 2D images are supported: use a 2D set.")
    if len(shape) < 3 or dtype != np.uint8:
        raise Refusal(
            f"{place} is {dtype} of {shape}. Save it as uint8 of (N, height, width) or with RGB last."
        )
    return shape[0]


def _labels(archive: Any, split: str, count: int, file: Path) -> np.ndarray:
    """A row an image: its class's number, or a 0 or 1 for each class."""
    labels, place = archive[f"{split}_labels"], f"{file}: {split}_labels"
    if labels.ndim not in (1, 2) or len(labels) != count:
        raise Refusal(f"{place} has the shape {labels.shape}, for {count:,} images. Give each image one row.")
    labels = labels[:, None] if labels.ndim == 1 else labels
    if not np.isin(labels, range(2 if labels.shape[1] > 1 else MOST_CLASSES)).all():
        raise Refusal(
            f"{place} must hold whole numbers from 0 to {MOST_CLASSES - 1}, or a column of 0 and 1 a class."
        )
    return labels.astype(int)
