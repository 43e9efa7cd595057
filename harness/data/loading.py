"""From a suite's `dataset` section to a data set."""

import os
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from adapters.options import OptionError, resolve_options
from harness.data.dataset import Dataset
from harness.data.faults import refuse_rows
from harness.data.files import below, is_array, stem
from harness.data.groups import find_groups
from harness.data.labels import JOINER, check_classes, findings, read_labels
from harness.data.listing import OWN_COLUMNS, REGION_COLUMNS, Listing, PixelOptions, refuse_too_many
from harness.data.pixels.geometry import Sizing
from harness.data.pixels.scans import stored_channels
from harness.data.registry import DATASETS, Loader
from harness.data.splits import SPLITS, given_splits, split_table
from harness.data.tables.cells import plain
from harness.data.tables.region_columns import without_regions
from harness.data.tables.regions import regions_on_images
from harness.refusal import Refusal
from harness.suite.schema import DatasetSpec
from model_zoo.target import VALUE


def load_dataset(spec: DatasetSpec, *, seed: int, trains: bool) -> Dataset:
    """List, group, label and split a data set's images. Nothing is decoded or written.

    Args:
        spec: A suite's `dataset` section.
        seed: Decides the splits that the data does not give.
        trains: Whether a model will be trained. If not, images without a split are all test.

    Returns:
        The data set, with a row for each image.

    Example:
        >>> dataset = load_dataset(DatasetSpec(name="phantoms", images=30), seed=0, trains=False)
        >>> dataset.classes, len(dataset.rows("test")), dataset.grouped_by
        (('dots', 'rings', 'streaks'), 30, ('patient',))
    """
    loader = _loader(spec.name)
    options = resolve_options(loader.function, spec.options, beside=DatasetSpec.model_fields)
    options |= {key: getattr(spec, key) for key in options.keys() & DatasetSpec.model_fields.keys()}
    check_classes(spec.classes or ())
    # Links stay unresolved: the images lie beside a linked table, not beside its target.
    source = Path(os.path.normpath((spec.root or Path("data", spec.name)).absolute()))
    root = source.parent if source.is_file() else source
    listing = _listing(loader, source, options)
    options.pop("task", None)  # It changes no pixel.
    table, regions = without_regions(_completed(listing.table, root), spec.regions, root)
    grouping = find_groups(table, listing, root, spec.not_groups)
    table = table.drop(columns=set(grouping.columns) - {"group"}).assign(group=grouping.groups)
    table, merge_notes = _one_row_an_image(table)
    labelling = read_labels(table, listing, spec.classes, spec.task)
    _refuse_regions_off_pictures(table, spec)
    table = regions_on_images(table.assign(label=labelling.labels), spec.drawn_on)
    draws_test = spec.split == "grouped" or (trains and (table["split"] == "").all())
    if draws_test and listing.missing_groups and "group" not in spec.accept_leaks:
        raise Refusal(
            f"{source}: without {listing.missing_groups}, a split would put one patient or lesion on both "
            "sides. Add that file, or accept the leak with `dataset.accept_leaks: [group]`."
        )
    listed = len(table)
    table = split_table(table, grouping.declared, spec, seed=seed, trains=trains)
    notes = [*listing.notes, *merge_notes, *labelling.notes, *grouping.notes]
    if len(table) < listed:
        notes.append(f"`split: grouped` leaves out the {listed - len(table):,} validation and test images.")
    _refuse_too_little(table, labelling.classes, source if loader.needs_root else spec.name, trains=trains)
    has_affines = len(spec.shape) == 3 and any(file and not is_array(file) for file in table["file"])
    is_unscaled = not (spec.intensity or spec.bit_depth)
    if is_unscaled and (has_affines or any(map(is_array, table["file"]))):
        scaled = "Each volume" if has_affines else "An array with negative values, or with floats above 1,"
        notes.append(
            f"{scaled} is scaled from its lowest value to its highest. If the model was trained on "
            "z-scores or a CT window, say so under `dataset.intensity`."
        )
    return Dataset(
        name=spec.name,
        title=spec.title or loader.title,
        classes=labelling.classes,
        classes_guessed=spec.task == "classification" and not (spec.classes or listing.classes),
        multilabel=labelling.multilabel,
        task=spec.task,
        sizing=_sizing(spec, loader, has_affines),
        channels=_channels(spec, table, listing.pixel_options),
        stored_channels=spec.channels,
        intensity=spec.intensity or (("minmax",) if is_unscaled and has_affines else ()),
        eight_bit=bool(spec.eight_bit),
        bit_depth=spec.bit_depth,
        table=table,
        subgroups=tuple(table.columns[len(OWN_COLUMNS) :]),
        regions=regions,
        grouped_by=grouping.grouped_by,
        notes=tuple(notes),
        root=root,
        accept_leaks=spec.accept_leaks,
        pixel_options=replace(
            listing.pixel_options,
            mask_values=spec.mask_values or listing.pixel_options.mask_values,
            label_masks=spec.task == "segmentation" and len(labelling.classes) > 2,
        ),
        version=f"{loader.name} {loader.version} {listing.version} {sorted(options.items())} "
        f"{listing.pixel_options.unturned_masks}",
    )


def _refuse_regions_off_pictures(table: pd.DataFrame, spec: DatasetSpec) -> None:
    marked = table[table["boxes"].map(bool) | table["run_lengths"].map(bool)]
    refuse_rows(
        marked if len(spec.shape) == 3 else marked.loc[[is_array(file) for file in marked["file"]]],
        lambda row: "boxes and run lengths are read for 2D image files, not for volumes or arrays",
        "Give mask files, or keep the columns as subgroups with `dataset.columns: {boxes: []}`.",
    )


