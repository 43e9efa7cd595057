"""APTOS 2019 Blindness Detection."""

from pathlib import Path

from harness.data.listing import Listing
from harness.data.registry import register_dataset
from harness.data.tables.sheets import read_sheet

GRADES = ("0", "1", "2", "3", "4")


@register_dataset(
    "aptos2019",
    title="APTOS2019",
    layout="train.csv and train_images/<id_code>.png",
    source="https://www.kaggle.com/c/aptos2019-blindness-detection (Kaggle login)",
)
def aptos2019(root: Path) -> Listing:
    """APTOS 2019: fundus photographs in five grades of diabetic retinopathy."""
    rows = read_sheet(root / "train.csv", ["id_code", "diagnosis"])
    files = "train_images/" + rows["id_code"] + ".png"
    return Listing(rows[["place"]].assign(file=files, label=rows["diagnosis"]), GRADES)
