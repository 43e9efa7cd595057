"""VinDr-CXR, in PhysioNet's edition and in Kaggle's (VinBigData)."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from harness.data.faults import refuse_rows
from harness.data.labels import JOINER
from harness.data.listing import Listing
from harness.data.registry import register_dataset
from harness.data.tables.cells import plain
from harness.data.tables.sheets import column_name, read_sheet

FINDINGS = (
    *("Aortic enlargement", "Atelectasis", "Calcification", "Cardiomegaly", "Clavicle fracture"),
    *("Consolidation", "Edema", "Emphysema", "Enlarged PA", "ILD", "Infiltration", "Lung Opacity"),
    *("Lung cavity", "Lung cyst", "Mediastinal shift", "Nodule/Mass", "Pleural effusion"),
    *("Pleural thickening", "Pneumothorax", "Pulmonary fibrosis", "Rib fracture", "Other lesion"),
)
KAGGLE_FINDINGS = (
    *("Aortic enlargement", "Atelectasis", "Calcification", "Cardiomegaly", "Consolidation", "ILD"),
    *("Infiltration", "Lung Opacity", "Nodule/Mass", "Other lesion", "Pleural effusion"),
    *("Pleural thickening", "Pneumothorax", "Pulmonary fibrosis"),
)
EDGES = ["x_min", "y_min", "x_max", "y_max"]


@register_dataset(
    "vindr_cxr",
    title="VinDr-CXR",
    layout="train/ and test/ with <image_id>.dicom, and annotations/ with image_labels_{train,test}.csv and "
    "annotations_{train,test}.csv; or Kaggle's train.csv and train/",
    source="https://physionet.org/content/vindr-cxr/ (PhysioNet credentials)",
)
def vindr_cxr(root: Path) -> Listing:
    """VinDr-CXR: chest X-rays, labelled by the majority of their radiologists, with bounding boxes."""
    if (root / "train.csv").is_file() and not (root / "annotations").is_dir():
        return Listing(_kaggle(root), KAGGLE_FINDINGS, multilabel=True)
    return Listing(
        pd.concat([_physionet(root, "train"), _physionet(root, "test")]), FINDINGS, multilabel=True
    )


def _physionet(root: Path, split: str) -> pd.DataFrame:
    columns = [column_name(name) for name in FINDINGS]
    readings = read_sheet(root / "annotations" / f"image_labels_{split}.csv", ["image_id", *columns])
    votes = readings[columns].apply(pd.to_numeric, errors="coerce").set_axis(FINDINGS, axis=1)
    odd = ~votes.isin([0, 1]).all(axis=1)
    refuse_rows(readings[odd], lambda row: "a finding is neither 0 nor 1", "Correct the row.")
    marks = _marks(root / "annotations" / f"annotations_{split}.csv")
    return _images(readings, votes, marks, split).assign(split=split)


def _kaggle(root: Path) -> pd.DataFrame:
    marks = _marks(root / "train.csv", "rad_id")
    names = marks["class_name"].map(plain)
    unknown = ~names.isin([*map(plain, KAGGLE_FINDINGS), "no finding"])
    refuse_rows(marks[unknown], lambda row: f'unknown finding "{row["class_name"]}"', "Correct the row.")
    votes = pd.DataFrame({name: names == plain(name) for name in KAGGLE_FINDINGS})
    return _images(marks, votes, marks, "train")


def _marks(file: Path, *more_columns: str) -> pd.DataFrame:
    marks = read_sheet(file, ["image_id", "class_name", *EDGES, *more_columns])
    marks[EDGES] = marks[EDGES].apply(pd.to_numeric, errors="coerce")
    boxless = ~np.isfinite(marks[EDGES]).all(axis=1) & (marks["class_name"].map(plain) != "no finding")
    refuse_rows(marks[boxless], lambda row: "a box needs four numbers", "Correct the row.")
    return marks


def _images(readings: pd.DataFrame, votes: pd.DataFrame, marks: pd.DataFrame, folder: str) -> pd.DataFrame:
    """A row an image. A reader has one vote on a finding, however many boxes they drew."""
    readers = readings.get("rad_id", readings["place"])
    shares = votes.groupby([readings["image_id"], readers]).max().groupby(level=0).mean()
    labels = [JOINER.join(shares.columns[seen]) for seen in shares.to_numpy() > 0.5]
    boxes: defaultdict[str, list[Sequence[object]]] = defaultdict(list)
    for image, *box in marks[["image_id", "class_name", *EDGES]].dropna().itertuples(index=False):
        boxes[image].append(tuple(box))
    return pd.DataFrame(
        {
            "file": f"{folder}/" + shares.index + ".dicom",
            "label": labels,
            "boxes": [boxes[image] for image in shares.index],
            "place": readings.groupby("image_id")["place"].first().to_numpy(),
        }
    )
