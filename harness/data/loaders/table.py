"""The user's own images, or a published set, listed in a CSV file or a workbook."""

from collections.abc import Mapping
from dataclasses import replace
from os.path import normpath
from pathlib import Path
from typing import Literal

import pandas as pd

from adapters.options import OptionError
from harness.data.files import is_stray
from harness.data.labels import findings
from harness.data.listing import OWN_COLUMNS, Listing, PixelOptions
from harness.data.loaders.medmnist import medmnist
from harness.data.pixels.masks import are_unturned
from harness.data.registry import register_dataset
from harness.data.splits import SPELLINGS
from harness.data.tables import regions
from harness.data.tables.box_table import read_box_table
from harness.data.tables.cells import plain
from harness.data.tables.class_columns import Uncertain, has_uncertain_labels, read_class_columns
from harness.data.tables.image_search import find_files
from harness.data.tables.sheets import WORKBOOK_SUFFIXES, column_name, read_sheet
from harness.refusal import Refusal
from model_zoo.target import Task

Role = Literal["image", "label", "split", "mask", "group", "boxes"]
Roles = Mapping[str, list[str]]
"""The columns that play each role."""

USUAL_GROUP_COLUMNS = (
    "group",
    *(unit + suffix for unit in ("patient", "subject", "lesion") for suffix in ("_id", "id", "-id")),
    *("patient", "subject"),
)


@register_dataset(
    "table",
    title="Images",
    layout="a CSV or .xlsx file with the columns image and label, and optionally split, mask and group",
)
def table(
    root: Path,
    *,
    columns: dict[Role, str | list[str]] | None = None,
    images: Path | None = None,
    multilabel: bool = False,
    uncertain: Uncertain | None = None,
    sheet: str | None = None,
    boxes: Path | None = None,
    box_format: regions.BoxFormat | None = None,
    run_lengths: regions.RunStarts | None = None,
    task: Task = "classification",
) -> Listing:
    """Your own images, listed with their labels in a CSV or Excel file."""
    file = _only_table(root) if root.is_dir() else root
    if file.suffix.lower() == ".npz":
        return medmnist(file, task=task)
    named = _named_roles(columns or {})
    cells = read_sheet(file, _required(named, task), sheet=sheet)
    roles = _usual_roles(cells, named) | named
    has_runs = bool(roles["mask"]) and regions.holds_run_lengths(cells[roles["mask"][0]])
    if task == "regression":
        listing = _with_values(cells, roles["label"], has_runs)
    elif task == "segmentation" and not has_runs:
        listing, roles["label"] = Listing(cells[["place"]].assign(label="")), []
    else:
        headings = _as_list((columns or {}).get("label", "label"))
        listing = _labelled(cells, roles, headings, uncertain, run_lengths)
    rows, notes = listing.table, list(listing.notes)
    cells = cells.loc[rows.index]
    if roles["mask"] and "run_lengths" not in rows:
        rows["mask"] = find_files(cells[roles["mask"][0]], rows["place"], file.parent)
    folder = _beside(file, images, "images") if images else file.parent
    names = cells[roles["image"][0]]
    masks = set(rows.get("mask", ()))
    rows["file"] = find_files(names, rows["place"], folder, by_name=bool(images), excluded=masks)
    if boxes:
        box_file = _beside(file, boxes, "boxes")
        classes = _region_classes(listing, roles["label"])
        rows["boxes"], box_notes = read_box_table(box_file, names, classes, named, box_format)
        notes += box_notes
    elif roles["boxes"]:
        rows["boxes"] = _boxes_in_rows(cells, listing, roles["boxes"], box_format)
        notes.append(f"{rows['boxes'].map(bool).sum():,} rows have a box in {', '.join(roles['boxes'])}.")
    if roles["split"]:
        rows["split"] = cells[roles["split"][0]]
    others = _other_columns(cells, roles)
    if not roles["split"]:
        _refuse_misnamed_split(others, file)
    unturned = "mask" in rows and are_unturned(rows["file"], rows["mask"], file.parent)
    return replace(
        listing,
        table=rows.join(others),
        multilabel=multilabel or listing.multilabel,
        pixel_options=PixelOptions(unturned_masks=unturned),
        group_columns=[_free_name(name) for name in roles["group"]],
        notes=notes,
    )


