"""The Herlev Pap smear database of 2005."""

from pathlib import Path
from typing import Literal

import pandas as pd

from harness.data.files import image_files
from harness.data.listing import Listing, PixelOptions
from harness.data.registry import Archive, register_dataset

CLASSES = (
    "normal_superficiel",
    "normal_intermediate",
    "normal_columnar",
    "light_dysplastic",
    "moderate_dysplastic",
    "severe_dysplastic",
    "carcinoma_in_situ",
)
PALETTE_INDICES = {"cell": (2, 3), "nucleus": (2,), "cytoplasm": (3,)}


@register_dataset(
    "herlev",
    title="Herlev",
    layout="smear2005/New database pictures/<class>/, with <name>.BMP and <name>-d.bmp",
    source="https://mde-lab.aegean.gr/index.php/downloads/ (smear2005.zip)",
    licence="offered by its authors for research, with credit to Jantzen, Norup, Dounias and Bjerregaard "
    "(NiSIS 2005).",
    archives=(Archive("smear2005.zip", "http://mde-lab.aegean.gr/images/stories/docs/smear2005.zip"),),
)
def herlev(root: Path, *, mask: Literal["cell", "nucleus", "cytoplasm"] = "cell") -> Listing:
    """Herlev Pap smears: single cervical cells in seven classes, with segmentation masks."""
    files = [file for file in image_files(root) if file.parent.name.lower() in CLASSES]
    named = {(file.parent, file.stem.lower()): file for file in files}
    rows = [
        (file, file.parent.name, named.get((file.parent, f"{file.stem.lower()}-d")))
        for file in files
        if not file.stem.lower().endswith("-d")
    ]
    table = pd.DataFrame(rows, columns=["file", "label", "mask"])
    return Listing(table, CLASSES, pixel_options=PixelOptions(mask_values=PALETTE_INDICES[mask]))
