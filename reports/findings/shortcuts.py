"""Whether a model's evidence lies where no finding should be."""

from collections.abc import Iterator

import pandas as pd

from reports.run import Run
from reports.statistics.shortcuts import CORNERS, REGIONS
from reports.wording import class_name, joined, models_named


def warnings(run: Run) -> Iterator[str]:
    table = run.shortcuts.table
    for model, rows in table[table["suspect"]].groupby("model", sort=False):
        yield f"The evidence of {models_named([model], run.study)} gathers {_evidence(rows)}."
    if table["suspect"].any():
        yield "Such a model may be reading a tag, a marker or the frame: look at its mean maps first."


def all_clear(run: Run) -> Iterator[str]:
    table = run.shortcuts.table
    if len(tested := table.dropna(subset="p_adjusted")) and not table["suspect"].any():
        regions = joined(
            (REGIONS[region] for region in tested["region"].unique() if region not in CORNERS), "or"
        )
        yield f"No model's evidence is shown to gather {regions}."


def _evidence(rows: pd.DataFrame) -> str:
    """Of the region where it is densest: a corner also counts towards the others."""
    region = rows.loc[(rows["share"] / rows["area"]).idxmax(), "region"]
    rows = rows[rows["region"] == region]
    shares = [f"{s:.0%} for {class_name(name)}" for name, s in zip(rows["class"], rows["share"], strict=True)]
    return f"{REGIONS[region]}: {joined(shares)}, on {rows['area'].mean():.0%} of the area"
