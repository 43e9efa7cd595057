"""The user's own images, sorted into a folder a class, or into folders of images and masks."""

import re
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from adapters.options import OptionError
from harness.data.faults import BadFile, row_refusal
from harness.data.files import DICOM_SUFFIXES, below, image_files, is_dicom, stem
from harness.data.listing import Listing
from harness.data.pixels import dicom
from harness.data.pixels.decoding import as_bad_file
from harness.data.pixels.mask_values import exact_labels
from harness.data.pixels.scans import open_scan
from harness.data.registry import register_dataset
from harness.data.splits import SPELLINGS
from harness.data.tables.cells import plain
from harness.refusal import Refusal
from model_zoo.shapes import is_volume, sides
from model_zoo.target import Task

LAYOUT = "<class>/<image> or <split>/<class>/<image>"
MASK_WORD = r"(?:mask|seg|segmentation|gt|annotation)"
MASK_ENDING = re.compile(rf"[-_ .]{MASK_WORD}(?:[-_ ]?\d+)?$", re.IGNORECASE)
MASK_START = re.compile(rf"^{MASK_WORD}[-_ ]", re.IGNORECASE)
MASK_FOLDERS = ("masks", "mask", "segmentations", "annotations", "labels")
IMAGE_FOLDERS = ("images", "image", "imgs", "img")
DECATHLON_FOLDER = re.compile(r"^(images|labels)(tr|ts)/")
FIRST_CHANNEL = re.compile(r"_0000$")
"""nnU-Net ends an image's name with its channel."""
PAIRED_LAYOUT = "images/<name> and labels/<name>"
CUBIC_MILLIMETRES = {"mask_mm3": 1, "mask_ml": 1000}


@register_dataset("folder", title="Images", layout=LAYOUT)
def folder(
    root: Path,
    *,
    label: Literal["mask_mm3", "mask_ml"] | None = None,
    task: Task = "classification",
    size: Any = 224,
    mask_values: Any = None,
) -> Listing:
    """Your own images or volumes, in a folder for each class or in images/ and labels/, with any masks."""
    files = _with_series_as_folders(image_files(root)) if is_volume(sides(size)) else image_files(root)
    masks = _masks_by_image([below(root, str(file)) for file in files], root)
    if bool(label) != (task == "regression") or (label and not is_volume(sides(size))):
        raise OptionError(
            "label",
            "a regression of volumes in a folder needs `mask_mm3` or `mask_ml`, the size of each mask, and "
            "nothing else takes it. For other values, list the images with their labels in a `table`.",
        )
    if task == "classification":
        return _by_class(masks, root)
    listing = _paired(masks, root)
    if label:
        sizes = [
            _mask_size(root, own, mask_values) / CUBIC_MILLIMETRES[label] for own in listing.table["mask"]
        ]
        listing.table["label"] = [f"{size:.7g}" for size in sizes]
    return listing


def _with_series_as_folders(files: list[Path]) -> list[Path]:
    """DICOM files that hold a slice each give way to their folder."""
    found: list[Path] = []
    for parent, group in groupby(sorted(files, key=lambda file: file.parts[:-1]), lambda file: file.parent):
        beside = list(group)
        slices = {file for file in beside if file.suffix.lower() in DICOM_SUFFIXES or is_dicom(file)}
        found += [parent, *set(beside) - slices] if slices and not _has_frames(min(slices)) else beside
    return sorted(found, key=Path.as_posix)


def _has_frames(file: Path) -> bool:
    with suppress(BadFile), as_bad_file(str(file)):  # A bad file is refused where it is needed.
        return dicom.shape(str(file))[2] > 1
    return False


def _paired(masks: dict[str, list[str]], root: Path) -> Listing:
    """The images with their masks. The Decathlon's test images, which have none, are left out."""
    is_held_out = {image: image.casefold().startswith("imagests/") for image in masks}
    unlabelled = [image for image, own in masks.items() if is_held_out[image] and not own]
    paired = {image: own for image, own in masks.items() if own or not is_held_out[image]}
    if lonely := [image for image, own in paired.items() if not own]:
        fix = f"Arrange them as {PAIRED_LAYOUT}, with a volume's channels in one file."
        raise row_refusal(str(root), f"{lonely[0]} has no mask of its name", count=len(lonely), fix=fix)
    if any(map(is_held_out.get, paired)):
        splits = ["test" if is_held_out[image] else "train" for image in paired]
    else:
        splits = [
            next((part for part in image.split("/")[:-1] if plain(part) in SPELLINGS), "") for image in paired
        ]
    table = pd.DataFrame({"file": list(paired), "label": "", "split": splits, "mask": list(paired.values())})
    return Listing(
        table, notes=[f"{len(unlabelled):,} test images have no masks, and are left out."] * bool(unlabelled)
    )