def _only_table(folder: Path) -> Path:
    files = [file for file in folder.iterdir() if not is_stray(file.name) and not file.name.startswith("~$")]
    for suffixes in ((".csv",), WORKBOOK_SUFFIXES):
        if tables := [file for file in files if file.suffix.lower() in suffixes]:
            break
    if len(tables) != 1:
        raise Refusal(
            f"{folder} is a folder with {len(tables)} tables. Point `root` or --data at the label table, "
            "or use `name: folder` for images that are sorted into a folder a class."
        )
    return tables[0]


def _beside(table_file: Path, path: Path, key: str) -> Path:
    """A path that exists beside the suite file is absolute by now. Any other is sought beside the table."""
    found = Path(normpath(table_file.parent / path))
    if not (found.is_dir() if key == "images" else found.is_file()):
        kind = "folder" if key == "images" else "file"
        raise OptionError(key, f"there is no {kind} {path} beside the suite file or {table_file}.")
    return found


def _as_list(headings: str | list[str]) -> list[str]:
    return [headings] if isinstance(headings, str) else headings


def _named_roles(columns: Mapping[Role, str | list[str]]) -> dict[str, list[str]]:
    roles: dict[str, list[str]] = {
        role: [column_name(name) for name in _as_list(names)] for role, names in columns.items()
    }
    counts = {"image": (1,), "split": (0, 1), "mask": (0, 1), "boxes": (0, 4)}
    for role, names in roles.items():
        if (role in counts and len(names) not in counts[role]) or (role == "label" and not names):
            wanted = {"boxes": "four columns", "label": "a column or more"}.get(role, "one column")
            raise OptionError(f"columns.{role}", f"name {wanted}, not {len(names)}.")
        if "" in names or len(set(names)) < len(names):
            raise OptionError(f"columns.{role}", "a heading is empty or listed twice. Name each column once.")
    return roles


def _required(named: Roles, task: Task) -> list[str | tuple[str, ...]]:
    """Run lengths can stand in for labels. Boxes may be in a file of their own."""
    usual_label = ("label", *named.get("mask", regions.RUN_LENGTH_HEADINGS))
    others = (name for role in ("split", "mask", "group") for name in named.get(role, ()))
    return [
        *named.get("image", ["image"]),
        *named.get("label", [usual_label] * (task != "segmentation")),
        *others,
    ]


def _usual_roles(rows: pd.DataFrame, named: Roles) -> dict[str, list[str]]:
    """The columns whose headings say what they are."""
    free = rows.columns.drop([name for names in named.values() for name in names], errors="ignore")
    usual = {
        "image": ["image"],
        "label": ["label"],
        "split": ["split"],
        "mask": ["mask", *regions.RUN_LENGTH_HEADINGS],
        "group": USUAL_GROUP_COLUMNS,
    }
    roles = {role: [name for name in names if name in free][:1] for role, names in usual.items()}
    roles["mask"] += [name for name in named.get("label", ()) if name in regions.RUN_LENGTH_HEADINGS]
    return roles | {"image": ["image"], "boxes": regions.box_columns(free)}


def _with_values(cells: pd.DataFrame, label: list[str], has_runs: bool) -> Listing:
    if len(label) != 1:
        raise OptionError("columns.label", "a regression has one column of labels. Name it.")
    if has_runs:
        raise OptionError(
            "columns.mask", "run lengths mark a class, and a regression has none. Give mask files."
        )
    return Listing(cells[["place"]].assign(label=cells[label[0]]))


