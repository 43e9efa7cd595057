"""Known regions: the share of the evidence in each, and what hiding it does beside hiding an equal area."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reports.statistics.intervals import LEVEL, Interval, score_interval, share_interval
from reports.statistics.paired import holm, p_values
from reports.statistics.scores import by_group

KEY = ["dataset", "model", "region"]
COLUMNS = [
    *KEY,
    *("evidence", "evidence_low", "evidence_high", "area", "explained", "images", "groups"),
    *("moved", "moved_elsewhere", "changed", "changed_elsewhere", "p_adjusted"),
    *("accuracy", "accuracy_without", "accuracy_low", "accuracy_high", "accuracy_elsewhere", "commonest"),
]
LEAST_EFFECT = 0.02
"""A region that moves the probability by less than this more than another area does is of no concern."""


def evidence_of(maps: Mapping[str, NDArray | None]) -> dict[str, NDArray]:
    """The positive part of each explainer's map that has one, scaled to a mean of one."""
    parts = {label: (m / m.max()).clip(min=0) for label, m in maps.items() if m is not None and m.max() > 0}
    return {label: part / part.mean() for label, part in parts.items()}


def regions_of(occluded: pd.DataFrame) -> pd.DataFrame:
    """The rows of regions.csv."""
    rows = [
        dict(zip(KEY, key, strict=True)) | _evidence(own) | _effects(own)
        for key, own in occluded.groupby(KEY, sort=False)
    ]
    table = pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(COLUMNS[len(KEY) :], float))
    table = table.astype(dict.fromkeys(["explained", "images", "groups"], int))
    adjusted = table["p_adjusted"].groupby(table["model"]).transform(lambda p: holm(p.to_numpy()))
    matters = (adjusted < LEVEL) & (table["moved"] - table["moved_elsewhere"] > LEAST_EFFECT)
    return table.assign(p_adjusted=adjusted, matters=matters)


def _evidence(rows: pd.DataFrame) -> dict[str, Any]:
    """On the images that were explained."""
    if (rows := by_group(rows.dropna(subset="evidence"))).empty:
        return {"explained": 0}
    interval = score_interval(_row(rows["evidence"]), rows["group"].to_numpy())
    names = "evidence", "evidence_low", "evidence_high"
    return _named(names, interval) | {"area": rows["area"].mean(), "explained": len(rows)}


def _effects(rows: pd.DataFrame) -> dict[str, Any]:
    """On the images that have room for an equal area, so that all numbers are of the same ones.

    The test is of how far the probability moves, either way: ink speaks for one class and against another.
    """
    if (rows := by_group(rows.dropna(subset="probability_elsewhere"))).empty:
        return {"images": 0, "groups": 0}
    groups = rows["group"].to_numpy()
    moved, by_chance = (
        (rows[f"probability_{way}"] - rows["probability"]).abs() for way in ("without", "elsewhere")
    )
    p = p_values(_row(moved - by_chance), groups)[0]
    accuracy = share_interval(_row(rows["correct_without"]), groups)
    return _named(("accuracy_without", "accuracy_low", "accuracy_high"), accuracy) | {
        "images": len(rows),
        "groups": len(np.unique(groups)),
        "moved": moved.mean(),
        "moved_elsewhere": by_chance.mean(),
        "changed": rows["changed_without"].mean(),
        "changed_elsewhere": rows["changed_elsewhere"].mean(),
        "p_adjusted": p / 2 if moved.mean() > by_chance.mean() else 1 - p / 2,
        "accuracy": rows["correct"].mean(),
        "accuracy_elsewhere": rows["correct_elsewhere"].mean(),
        "commonest": rows["label"].value_counts(normalize=True).max(),
    }


def _row(values: pd.Series) -> NDArray:
    return values.to_numpy(float)[None]


def _named(names: tuple[str, str, str], interval: Interval) -> dict[str, Any]:
    return dict(zip(names, np.concatenate(interval), strict=True))