def _sizing(spec: DatasetSpec, loader: Loader, has_affines: bool) -> Sizing:
    return Sizing(
        spec.shape,
        spec.resize or ("keep" if spec.spacing else "crop" if spec.crop else loader.resize),
        spec.crop,
        spec.interpolation or "bilinear",
        spec.crop_like or ("monai" if len(spec.shape) == 3 else "torchvision"),
        spec.spacing,
        spec.orientation or ("RAS" if has_affines else "stored" if len(spec.shape) == 3 else ""),
    )


def _channels(spec: DatasetSpec, table: pd.DataFrame, options: PixelOptions) -> int:
    """Those of the first test image. The others are checked against it before they are decoded."""
    first = table[table["split"] == "test"].iloc[0]
    stored = spec.channels or stored_channels(first["image"], first["file"], options, len(spec.shape))
    channels = max(stored, len(spec.intensity or ()))
    return 3 if channels == 1 and len(spec.shape) == 2 else channels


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
    needed = ["image" if listing.pixel_options.draw or listing.pixel_options.array else "file", "label"]
    if not set(needed) <= set(listing.table):
        raise OptionError("name", f'the loader "{loader.name}" must give the columns {" and ".join(needed)}.')
    refuse_too_many(len(listing.table), source)
    return listing


def _completed(listed: pd.DataFrame, root: Path) -> pd.DataFrame:
    """The loader's table with every column there and as text, absolute files, and ids."""
    listed = listed.rename(columns=lambda name: "in_cohort_" if name == "in_cohort" else str(name))
    columns = [*OWN_COLUMNS, *(name for name in listed if name not in OWN_COLUMNS)]
    table = listed.reset_index(drop=True).reindex(columns=columns)
    for name in table.columns.drop(list(REGION_COLUMNS)):
        table[name] = table[name].astype(str).fillna("")
    table["file"] = [_absolute(root, file) for file in table["file"].tolist()]
    table["mask"] = [tuple(_absolute(root, str(file)) for file in _several(cell)) for cell in table["mask"]]
    table["boxes"] = [tuple(map(tuple, _several(cell))) for cell in table["boxes"]]
    table["run_lengths"] = [_several(cell) for cell in table["run_lengths"]]
    if "place" not in listed:
        table["place"] = str(root)
    if "image" not in listed:
        table["image"] = _ids(table["file"], root)
    if "file" in listed:
        refuse_rows(
            table[table["file"] == ""], lambda row: "no image is named", "Name one, or remove the row."
        )
    return table.assign(split=given_splits(table))


def _several(cell: object) -> tuple:
    if isinstance(cell, list | tuple):
        return tuple(cell)
    return (cell,) if isinstance(cell, str | os.PathLike) and cell else ()


def _absolute(root: Path, file: str) -> str:
    return file and os.path.normpath(os.path.join(root, file))  # noqa: PTH118 (five times as fast as a Path)


def _ids(files: pd.Series, root: Path) -> pd.Series:
    """Each file's name without its extension, or its path where another file has that name."""
    stems = files.map(stem)
    distinct = stems[~files.duplicated()]
    repeats = stems.isin(distinct[distinct.duplicated()])
    return stems.mask(repeats, files[repeats].map(lambda file: below(root, file)))


def _one_row_an_image(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Join the rows of an image that repeat each other, or that each give one of its regions. With notes.

    The first row of each image keeps its index.
    """
    repeated = table[table["image"].duplicated(keep=False)]
    if repeated.empty:
        return table, []
    has_regions = {name: table[name].map(bool).any() for name in REGION_COLUMNS}
    subgroups = table.columns.drop(list(OWN_COLUMNS)).tolist()
    must_agree = ["image", "file", "split"]
    if not has_regions["boxes"] and not has_regions["run_lengths"]:
        must_agree += ["label"] if has_regions["mask"] else ["label", *subgroups]
    distinct = repeated.assign(label=repeated["label"].map(plain)).drop_duplicates(must_agree)
    refuse_rows(
        repeated.loc[distinct.index[distinct["image"].duplicated()]],
        lambda row: f"{Path(row['file']).name or row['image']} is listed a second time, with other values",
        f"Give each image one row, and join several findings with {JOINER}.",
    )
    by_image = repeated.groupby("image", sort=False)
    joined = repeated.drop_duplicates("image").copy()
    joined["label"] = [
        JOINER.join(filter(None, dict.fromkeys(texts))) for texts in by_image["label"].agg(list)
    ]
    refuse_rows(
        joined[[len(names) > 1 and "0" in names for names in map(_plain_findings, joined["label"])]],
        lambda row: f"{row['image']} has the label 0 in one row, and another label in another",
        "Correct one of them.",
    )
    for name in REGION_COLUMNS:
        joined[name] = [tuple(dict.fromkeys(chain(*cells))) for cells in by_image[name].agg(list)]
    for name in subgroups:  # Such as the reader of each box, which says nothing about the image.
        joined[name] = joined[name].where(by_image[name].nunique().to_numpy() == 1, "")
    note = f"{len(repeated):,} rows are about the same {len(joined):,} images, and are joined."
    return pd.concat([table.drop(repeated.index), joined]).sort_index(), [note]


def _plain_findings(label: str) -> set[str]:
    return set(map(plain, findings(label)))


def _refuse_too_little(table: pd.DataFrame, classes: tuple[str, ...], place: object, *, trains: bool) -> None:
    if len(classes) < 2 and classes != VALUE:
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
                "which takes three distinct images or groups of a class. If a column or the paths were "
                "wrongly taken for ids, list them under `dataset.not_groups`."
            )
    learnt = {tuple(findings(label)) for label in table["label"][table["split"] == "train"].unique()}
    if trains and len(learnt) < 2:
        raise Refusal(
            f"{place}: all training images have the same label. Training needs two classes or more."
        )
