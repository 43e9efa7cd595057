"""The user's own images, sorted into a folder a class."""

import re
from pathlib import Path

import pandas as pd

from harness.data.faults import row_refusal
from harness.data.files import below, image_files, stem
from harness.data.listing import Listing
from harness.data.registry import register_dataset
from harness.data.splits import SPELLINGS
from harness.data.tables.cells import plain

LAYOUT = "<class>/<image> or <split>/<class>/<image>"
MASK_WORD = r"(?:mask|seg|segmentation|gt|annotation)"
MASK_ENDING = re.compile(rf"[-_ .]{MASK_WORD}(?:[-_ ]?\d+)?$", re.IGNORECASE)
MASK_START = re.compile(rf"^{MASK_WORD}[-_ ]", re.IGNORECASE)
MASK_FOLDERS = ("masks", "mask", "segmentations", "annotations")
IMAGE_FOLDERS = ("images", "image", "imgs", "img")


@register_dataset("folder", title="Images", layout=LAYOUT)
def folder(root: Path) -> Listing:
    """Your own images, sorted into a folder for each class, with any masks beside them."""
    masks = _masks_by_image([below(root, str(file)) for file in image_files(root)], root)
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
    *folders, name = file.casefold().split("/")
    return *(folder for folder in folders if folder not in IMAGE_FOLDERS), stem(name)


def _without_mask_word(name: tuple[str, ...]) -> tuple[str, ...]:
    folders = (folder for folder in name[:-1] if folder not in MASK_FOLDERS)
    return *folders, MASK_START.sub("", MASK_ENDING.sub("", name[-1]))


def _in_mask_folder(file: str) -> bool:
    return any(folder in MASK_FOLDERS for folder in file.casefold().split("/")[:-1])
