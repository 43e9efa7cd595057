"""What is true of each image of the cohort, what the model said, and what its maps explain."""

from dataclasses import dataclass
from math import isfinite
from typing import Any

from reports.content.wording import NO_VALUE, joined, measurement
from reports.run import Run
from reports.schema import PROBABILITY

NO_FINDING = "no finding"


@dataclass(frozen=True)
class Case:
    """Each text is empty where the run does not know it, or where it would add nothing."""

    truth: str
    prediction: str
    """With its probability, or for a segmentation its Dice score."""
    explained: str
    """The class that the maps are of."""
    is_wrong: bool = False

    @property
    def lines(self) -> list[str]:
        prediction = self.prediction + ", wrong" * self.is_wrong
        parts = {"Truth": self.truth, "Predicted": prediction, "Explained": self.explained}
        return [f"{name}: {text}" for name, text in parts.items() if text]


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
        return Case(
            "", f"Dice {_decimals(row.get(f'dice_{target}', row['dice']))} with the true mask", target
        )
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


def _decimals(value: float) -> str:
    return f"{value:.2f}" if isfinite(value) else NO_VALUE
