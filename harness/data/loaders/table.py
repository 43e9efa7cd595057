"""The user's own images, listed in a CSV file."""

from pathlib import Path

import pandas as pd

from harness.data.cells import NO_VALUE, plain
from harness.data.files import is_stray
from harness.data.listing import Listing, Reading
from harness.data.pixels.masks import are_unturned
from harness.data.registry import register_dataset
from harness.data.sheets import read_sheet
from harness.data.splits import SPELLINGS
from harness.refusal import Refusal

GROUP_COLUMNS = tuple(
    unit + suffix for unit in ("patient", "subject", "lesion") for suffix in ("_id", "id", "-id")
)


@register_dataset(
    "table",
    title="Images",
    layout="a CSV file with the columns image and label, and optionally split, mask and group",
)
def table(root: Path, *, multilabel: bool = False) -> Listing:
    """A CSV file with the columns image and label, and optionally split, mask and group."""
    file = _only_csv(root) if root.is_dir() else root
    rows = read_sheet(file, ["image", "label"]).rename(columns={"file": "file_", "boxes": "boxes_"})
    rows["file"] = _paths(rows.pop("image"))
    if "mask" in rows:
        rows["mask"] = _paths(rows["mask"])
    # Split by image, a table with a column of patients would leak.
    if units := [name for name in ("group", *GROUP_COLUMNS, "patient", "subject") if name in rows]:
        rows["group"] = rows.pop(units[0])
    if "split" not in rows:
        _refuse_misnamed_split(rows.drop(columns="label"), file)
    unturned = "mask" in rows and are_unturned(rows["file"], rows["mask"], file.parent)
    return Listing(rows, multilabel=multilabel, reading=Reading(unturned_masks=unturned))


def _only_csv(folder: Path) -> Path:
    files = sorted(file for file in folder.glob("*.[cC][sS][vV]") if not is_stray(file.name))
    if len(files) != 1:
        raise Refusal(
            f"{folder} is a folder with {len(files)} CSV files. Point `root` or --data at the label table, "
            "or use `name: folder` for images that are sorted into a folder a class."
        )
    return files[0]


def _paths(cells: pd.Series) -> pd.Series:
    return cells.str.replace("\\", "/", regex=False).mask(cells.str.casefold().isin(NO_VALUE), "")


def _refuse_misnamed_split(rows: pd.DataFrame, file: Path) -> None:
    for name in rows:
        if len(values := rows[name].unique()) < 20:
            splits = {SPELLINGS.get(text) for text in map(plain, values) if text}
            if "train" in splits and None not in splits:
                raise Refusal(f'{file}: the column "{name}" seems to hold the split. Name it "split".')
