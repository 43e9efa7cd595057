"""The listing: what a loader says about a data set, before it is checked and split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from harness.refusal import Refusal

MOST_ROWS = 2_000_000
OWN_COLUMNS = ("image", "split", "group", "label", "file", "mask", "boxes", "run_lengths", "place")
REGION_COLUMNS = ("mask", "boxes", "run_lengths")
"""Each of their cells is a tuple, since an image may have several regions."""


@dataclass(frozen=True, kw_only=True)
class PixelOptions:
    """What is particular to one data set in how its rows become pixels."""

    enhance: Callable[[np.ndarray], np.ndarray] | None = None
    """Applied to each resized image, in eight-bit RGB."""
    mask_values: tuple[int | str, ...] | None = None
    """The values that count as inside, where masks are maps of several regions."""
    unturned_masks: bool = False
    """The masks were drawn on the stored pixels, without the images' EXIF rotation."""
    label_masks: bool = False
    """Masks keep each pixel's label, as a segmentation needs."""
    draw: Callable[[str, Any], tuple[np.ndarray, np.ndarray]] | None = None
    """For generated data: the image and its mask, from an id and a square's side or a volume's sides."""
    array: Callable[[str], np.ndarray] | None = None
    """For data that is stored as arrays: the image, with any channels last, from its id."""
    array_shape: tuple[int, ...] = ()
    """The shape of all those arrays, if it is known without reading them."""
    mask_array: Callable[[str], np.ndarray] | None = None
    """Likewise, the image's mask."""


@dataclass(frozen=True)
class Listing:
    """What a loader returns: a table with a row an image, and what the table cannot say itself.

    Args:
        table: Needs `file` and `label`. It may have `image` (the id), `split`, `group`, `mask` (a file or a
            list of files), `boxes` (a list of class, left, top, right, bottom) and `place` (where messages
            say the row is). Files are absolute or relative to the root. Any other column is a subgroup,
            unless it holds the ids of patients, cases, studies or lesions.
        classes: In the order of the logits. By default, the sorted labels.
        multilabel: The task is multilabel, even if no image has two findings.
        pixel_options: What is particular to this data set's pixels and masks.
        missing_groups: The absent file that would say which images belong together. Without it, no test
            split is drawn.
        group_columns: Columns that make groups, whatever their headings and values.
        find_groups: Whether other columns and the paths are searched for patients too.
        column_per_class: The labels come from a column for each class, so an empty one means no finding.
        unnamed_classes: The classes are mere numbers, which `dataset.classes` may name in their order.
        notes: Short sentences on how the data was read, which `plan` and `run` show.
        version: Changes when pixels change that are not in files of their own.

    Example:
        >>> table = pd.DataFrame({"file": ["1.png", "2.png"], "label": ["mild", "healthy"]})
        >>> Listing(table, classes=["healthy", "mild"]).multilabel
        False
    """

    table: pd.DataFrame
    classes: Sequence[str] | None = None
    multilabel: bool = False
    pixel_options: PixelOptions = PixelOptions()
    missing_groups: str = ""
    group_columns: Sequence[str] = ()
    find_groups: bool = True
    column_per_class: bool = False
    unnamed_classes: bool = False
    notes: Sequence[str] = ()
    version: str = ""


def refuse_too_many(rows: int, place: object) -> None:
    if rows > MOST_ROWS:
        raise Refusal(f"{place}: more than {MOST_ROWS:,} rows, which is the limit. Use a sample of the data.")
