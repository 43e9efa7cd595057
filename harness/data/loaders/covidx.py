"""COVIDx chest X-rays."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from adapters.options import OptionError
from harness.data.files import stem
from harness.data.listing import Listing, PixelOptions
from harness.data.registry import register_dataset
from harness.data.splits import SPLITS
from harness.data.tables.sheets import read_text
from harness.refusal import Refusal

BINARY, THREE_WAY = ("negative", "positive"), ("normal", "pneumonia", "COVID-19")


@register_dataset(
    "covidx",
    title="COVIDx",
    layout="train.txt and test.txt (or train_COVIDx8B.txt and the like), with the folders train/ and test/",
    source="https://www.kaggle.com/datasets/andyczhao/covidx-cxr2 (Kaggle login)",
)
def covidx(root: Path, *, edition: str | None = None, clahe: bool = True) -> Listing:
    """COVIDx: chest X-rays with and without COVID-19, with CLAHE contrast enhancement."""
    ending = _ending(root, edition)
    lists = {split: file for split in SPLITS if (file := root / f"{split}{ending}").is_file()}
    rows = [row for split, file in lists.items() for row in _rows(file, split)]
    table = pd.DataFrame(rows, columns=["patient", "file", "label", "source", "split", "place"])
    classes = BINARY if table["label"].str.lower().isin(BINARY).any() else THREE_WAY
    pixel_options = PixelOptions(enhance=equalised if clahe else None)
    # The files come from many sources, each with a case 1 of its own.
    return Listing(table, classes, pixel_options=pixel_options, group_columns=["patient"], find_groups=False)


def equalised(pixels: np.ndarray) -> np.ndarray:
    import cv2  # Slow to import, and only this data set needs it.

    grey = cv2.createCLAHE(clipLimit=2.0, tileGridSize=(8, 8)).apply(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    return np.repeat(grey[..., None], 3, axis=2)


def _ending(root: Path, edition: str | None) -> str:
    """What follows the split in the names of the label files."""
    lists = (file for split in SPLITS for file in root.glob(f"{split}_COVIDx*.txt"))
    editions = sorted({file.stem.partition("_COVIDx")[2] for file in lists})
    if edition is None and (not editions or (root / "test.txt").is_file()):
        return ".txt"
    chosen = [name for name in editions if edition in (None, name)]
    if len(chosen) != 1:
        raise OptionError(
            "edition", f"choose one of the editions in {root}: {', '.join(editions) or 'none'}."
        )
    return f"_COVIDx{chosen[0]}.txt"


def _rows(file: Path, split: str) -> Iterator[tuple[str, ...]]:
    for number, line in enumerate(read_text(file).split("\n"), start=1):
        if not (words := line.split()):
            continue
        # A patient's id may hold spaces, and early editions give no source.
        named = [position for position, word in enumerate(words[:-1]) if position and stem(word) != word]
        if not named:
            raise Refusal(f"{file}, line {number}: expected a patient, an image file, a class and a source.")
        name, label, *source = words[named[-1] :]
        patient = " ".join(words[: named[-1]])
        yield patient, f"{split}/{name}", label, " ".join(source), split, f"{file}, line {number}"
