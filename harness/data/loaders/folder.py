"""The user's own images, sorted into a folder a class."""

from pathlib import Path

import pandas as pd

from harness.data.cells import plain
from harness.data.faults import row_refusal
from harness.data.files import below, image_files
from harness.data.registry import register_dataset
from harness.data.splits import SPELLINGS

LAYOUT = "<class>/<image> or <split>/<class>/<image>"


@register_dataset("folder", title="Images", layout=LAYOUT)
def folder(root: Path) -> pd.DataFrame:
    """Images in <class>/ or <split>/<class>/ folders."""
    paths = [below(root, str(file)).split("/") for file in image_files(root)]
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
    return pd.DataFrame(rows, columns=["file", "label", "split"])