def _mask_size(root: Path, files: list[str], wanted: Any) -> float:
    """In cubic millimetres, before any resizing."""
    file = str(root / files[0])
    try:
        mask = open_scan(file, 3)
        with as_bad_file(file):
            inside = np.count_nonzero(exact_labels(mask.read()[..., 0], wanted)[0])
    except BadFile as fault:
        raise row_refusal(str(root), f"the mask {files[0]} {fault.cause}", fix=fault.fix) from fault
    if mask.affine is None or files[1:]:
        raise Refusal(f"{root}: to measure {files[0]}, it must be its scan's only mask, and in NIfTI.")
    return float(inside * abs(np.linalg.det(mask.affine)))


def _by_class(masks: dict[str, list[str]], root: Path) -> Listing:
    if (
        masks
        and all(len(_name(DECATHLON_FOLDER.sub("images/", image.casefold()))) == 1 for image in masks)
        and any(masks.values())
    ):
        raise Refusal(
            f"{root} holds images and masks, and no folder for each class. Set `dataset.task: segmentation`, "
            "or list the images with their labels in a `table`."
        )
    paths = [image.split("/") for image in masks]
    split = any(plain(path[0]) in SPELLINGS for path in paths)
    misplaced = [p for p in paths if len(p) < 2 + split or (split and plain(p[0]) not in SPELLINGS)]
    if misplaced:
        cause = f"{'/'.join(misplaced[0])} is not in {'<split>/<class>/' if split else 'a class folder'}"
        fix = f"Arrange the images as {LAYOUT}, the splits being train, val and test."
        raise row_refusal(str(root), cause, count=len(misplaced), fix=fix)
    # With <class>/train/ or dataset/train/<class>/, the user's test images would be trained on.
    if nested := [path for path in paths if any(plain(name) in SPELLINGS for name in path[1:-1])]:
        cause = f"{'/'.join(nested[0])} has its split below another folder"
        fix = f"Point at the folder that holds the splits, arranged as {LAYOUT}."
        raise row_refusal(str(root), cause, count=len(nested), fix=fix)
    rows = [("/".join(path), path[1] if split else path[0], path[0] if split else "") for path in paths]
    table = pd.DataFrame(rows, columns=["file", "label", "split"]).assign(mask=list(masks.values()))
    counts = [len(files) for files in masks.values() if files]
    notes = [f"{sum(counts):,} files are the masks of {len(counts):,} images."] if counts else []
    return Listing(table, notes=notes)


def _masks_by_image(files: list[str], root: Path) -> dict[str, list[str]]:
    """Each image with its masks: the files that are named like it, but for a word such as `_mask`."""
    names = {file: _name(file) for file in files}
    images = {name: file for file, name in names.items()}
    owners = {
        file: images[unmarked]
        for file, name in names.items()
        if (unmarked := _without_mask_word(name)) != name and unmarked in images
    }
    in_mask_folder = [file for file in owners if _in_mask_folder(file)]
    # Where masks are the rule, one without its image must not become an image.
    strays = [
        file
        for file in files
        if file not in owners
        and ((owners and MASK_ENDING.search(stem(file))) or (in_mask_folder and _in_mask_folder(file)))
    ]
    if strays:
        cause = f"{strays[0]} is named like a mask, but there is no image of that name"
        raise row_refusal(str(root), cause, count=len(strays), fix="Add the image, or remove the mask.")
    masks: dict[str, list[str]] = {file: [] for file in files if file not in owners}
    for mask, image in owners.items():
        masks.get(image, []).append(mask)
    return masks


def _name(file: str) -> tuple[str, ...]:
    """The path's parts in lower case, without the extension and without a folder such as images/."""
    *folders, name = _parts(file)
    name = FIRST_CHANNEL.sub("", stem(name)) if DECATHLON_FOLDER.match(file.casefold()) else stem(name)
    return *(folder for folder in folders if folder not in IMAGE_FOLDERS), name


def _parts(file: str) -> list[str]:
    """In lower case, and with imagesTr/ as tr/images/."""
    return DECATHLON_FOLDER.sub(r"\2/\1/", file.casefold()).split("/")


def _without_mask_word(name: tuple[str, ...]) -> tuple[str, ...]:
    folders = (folder for folder in name[:-1] if folder not in MASK_FOLDERS)
    return *folders, MASK_START.sub("", MASK_ENDING.sub("", name[-1]))


def _in_mask_folder(file: str) -> bool:
    return any(folder in MASK_FOLDERS for folder in _parts(file)[:-1])