def _labelled(
    cells: pd.DataFrame,
    roles: Roles,
    headings: list[str],
    uncertain: Uncertain | None,
    starts: regions.RunStarts | None,
) -> Listing:
    """The rows that are kept, with their labels and run lengths. `headings` spell the label columns."""
    label, mask = roles["label"], roles["mask"]
    has_runs = bool(mask) and regions.holds_run_lengths(cells[mask[0]])
    if label in ([], mask) and not has_runs:
        raise OptionError("columns.label", "no column holds the labels. Name one, or one for each class.")
    masks, note = regions.read_run_lengths(cells, mask[0], starts) if has_runs else (pd.Series(), "")
    if label in ([], mask):
        rows = cells[["place"]].assign(label=cells.index.isin(masks.index).astype(int).astype(str))
        notes = ["The label is 1 for an image with a mask, and otherwise 0."]
        listing = Listing(rows, ("0", "1"), unnamed_classes=True, notes=notes)
    elif len(label) > 1 or uncertain or has_uncertain_labels(cells[label[0]]):
        listing = _from_class_columns(cells, headings, uncertain)
    else:
        listing = Listing(cells[["place"]].assign(label=cells[label[0]]))
    if not has_runs:
        return listing
    encoded = [
        tuple(replace(masks[row], label=name) for name in _region_labels(text, listing))
        if row in masks
        else ()
        for row, text in listing.table["label"].items()
    ]
    return replace(listing, table=listing.table.assign(run_lengths=encoded), notes=[*listing.notes, note])


def _region_labels(label: str, listing: Listing) -> list[str]:
    """The classes that a row's region marks. Where there is one finding only, it needs no name."""
    return [""] if listing.unnamed_classes else findings(label)


def _region_classes(listing: Listing, label_columns: list[str]) -> dict[str, str]:
    """For each plain name that a file of boxes may use, the class that such a box marks."""
    if len(label_columns) == 1 and set(map(plain, listing.table["label"].unique())) <= {"0", "1"}:
        return dict.fromkeys([label_columns[0], label_columns[0].replace("_", " "), "1"], "")
    named = listing.classes or [name for label in listing.table["label"].unique() for name in findings(label)]
    return {plain(name): name for name in named}


def _from_class_columns(cells: pd.DataFrame, headings: list[str], uncertain: Uncertain | None) -> Listing:
    classes = {column_name(heading): heading.strip() for heading in headings}
    labels, notes = read_class_columns(cells, classes, uncertain)
    rows = cells.loc[labels.index, ["place"]]
    if len(classes) == 1:
        present = (labels != "").astype(int).astype(str)
        return Listing(rows.assign(label=present), ("0", "1"), unnamed_classes=True, notes=notes)
    # Findings that can be uncertain are judged one by one, even if no image here has two.
    return Listing(
        rows.assign(label=labels),
        tuple(classes.values()),
        multilabel=any(has_uncertain_labels(cells[column]) for column in classes),
        column_per_class=True,
        notes=notes,
    )


def _boxes_in_rows(
    cells: pd.DataFrame, listing: Listing, columns: list[str], box_format: regions.BoxFormat | None
) -> list[tuple]:
    """Each row's box, for the findings of that row."""
    for name in set(columns) - set(cells):
        raise OptionError("columns.boxes", f'the table has no column "{name}".')
    edges = regions.read_boxes(cells, columns, box_format)
    boxes = dict(zip(edges.index, edges.to_numpy().tolist(), strict=True))
    return [
        tuple((name, *boxes[row]) for name in _region_labels(label, listing)) if row in boxes else ()
        for row, label in listing.table["label"].items()
    ]


def _other_columns(cells: pd.DataFrame, roles: Roles) -> pd.DataFrame:
    """The groups and the subgroups."""
    used = {name for role, names in roles.items() if role != "group" for name in names} - set(roles["group"])
    return cells.drop(columns=["place", *used], errors="ignore").rename(columns=_free_name)


def _free_name(column: str) -> str:
    return f"{column}_" if column in OWN_COLUMNS and column != "group" else column


def _refuse_misnamed_split(rows: pd.DataFrame, file: Path) -> None:
    for name in rows.columns.drop("split_", errors="ignore"):
        if len(values := rows[name].unique()) < 20:
            splits = {SPELLINGS.get(text) for text in map(plain, values) if text}
            if "train" in splits and None not in splits:
                raise Refusal(
                    f'{file}: the column "{name}" seems to hold the split. '
                    f"Say so with `dataset.columns: {{split: {name}}}`."
                )
