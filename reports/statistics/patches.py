"""Decisive patches: which clusters of a class's patches carry its prediction into other images."""

import numpy as np
import pandas as pd

from reports.statistics.intervals import LEVEL, jackknife, share_interval
from reports.statistics.paired import holm
from reports.statistics.scores import by_group

COLUMNS = ["dataset", "model", "class", "cluster", "flipped", "low", "high", "flipped_by_chance", "suspect"]
"""Those of patches.csv."""
CLUSTER = ["model", "class", "cluster"]
DECISIVE = 0.2
"""By how much a suspect cluster's flips must be shown to exceed those of random patches."""
FIRST_LOOK = 32
"""A class gets more patches only if one of so many exceeds its random patches by `DECISIVE`."""


def clusters_of(pasted: pd.DataFrame) -> pd.DataFrame:
    """The rows of patches.csv, each also with its numbers of `patches` and `groups`, and `p_adjusted`."""
    rows = [(*key, *_tested(own)) for key, own in pasted.groupby(["dataset", *CLUSTER], sort=False)]
    table = pd.DataFrame(rows, columns=[*COLUMNS[:-1], "patches", "groups", "p_adjusted"])
    adjusted = (
        table["p_adjusted"].astype(float).groupby(table["model"]).transform(lambda p: holm(p.to_numpy()))
    )
    return table.assign(p_adjusted=adjusted, suspect=adjusted < LEVEL)


def _tested(patches: pd.DataFrame) -> tuple:
    """Student's one-sided test of flips less chance against `DECISIVE`, with source patients as units."""
    from scipy.special import stdtr

    patches = by_group(patches)
    groups = patches["group"].to_numpy()
    flipped, chance = (patches[column].to_numpy(float)[None] for column in ("flipped", "flipped_by_chance"))
    excess = jackknife(flipped - chance, groups)
    # Patches that all flip alike have no spread, but each was still tried on a few images only.
    error = np.maximum(excess.error, np.sqrt(DECISIVE * (1 - DECISIVE) / patches["hosts"].sum()))
    p = stdtr(excess.freedom, (DECISIVE - excess.mean) / error)
    return *np.concatenate(share_interval(flipped, groups)), chance.mean(), len(patches), groups[-1] + 1, p[0]
