"""MedMNIST's sets, and any .npz file in their layout."""

import shutil
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from harness.data.labels import JOINER
from harness.data.listing import Listing, PixelOptions, refuse_too_many
from harness.data.pixels.scans import array_header
from harness.data.registry import register_dataset
from harness.data.splits import SPLITS
from harness.refusal import Refusal
from model_zoo.target import Task

LAYOUT = "one .npz file with train_images, train_labels, val_images, val_labels, test_images and test_labels"
MOST_CLASSES = 1000
_LOADING = threading.Lock()


@register_dataset("medmnist", title="MedMNIST", layout=LAYOUT, source="https://medmnist.com")
def medmnist(root: Path, *, task: Task = "classification") -> Listing:
    """One of MedMNIST's 2D or 3D sets, or any .npz file of images and labels in that layout."""
    files = sorted(root.glob("*.npz")) if root.is_dir() else [root]
    if len(files) > 1:
        raise Refusal(f"{root} holds {len(files)} .npz files. Point `root` or --data at one of them.")
    if not files:
        return Listing(pd.DataFrame())
    file = files[0]
    with _opened(file) as archive:
        splits = [split for split in SPLITS if f"{split}_images" in archive]
        needed = "masks" if task == "segmentation" else "labels"
        if not splits or any(f"{split}_{needed}" not in archive for split in splits):
            raise Refusal(
                f"{file}: holds {', '.join(archive)[:200]}. Expected is {LAYOUT.replace('labels', needed)}."
            )
        shapes = {split: _shape(archive, f"{split}_images") for split in splits}
        counts = {split: shape[0] for split, shape in shapes.items()}
        has_masks = _has_masks(archive, counts, file)
        refuse_too_many(sum(counts.values()), file)
        labels = np.concatenate(
            [_labels(archive, split, count, file, task) for split, count in counts.items()]
        )
        checksums = [part.CRC for part in archive.zip.infolist()]
    image_shapes = {shape[1:] for shape in shapes.values()}
    several = labels.shape[1] > 1
    rows = pd.DataFrame(
        [
            (f"{file.stem}_{split}_{index:06}", split, f"{file}, {split}_images[{index}]")
            for split, count in counts.items()
            for index in range(count)
        ],
        columns=["image", "split", "place"],
    )
    if task == "classification":
        classes = np.arange(labels.shape[1] if several else labels.max() + 1).astype(str)
        rows["label"] = [JOINER.join(classes[row == 1 if several else row]) for row in labels]
    else:
        classes, rows["label"] = np.array([]), labels[:, 0].astype(str)
    return Listing(
        rows,
        classes.tolist() or None,
        pixel_options=PixelOptions(
            array=StoredImages(file, "images"),
            array_shape=() if len(image_shapes) > 1 else image_shapes.pop(),
            mask_array=StoredImages(file, "masks") if has_masks else None,
        ),
        unnamed_classes=True,
        column_per_class=several,
        version=str(checksums),
    )


@dataclass(frozen=True)
class StoredImages:
    """An image or a mask from its id.

    A split is unpacked when the first of its images is asked for, into a temporary file and not into memory.
    """

    file: Path
    kind: str
    _splits: dict[str, IO[bytes]] = field(default_factory=dict)

    def __call__(self, image: str) -> np.ndarray:
        _, split, index = image.rsplit("_", 2)
        with _LOADING:
            if split not in self._splits:
                self._splits[split] = self._unpacked(split)
            (unpacked := self._splits[split]).seek(0)
            shape, is_fortran, kind = array_header(unpacked)
            stored = np.memmap(unpacked, kind, "r", unpacked.tell(), shape, "F" if is_fortran else "C")
        return np.array(stored[int(index)])

    def _unpacked(self, split: str) -> IO[bytes]:
        unpacked = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the data set)
        weakref.finalize(self, unpacked.close)
        with _opened(self.file) as archive, archive.zip.open(f"{split}_{self.kind}.npy") as packed:
            shutil.copyfileobj(packed, unpacked)
        return unpacked

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        """Workers get the file's name, and not the arrays."""
        return StoredImages, (self.file, self.kind)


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


def _shape(archive: Any, name: str) -> tuple[int, ...]:
    with archive.zip.open(f"{name}.npy") as stream:
        return array_header(stream)[0] or (0,)


def _has_masks(archive: Any, counts: dict[str, int], file: Path) -> bool:
    names = {f"{split}_masks": count for split, count in counts.items()}
    if not any(name in archive for name in names):
        return False
    for name, count in names.items():
        if name not in archive or _shape(archive, name)[0] != count:
            raise Refusal(f"{file}: {name} must hold a mask for each of its {count:,} images.")
    return True


def _labels(archive: Any, split: str, count: int, file: Path, task: Task) -> np.ndarray:
    """A row an image: its class's number, a 0 or 1 for each class, or a regression's value."""
    if task == "segmentation":
        return np.full((count, 1), "")
    labels, place = archive[f"{split}_labels"], f"{file}: {split}_labels"
    if labels.ndim not in (1, 2) or len(labels) != count:
        raise Refusal(f"{place} has the shape {labels.shape}, for {count:,} images. Give each image one row.")
    labels = labels[:, None] if labels.ndim == 1 else labels
    if task == "regression":
        if labels.shape[1] > 1:
            raise Refusal(f"{place} has {labels.shape[1]} columns. A regression has one value an image.")
        return labels
    if not np.isin(labels, range(2 if labels.shape[1] > 1 else MOST_CLASSES)).all():
        raise Refusal(
            f"{place} must hold whole numbers from 0 to {MOST_CLASSES - 1}, or a column of 0 and 1 a class."
        )
    return labels.astype(int)
