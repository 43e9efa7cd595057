"""The images that each model was explained on."""

import numpy as np
import pandas as pd

from reports.schema import StudyInfo

COLUMNS = ["model", "image", "group", "target"]


def cohort_of(
    scores: pd.DataFrame, images: pd.DataFrame, predictions: pd.DataFrame, study: StudyInfo
) -> pd.DataFrame:
    """A row for each model and image. A model that only `agreement` uses has maps and no scores."""
    scored = scores[COLUMNS].drop_duplicates(["model", "image"]).query("image != ''")
    members = predictions["image"].isin(images.loc[images["in_cohort"], "image"])
    rest = predictions[members & ~predictions["model"].isin(scored["model"].unique())]
    targets = rest[study.cohort.target]
    if study.dataset.multilabel:  # The first finding is explained.
        targets = targets.str.replace(r"\|.*", "", regex=True)
    return pd.concat([scored, rest[COLUMNS[:-1]].assign(target=targets)], ignore_index=True)


def spread_over_classes(images: pd.DataFrame, count: int) -> pd.DataFrame:
    """The first image of each class, then the second, and so on."""
    return images.iloc[np.argsort(images.groupby("target").cumcount().to_numpy(), kind="stable")[:count]]
