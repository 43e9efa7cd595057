"""From a suite's `dataset` section to a data set."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from adapters.options import OptionError, resolve_options
from harness.data.cells import one_spelling
from harness.data.dataset import Dataset
from harness.data.faults import refuse_rows
from harness.data.files import below, stem
from harness.data.labels import JOINER, check_classes, findings, settled_labels, sorted_classes
from harness.data.listing import OWN_COLUMNS, Listing, refuse_too_many
from harness.data.registry import DATASETS, Loader
from harness.data.splits import SPLITS, given_splits, split_table
from harness.refusal import Refusal
from harness.suite.schema import DatasetSpec


def load_dataset(spec: DatasetSpec, *, seed: int, trains: bool) -> Dataset:
    """List, label and split the images. Nothing is decoded or written."""
    loader = _loader(spec.name)
    options = resolve_options(loader.function, spec.options, beside=DatasetSpec.model_fields)
    check_classes(spec.classes or ())
    # Links stay unresolved: the images lie beside a linked table, not beside its target.
    source = Path(os.path.normpath((spec.root or Path("data", spec.name)).absolute()))
    root = source.parent if source.is_file() else source
    listing = _listing(loader, source, options)
    table = _completed(listing.table, root)
    classes = tuple(spec.classes or listing.classes or sorted_classes(table))
    multilabel = listing.multilabel or bool(table["label"].str.contains(JOINER, regex=False).any())
    table["label"] = settled_labels(table, classes, multilabel=multilabel)
    draws_test = spec.split == "grouped" or (trains and (table["split"] == "").all())
    if draws_test and listing.missing_groups and "group" not in spec.accept_leaks:
        raise Refusal(
            f"{source}: without {listing.missing_groups}, a split would put one patient or lesion on both "
            "sides. Add that file, or accept the leak with `dataset.accept_leaks: [group]`."
        )
    table = split_table(table, spec, seed=seed, trains=trains)
    _refuse_too_little(table, classes, source if loader.needs_root else spec.name, trains=trains)
    return Dataset(
        name=spec.name,
        title=spec.title or loader.title,
        classes=classes,
        classes_guessed=not (spec.classes or listing.classes),
        multilabel=multilabel,
        size=spec.size,
        resize=spec.resize or ("crop" if spec.crop else loader.resize),
        crop=spec.crop,
        crop_like=spec.crop_like or "torchvision",
        interpolation=spec.interpolation or "bilinear",
        bit_depth=spec.bit_depth,
        table=table,
        subgroups=tuple(table.columns[len(OWN_COLUMNS) :]),
        root=root,
        accept_leaks=spec.accept_leaks,
        reading=replace(listing.reading, mask_values=spec.mask_values or listing.reading.mask_values),
        version=f"{loader.name} {loader.version} {sorted(options.items())} {listing.reading.unturned_masks}",
    )


def _loader(name: str) -> Loader:
    try:
        return DATASETS[name]
    except ValueError as error:
        raise OptionError("name", str(error)) from error


def _listing(loader: Loader, source: Path, options: dict[str, Any]) -> Listing:
    def absent(cause: str) -> Refusal:
        return Refusal(f"{cause} {loader.directions()} `harness run demo` needs no data.")

    if loader.needs_root and not source.exists():
        raise absent(f'{source} does not exist, so there is no data for the data set "{loader.name}".')
    try:
        listed = loader.function(source, **options)
    except OSError as error:
        raise absent(f"{error.filename or source}: {error.strerror or error}.") from error
    listing = listed if isinstance(listed, Listing) else Listing(listed)
    if listing.table.empty:
        raise absent(f'{source} holds no images of the data set "{loader.name}".')
    needed = ["image" if listing.reading.draw else "file", "label"]
    if not set(needed) <= set(listing.table):
        raise OptionError("name", f'the loader "{loader.name}" must give the columns {" and ".join(needed)}.')
    refuse_too_many(len(listing.table), source)
    return listing


def _completed(listed: pd.DataFrame, root: Path) -> pd.DataFrame:
    """The loader's table with every column there and as text, absolute files, and ids."""
    listed = listed.rename(columns=lambda name: "in_cohort_" if name == "in_cohort" else str(name))
    columns = [*OWN_COLUMNS, *(name for name in listed if name not in OWN_COLUMNS)]
    table = listed.reset_index(drop=True).reindex(columns=columns)
    for name in table.columns.drop("boxes"):
        table[name] = table[name].astype(str).fillna("")
    for name in ("file", "mask"):
        table[name] = [_absolute(root, file) for file in table[name].tolist()]
    table["boxes"] = [tuple(boxes) if isinstance(boxes, list | tuple) else () for boxes in table["boxes"]]
    if "place" not in listed:
        table["place"] = str(root)
    if "image" not in listed:
        table["image"] = _ids(table["file"], root)
    if "file" in listed:
        refuse_rows(
            table[table["file"] == ""], lambda row: "no image is named", "Name one, or remove the row."
        )
    refuse_rows(
        table[table["image"].duplicated()],
        lambda row: f"{row['image']} is listed a second time",
        f"Give each image one row, and join several findings with {JOINER}.",
    )
    return table.assign(split=given_splits(table), group=one_spelling(table["group"]))


def _absolute(root: Path, file: str) -> str:
    return file and os.path.normpath(os.path.join(root, file))  # noqa: PTH118 (five times as fast as a Path)


def _ids(files: pd.Series, root: Path) -> pd.Series:
    stems = files.map(stem)
    repeats = stems.duplicated(keep=False)
    return stems.mask(repeats, files[repeats].map(lambda file: below(root, file)))


def _refuse_too_little(table: pd.DataFrame, classes: tuple[str, ...], place: object, *, trains: bool) -> None:
    if len(classes) < 2:
        raise Refusal(
            f"{place}: a classifier needs two classes or more, and there is only {list(classes)}. "
            "List all of the model's classes under `dataset.classes`."
        )
    counts = {split: int((table["split"] == split).sum()) for split in SPLITS}
    for split in ("test", "train", "val") if trains else ("test",):
        if not counts[split]:
            sizes = ", ".join(f"{count:,} {name}" for name, count in counts.items())
            raise Refusal(
                f"{place}: the {split} split is empty ({sizes}; {table['group'].nunique():,} groups). "
                "Put images in it, or have them split with `dataset.split: grouped`, "
                "which takes three distinct images or groups of a class."
            )
    learnt = {tuple(findings(label)) for label in table["label"][table["split"] == "train"].unique()}
    if trains and len(learnt) < 2:
        raise Refusal(
            f"{place}: all training images have the same label. Training needs two classes or more."
        )
