"""Finding the file that a cell names: by its path, or by its name in a folder and below it."""

from collections import Counter, defaultdict
from collections.abc import Collection
from os.path import isfile, join, normpath
from pathlib import Path

import pandas as pd

from harness.data.faults import row_refusal
from harness.data.files import READ_SUFFIXES, all_files, below, is_array, stem
from harness.data.listing import refuse_too_many
from harness.data.tables.cells import NO_VALUE, plain


def find_files(
    cells: pd.Series,
    places: pd.Series,
    folder: Path,
    *,
    by_name: bool = False,
    excluded: Collection[str] = (),
) -> pd.Series:
    """Each cell's file. One that is not found keeps its path below `folder`, to be refused where needed.

    With `by_name`, a file that lies elsewhere than its path says is taken too, if nothing else has its name.
    """
    cells = cells.str.replace("\\", "/", regex=False).mask(cells.str.casefold().isin(NO_VALUE), "")
    found = {cell: cell and normpath(join(folder, cell)) for cell in cells.unique()}  # noqa: PTH118 (faster)
    missing = [cell for cell, file in found.items() if cell and not isfile(file)]  # noqa: PTH113
    index = _index(folder, excluded) if missing else {}
    endings = Counter(ending for cell in found for ending in _endings(cell))
    for cell in missing:
        files = _matches(cell, index, endings, folder, by_name=by_name)
        files = [
            file for file in files if not is_array(file)
        ] or files  # x.npy beside x.png is not the image.
        if len(files) > 1:
            first, second, *_ = sorted(below(folder, file) for file in files)
            raise row_refusal(
                places[cells == cell].iloc[0],
                f"{cell} could be {first} or {second}",
                fix="Point `dataset.images` at a folder with only the images, or give the whole path.",
            )
        found[cell] = files[0] if files else found[cell]
    return cells.map(found).astype(str)


def _endings(path: str) -> list[str]:
    """For a/b/c.png: a/b/c, b/c and c. Letter case does not count, nor a spreadsheet's 7.0 for 7."""
    *folders, name = [part for part in path.split("/") if part not in ("", ".")] or [""]
    parts = [*map(str.casefold, folders), plain(stem(name))]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _index(folder: Path, excluded: Collection[str]) -> dict[str, list[str]]:
    """The files below a folder, under each ending of their paths."""
    index = defaultdict(list)
    for count, file in enumerate(all_files(folder)):
        refuse_too_many(count, folder)
        # A DICOM file may have no extension, or a dotted number for a name.
        is_image = file.name.lower().endswith(READ_SUFFIXES) or not file.suffix.strip(".0123456789")
        if is_image and str(file) not in excluded:
            for ending in _endings(below(folder, str(file))):
                index[ending].append(str(file))
    return dict(index)


def _matches(
    cell: str, index: dict[str, list[str]], cells_ending_in: Counter[str], folder: Path, *, by_name: bool
) -> list[str]:
    """The files whose paths end with the cell. Otherwise, those that the cell ends with."""
    extension = cell[len(cell) - len(cell.rpartition("/")[2]) + len(stem(cell)) :].lower()
    for dropped, ending in enumerate(_endings(cell)):
        if dropped and cells_ending_in[ending] > 1:
            break  # Another patient's study1/view1.jpg is not this image.
        files = [file for file in index.get(ending, ()) if file.lower().endswith(extension)]
        right_there = [file for file in files if _endings(below(folder, file))[0] == ending]
        if matches := right_there or (files if not dropped or (by_name and len(files) == 1) else []):
            return matches
    return []
