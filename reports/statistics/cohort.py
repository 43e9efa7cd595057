"""The images that each model was explained on."""

import numpy as np
import pandas as pd

from reports.schema import StudyInfo

COLUMNS = ["model", "image", "group", "target"]


def cohort_of(
    scores: pd.DataFrame, images: pd.DataFrame, predictions: pd.DataFrame, study: StudyInfo
) -> pd.DataFrame:
    """A row for each model and image. A model may have maps and no scores, or no predictions."""
    parts, members = (
        [scores[COLUMNS].drop_duplicates(["model", "image"]).query("image != ''")],
        images[images["in_cohort"]],
    )
    for model in [model for model in study.models if model not in set(parts[0]["model"])]:
        rows = predictions[(predictions["model"] == model) & predictions["image"].isin(members["image"])]
        rows = members.assign(model=model, predicted=members["label"]) if predictions.empty else rows
        rows = rows.drop_duplicates("image")
        parts.append(rows.assign(target=_targets(rows, predictions, study))[COLUMNS])
    return pd.concat(parts, ignore_index=True)


def _targets(rows: pd.DataFrame, predictions: pd.DataFrame, study: StudyInfo) -> pd.Series | str:
    if study.dataset.task == "regression":
        return study.dataset.classes[0]
    if study.cohort.target not in ("label", "predicted"):
        return study.cohort.target
    if study.explains_mistakes and len(predictions):
        wrong = predictions[predictions["image"].isin(rows["image"])].groupby("image")
        mistakes = {
            image: set().union(*map(mistaken_findings, own["label"], own["predicted"]))
            for image, own in wrong
        }
        return rows["image"].map(lambda image: min(mistakes[image], key=study.dataset.classes.index))
    targets = rows["target" if study.dataset.task == "segmentation" else study.cohort.target]
    # Of several findings, the first is explained.
    return targets.str.replace(r"\|.*", "", regex=True) if study.dataset.multilabel else targets


def mistaken_findings(label: str, predicted: str) -> set[str]:
    """Those of a multilabel image that are missed or imagined."""
    return (set(label.split("|")) ^ set(predicted.split("|"))) - {""}


def spread_over_classes(images: pd.DataFrame, count: int) -> pd.DataFrame:
    """The first image of each class, then the second, and so on."""
    return images.iloc[np.argsort(images.groupby("target").cumcount().to_numpy(), kind="stable")[:count]]
