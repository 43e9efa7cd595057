"""Reduce the scores of single images to one row for each model, explainer and metric."""

from collections.abc import Sequence

import pandas as pd

from reports.info import Study
from reports.statistics.sheets import CELL, Sheet

TYPES = dict.fromkeys(["dataset", *CELL], "str") | {
    "value": "float64",
    "low": "float64",
    "high": "float64",
    "images": "int64",
    "missing": "int64",
}


def summarise(sheets: Sequence[Sheet], study: Study) -> pd.DataFrame:
    """The rows of summary.csv, in the suite's order."""
    rows = [
        (study.dataset.name, *entrant, sheet.label, *estimate, count, asked - count)
        for sheet in sheets
        for entrant, count, asked, *estimate in zip(
            sheet.entrants, sheet.counts, pd.notna(sheet.targets).sum(1), *sheet.estimates(), strict=True
        )
    ]
    models, explainers = list(study.models), list(study.explainers)
    rows.sort(key=lambda row: (models.index(row[1]), explainers.index(row[2])))
    return pd.DataFrame(rows, columns=list(TYPES)).astype(TYPES)
