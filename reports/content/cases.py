"""What is true of each image of the cohort, what the model said, and what its maps explain."""

from dataclasses import dataclass
from math import isfinite
from typing import Any

from reports.content.wording import joined, measurement
from reports.run import Run
from reports.schema import DICE, PROBABILITY
from reports.statistics.cohort import spread_over_classes

NO_FINDING = "no finding"


@dataclass(frozen=True)
class Case:
    """Each text is empty where the run does not know it, or where it would add nothing."""

    truth: str
    prediction: str
    """A class comes with its probability."""
    explained: str
    """The class that the maps are of."""
    is_wrong: bool = False
    overlap: str = ""
    """Of a segmentation's predicted and true area of that class."""

    @property
    def lines(self) -> list[str]:
        prediction = self.prediction + ", wrong" * self.is_wrong
        parts = {"Truth": self.truth, "Predicted": prediction, "Explained": self.explained}
        parts["Overlap with the truth"] = self.overlap
        return [f"{name}: {text}" for name, text in parts.items() if text]


def in_order_of_showing(run: Run, model: str) -> list[str]:
    """The cohort from each class in turn. Images that an explainer missed by stopping early come last."""
    cohort = run.cohort[run.cohort["model"] == model]
    explainers = run.scores[run.scores["model"] == model].groupby("image")["explainer"].nunique()
    images = spread_over_classes(cohort, len(cohort))["image"]
    return sorted(images, key=lambda image: -explainers.get(image, 0))


def cases_of(run: Run, model: str) -> dict[str, Case]:
    """By image id. Of a model with replicates, the first that was tested on the image, as its maps are."""
    targets = run.cohort[run.cohort["model"] == model].set_index("image")["target"]
    rows = run.predictions[(run.predictions["model"] == model) & run.predictions["image"].isin(targets.index)]
    predicted = rows.drop_duplicates("image").set_index("image").to_dict("index")
    labels = run.images.set_index("image")["label"].to_dict() if len(run.study.dataset.classes) > 1 else {}
    return {
        str(image): _case(predicted[image], target)
        if image in predicted
        else Case(joined(labels.get(image, "").split("|")), "", target)
        for image, target in targets.items()
    }


def _case(row: dict[Any, Any], target: str) -> Case:
    if "error" in row:
        return Case(measurement(row["label"]), measurement(row["predicted"]), "")
    if "dice" in row:
        dice = row.get(DICE + target, row["dice"])
        return Case("", "", target, overlap=f"{dice:.0%} (Dice)" if isfinite(dice) else "")
    truth, predicted = ([name for name in row[key].split("|") if name] for key in ("label", "predicted"))

    def with_probability(name: str) -> str:
        return f"{name} ({_percent(row[PROBABILITY + name])})" if PROBABILITY + name in row else name

    return Case(
        joined(truth) or NO_FINDING,
        joined(map(with_probability, predicted)) or NO_FINDING,
        target if target in predicted else with_probability(target),
        not row["correct"],
    )


def _percent(probability: float) -> str:
    """Rounding never makes a model look certain."""
    return ">99%" if probability > 0.995 else "<1%" if probability < 0.005 else f"{probability:.0%}"
