"""Reduce the scores of single images to one row for each model, explainer and metric."""

from itertools import product
from math import nan

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reports.info import Study
from reports.intervals import interval

CELL = ["model", "explainer", "metric"]
TYPES = dict.fromkeys(["dataset", *CELL], "str") | {
    "value": "float64",
    "low": "float64",
    "high": "float64",
    "images": "int64",
    "missing": "int64",
}


def outcomes(scores: pd.DataFrame) -> pd.Series:
    """Each score's status, where `ok` always means a finite value."""
    return scores["status"].mask((scores["status"] == "ok") & ~np.isfinite(scores["value"]), "not_finite")


def summarise(scores: pd.DataFrame, study: Study) -> pd.DataFrame:
    """The rows of summary.csv, in the suite's order."""
    usable = (outcomes(scores) == "ok").to_numpy()
    values, groups = scores["value"].to_numpy(), _group_numbers(scores)
    cells = scores.groupby(CELL).indices
    rows = []
    for cell in filter(cells.__contains__, product(*study.names.values())):
        kept = cells[cell][usable[cells[cell]]]
        estimate = _estimate(values[kept], groups[kept], study.metrics[cell[2]].summary, study.suite.seed)
        rows.append((study.dataset.name, *cell, *estimate, len(kept), len(cells[cell]) - len(kept)))
    return pd.DataFrame(rows, columns=list(TYPES)).astype(TYPES)


def _group_numbers(scores: pd.DataFrame) -> NDArray:
    """Groups numbered in the order of their names; an image without one is a group of its own."""
    names = scores["group"].mask(scores["group"] == "", "image " + scores["image"])
    return pd.factorize(names, sort=True)[0]


def _estimate(values: NDArray, groups: NDArray, summary: str, seed: int) -> tuple[float, float, float]:
    if not len(values):
        return nan, nan, nan
    value = np.median(values) if summary == "median" else np.sort(values).mean()
    return float(value), *interval(values, groups, summary, seed)
