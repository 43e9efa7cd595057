"""ISIC 2018 task 3, from the challenge's folders or from HAM10000's."""

from pathlib import Path

import pandas as pd

from harness.data.faults import refuse_rows
from harness.data.files import image_files, subfolders
from harness.data.listing import Listing
from harness.data.registry import Archive, register_dataset
from harness.data.tables.sheets import read_sheet, read_text

CLASSES = ("MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC")
PARTS = {"train": "Training", "val": "Validation", "test": "Test"}
METADATA = ("HAM10000_metadata.csv", "HAM10000_metadata.tab", "HAM10000_metadata")
SUBGROUPS = ("sex", "age", "localization")
GROUPINGS = "ISIC2018_Task3_Training_LesionGroupings"
HOST = "https://isic-archive.s3.amazonaws.com/challenges/2018"
CHECKSUMS = {
    "Training_GroundTruth": None,
    "Validation_GroundTruth": None,
    "Test_GroundTruth": "sha256:461561de4d490b9f44bd6f2efd87046cd91ac7ee430ef8e97443c7c33b2912ce",
    "Validation_Input": "md5:c1fbdd4f5468b0d67c61a1b2def87077",
    "Test_Input": "sha256:aa90bd5308259bf5fdcc6048b09dd70416d527d1200e5148aef8ae94f8678b60",
    "Training_Input": "md5:0c281f121070a8d63457caffcdec439a",
}
ARCHIVES = (
    Archive(f"{GROUPINGS}.csv", f"{HOST}/{GROUPINGS}.csv"),
    *(
        Archive(f"{part}.zip", f"{HOST}/ISIC2018_Task3_{part}.zip", hashed)
        for part, hashed in CHECKSUMS.items()
    ),
    Archive(
        "masks.zip",
        "https://dataverse.harvard.edu/api/access/datafile/3838943",
        "md5:6e8d252e09cfdb0189199f15985a5b84",
        optional=True,
    ),
)


@register_dataset(
    "isic2018",
    title="ISIC2018",
    layout="ISIC2018_Task3_{Training,Test}_{Input,GroundTruth}/, "
    "or HAM10000_images_part_{1,2}/ with HAM10000_metadata.csv",
    source="https://challenge.isic-archive.com/data/",
    licence="CC BY-NC 4.0: non-commercial use, with credit to Tschandl, Rosendahl and Kittler (Scientific "
    "Data 2018), Codella et al. (arXiv:1902.03368) and Tschandl et al. (Nature Medicine 2020).",
    archives=ARCHIVES,
)
def isic2018(root: Path) -> Listing:
    """ISIC 2018 or HAM10000: dermoscopy of seven kinds of skin lesion, with masks for the training images."""
    sheets = {split: _find(root, f"ISIC2018_Task3_{part}_GroundTruth") for split, part in PARTS.items()}
    metadata = next((root / name for name in METADATA if (root / name).is_file()), None)
    sheets["train"] = sheets["train"] or metadata
    parts = [_labelled(sheet).assign(split=split) for split, sheet in sheets.items() if sheet]
    if not parts:
        return Listing(pd.DataFrame())
    rows = pd.concat(parts, ignore_index=True)
    if not sheets["test"] and not sheets["val"]:
        rows["split"] = ""
    for sheet in (metadata, _find(root, GROUPINGS)):
        rows = _with_details(rows, _read(sheet)) if sheet else rows
    files = {file.stem: str(file) for folder in subfolders(root) for file in image_files(folder)}
    rows["file"] = [files.get(image, f"{image}.jpg") for image in rows["image"]]
    rows["mask"] = (rows["image"] + "_segmentation").map(files)
    grouped = "lesion_id" in rows and rows["lesion_id"][rows["split"].isin(["train", ""])].notna().any()
    missing = "" if grouped else f"{GROUPINGS}.csv or {METADATA[0]}"
    return Listing(
        rows, CLASSES, missing_groups=missing, group_columns=rows.filter(["lesion_id"]).columns.tolist()
    )


def _find(root: Path, name: str) -> Path | None:
    places = (
        folder / f"{name}{suffix}" for folder in [root, *subfolders(root)] for suffix in (".csv", ".tab")
    )
    return next((file for file in places if file.is_file()), None)


def _read(sheet: Path) -> pd.DataFrame:
    """Dataverse and the challenge use the same file names for different columns."""
    key = "image_id" if "image_id" in read_text(sheet).casefold() else "image"
    return read_sheet(sheet, [key]).rename(columns={key: "image"})


def _labelled(sheet: Path) -> pd.DataFrame:
    rows = _read(sheet)
    if "dx" in rows:
        return rows.rename(columns={"dx": "label"}).filter(
            ["image", "label", "lesion_id", "place", *SUBGROUPS]
        )
    columns = [name.lower() for name in CLASSES]
    marked = read_sheet(sheet, columns)[columns].apply(pd.to_numeric, errors="coerce") == 1
    refuse_rows(rows[marked.sum(axis=1) != 1], lambda row: "not exactly one class is 1", "Correct the row.")
    return rows[["image", "place"]].assign(label=marked.idxmax(axis=1))


def _with_details(rows: pd.DataFrame, details: pd.DataFrame) -> pd.DataFrame:
    known = details.drop_duplicates("image").set_index("image").filter(["lesion_id", *SUBGROUPS])
    return rows.combine_first(known.reindex(rows["image"]).set_axis(rows.index))
