"""A second table with a row a box, matched to the images and classes of the label table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from adapters.options import OptionError
from harness.data.faults import refuse_rows
from harness.data.files import stem
from harness.data.labels import is_misspelling
from harness.data.tables.cells import plain
from harness.data.tables.regions import BoxFormat, box_columns, read_boxes
from harness.data.tables.sheets import read_sheet
from harness.refusal import Refusal

CLASS_HEADINGS = ("label", "finding_label", "finding", "class_name", "class", "category")


def read_box_table(
    file: Path,
    images: pd.Series,
    classes: Mapping[str, str],
    named: Mapping[str, Sequence[str]],
    box_format: BoxFormat | None,
) -> tuple[list[tuple], list[str]]:
    """The boxes of each of `images`, which is the label table's column of that name, and notes.

    `classes` gives the class for each plain name that the file may use, and `named` is `dataset.columns`.
    """
    image_column = str(images.name)
    cells = read_sheet(file, [image_column, *named.get("boxes", ())])
    if not (columns := named.get("boxes") or box_columns(cells)):
        raise OptionError("columns.boxes", f"name the four columns of {file.name} that hold a box.")
    edges = read_boxes(cells, columns, box_format)
    cells, keys = cells.loc[edges.index], images.map(_image_key)
    class_column = next((name for name in (*CLASS_HEADINGS, *named.get("label", ())) if name in cells), None)
    names, notes = _box_classes(cells, class_column, classes)
    boxes = edges.assign(image=cells[image_column].map(_image_key), label=names).dropna()
    boxes = boxes[boxes["image"].isin(keys)]
    if boxes.empty:
        raise Refusal(f"{file}: no box is of an image and a class of the label table. Check `dataset.boxes`.")
    by_image = defaultdict(list)
    for *box, image, name in boxes.itertuples(index=False):
        by_image[image].append((name, *box))
    notes.append(f"{file.name} gives {len(boxes):,} boxes on {len(by_image):,} images.")
    if unused := len(edges) - len(boxes):
        notes.append(f"Boxes of other images or classes are left out: {unused:,}.")
    return [tuple(by_image[key]) for key in keys], notes


def _image_key(cell: str) -> str:
    folder, _, name = cell.replace("\\", "/").rpartition("/")
    return f"{folder}/{plain(stem(name))}"


def _box_classes(
    cells: pd.DataFrame, column: str | None, classes: Mapping[str, str]
) -> tuple[pd.Series, list[str]]:
    """Each box's class as the labels spell it, or NaN if they lack it, and notes."""
    if column is None:
        return pd.Series("", cells.index), []
    spelling, notes = {}, []
    for name in cells[column].unique():
        # ChestX-ray14's boxes say Infiltrate where its labels say Infiltration.
        root = plain(name).removesuffix("e")
        alike = [known for key, known in classes.items() if key == f"{root}ion"]
        if plain(name) in classes:
            spelling[name] = classes[plain(name)]
        elif len(alike) == 1:
            spelling[name] = alike[0]
            notes.append(f'Boxes of "{name}" count for "{alike[0]}".')
        elif not name or any(is_misspelling(name, known) for known in classes):
            refuse_rows(
                cells[cells[column] == name],
                lambda row: f'the class "{row[column]}" of this box is not spelt as in the label table',
                "Correct it.",
            )
    return cells[column].map(spelling), notes
