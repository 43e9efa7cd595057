"""What a loader hands over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.refusal import Refusal

MOST_ROWS = 2_000_000
OWN_COLUMNS = ("image", "split", "group", "label", "file", "mask", "boxes", "place")


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What is particular to one data set in how its rows become pixels."""

    enhance: Callable[[np.ndarray], np.ndarray] | None = None
    """Applied to each resized image."""
    mask_values: tuple[int | str, ...] | None = None
    """The values that count as inside, where masks are maps of several regions."""
    unturned_masks: bool = False
    """The masks were drawn on the stored pixels, without the images' EXIF rotation."""
    draw: Callable[[str, int], tuple[np.ndarray, np.ndarray]] | None = None
    """For generated data: the image and its mask, from an id and a size."""


@dataclass(frozen=True)
class Listing:
    """A loader's table, with what the table cannot say itself.

    `table` needs `file` and `label`. It may have `image` (the id), `split`, `group`, `mask` (a file),
    `boxes` (a list of class, left, top, right, bottom) and `place` (where messages say the row is).
    Files are absolute or relative to the root. Any other column is a subgroup.
    """

    table: pd.DataFrame
    classes: Sequence[str] | None = None
    multilabel: bool = False
    reading: Reading = Reading()
    missing_groups: str = ""
    """The absent file that would say which images belong together. Without it, no test split is drawn."""


def refuse_too_many(rows: int, place: object) -> None:
    if rows > MOST_ROWS:
        raise Refusal(f"{place}: more than {MOST_ROWS:,} rows, which is the limit. Use a sample of the data.")
