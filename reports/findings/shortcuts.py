"""Whether a model's evidence lies where no finding should be."""

from collections.abc import Iterator

import pandas as pd

from reports.run import Run
from reports.statistics.shortcuts import EVERY_CLASS, REGIONS
from reports.wording import joined, models_named

WARNING = "Possible shortcut"


def shortcuts(run: Run) -> Iterator[str]:
    table = run.shortcuts.table
    for model, rows in table[table["suspect"]].groupby("model", sort=False):
        yield (
            f"{WARNING} in {models_named([model], run.study)}: {_evidence(rows)}. The model may be reading a "
            "tag, a marker or the frame. Look at its mean maps before you trust it."
        )
    if table["p_adjusted"].notna().any() and not table["suspect"].any():
        regions = joined((REGIONS[region] for region in table["region"].unique()), "or")
        yield f"No model's evidence is shown to gather {regions}."


def _evidence(rows: pd.DataFrame) -> str:
    """Of the smallest suspect region: the corners also count towards the others."""
    region = next(region for region in REGIONS if region in set(rows["region"]))
    rows = rows[rows["region"] == region]
    shares = [
        f"{share:.0%} for {'all classes' if name == EVERY_CLASS else f'class {name}'}"
        for name, share in zip(rows["class"], rows["share"], strict=True)
    ]
    return (
        f"its evidence gathers {REGIONS[region]} ({joined(shares)}, on {rows['area'].mean():.0%} of the area)"
    )
