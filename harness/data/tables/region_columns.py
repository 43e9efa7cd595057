"""The columns of `dataset.regions`, which name mask files of artefacts or anatomy."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from adapters.options import OptionError
from harness.data.faults import refuse_rows
from harness.data.listing import OWN_COLUMNS
from harness.data.tables.image_search import find_files
from harness.data.tables.sheets import column_name
from model_zoo.spelling import suggestion

RegionFiles = dict[str, dict[str, tuple[str, ...]]]
"""By region and image id."""


def without_regions(
    table: pd.DataFrame, names: Sequence[str], root: Path
) -> tuple[pd.DataFrame, RegionFiles]:
    """The table less these columns, and the files that they name."""
    further = {column_name(column): column for column in table.columns.drop(list(OWN_COLUMNS))}
    regions: RegionFiles = {}
    for name in names:
        if column_name(name) == "mask":
            raise OptionError("regions", "`mask` is the lesion's, and is examined without being listed here.")
        if (column := further.get(column_name(name))) is None:
            raise OptionError("regions", f'there is no further column "{name}". {suggestion(name, further)}')
        rows = table.assign(cell=table[column], file=find_files(table[column], table["place"], root)).query(
            "file != ''"
        )
        if rows.empty:
            raise OptionError("regions", f'the column "{name}" names no mask file.')
        refuse_rows(
            rows[[not Path(file).exists() for file in rows["file"]]],
            lambda row: f"the mask {row['cell']} of a region does not exist",
            "Give the path of a mask file, or leave the cell empty where the image has no such region.",
        )
        regions[name] = {str(image): tuple(files) for image, files in rows.groupby("image")["file"]}
    return table.drop(columns=[further[column_name(name)] for name in names]), regions
