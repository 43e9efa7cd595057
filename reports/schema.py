"""The schema of a run, for its writer and its readers: run.json, each table's columns, and file names.

A key that a later release added to run.json has a default, so that every run of this format version opens.
"""

from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

FORMAT_VERSION = 3
DESCRIPTION = "run.json"
STORE_MARKER = "store/study.txt"
"""Holds the study's name. A run's folder has it from the start, and run.json only once it is finished."""

SCORE_KEY = ["model", "explainer", "metric"]
"""The columns that say what a score is of."""
PAIR_KEY = ["model", "metric", "explainer_a", "explainer_b", "similarity"]
TASK_SCORES = ["accuracy", "balanced_accuracy", "f1", "auc"]
TASK_SCORES_OF = {
    "classification": TASK_SCORES,
    "regression": ["mae", "rmse", "correlation"],
    "segmentation": ["dice"],
}
EVERY_TASK_SCORE = [score for scores in TASK_SCORES_OF.values() for score in scores]
VERDICT_METHOD, PLANTED_METHOD = "added_faithfulness", "planted"
LESION = "mask"
"""The region that a data set's own masks mark."""
PROBABILITY = "p_"
"""With a class's name after it, a further column of `predictions`."""
DICE = "dice_"
"""Likewise, for a segmentation."""


def _text(*columns: str) -> dict[str, type]:
    return dict.fromkeys(columns, str)


_TRAINING = _text("dataset", "model", "replicate")
_SCORE = _TRAINING | _text("explainer", "metric", "image")
_OUTCOME: dict[str, type] = {"value": float, "status": str}
TABLES: dict[str, dict[str, type]] = {
    "scores": _SCORE | _text("group", "target") | _OUTCOME,
    "images": _text("image", "split", "group", "label") | {"in_cohort": bool},
    "task": _TRAINING | dict.fromkeys(TASK_SCORES, float) | {"images": int},
    "predictions": _TRAINING | _text("image", "group", "label", "predicted") | {"correct": bool},
    "left_out": _SCORE | {"left_out": int},
    "curves": _SCORE | {"curve": str, "repeat": int, "x": float, "value": float},
    "pairs": _TRAINING
    | _text("metric", "explainer_a", "explainer_b", "image", "group", "similarity")
    | _OUTCOME,
    "costs": _TRAINING | {"explainer": str, "seconds": float, "images": int},
    "pasted": _TRAINING
    | {"class": str, "cluster": int, "image": str, "group": str}
    | {"flipped": float, "flipped_by_chance": float, "hosts": int},
    "occluded": _TRAINING
    | _text("region", "image", "group", "label")
    | dict.fromkeys(
        ["area", "evidence", "probability", "probability_without", "probability_elsewhere"], float
    )
    | dict.fromkeys(["correct", "correct_without", "correct_elsewhere"], float)
    | dict.fromkeys(["changed_without", "changed_elsewhere"], float),
}
"""Each table's columns and their types. Further columns of `images` are subgroups.

`replicate` is empty for a model that has none, and wherever a table comes without that column.
"""
_PREDICTED = _TRAINING | _text("image", "group")
_OTHER_PREDICTIONS: dict[str, dict[str, type]] = {
    "regression": _PREDICTED | dict.fromkeys(["label", "predicted", "error"], float),
    "segmentation": _PREDICTED | _text("label", "predicted", "target") | {"dice": float},
}
UNIQUE = {
    "scores": [*SCORE_KEY, "image", "replicate"],
    "task": ["model", "replicate"],
    "costs": ["model", "explainer", "replicate"],
}
"""The columns in which no two rows are the same."""

# A map that never saw the model is perfectly robust, and can be very sparse.
BLIND_FAMILIES = ("Robustness", "Complexity")
# Release 0.1.0 did not write `across_models`. These are its metrics that do not compare by value.
ACROSS_MODELS_IN_0_1 = {
    **dict.fromkeys(["selectivity", "deletion", "insertion", "pixel_flipping"], "gain"),
    **dict.fromkeys(["region_perturbation", "irof"], "gain"),
    **dict.fromkeys(["relative_representation_stability", "relative_output_stability"], "never"),
    **dict.fromkeys(["road", "infidelity", "randomisation"], "never"),
}


def columns_of(table: str, task: str) -> dict[str, type]:
    """Those of `TABLES`, which are a classification's, as this task has them."""
    if table == "task":
        return _TRAINING | dict.fromkeys(TASK_SCORES_OF[task], float) | {"images": int}
    return _OTHER_PREDICTIONS.get(task, TABLES[table]) if table == "predictions" else TABLES[table]


def column_type(table: str, column: str, task: str = "classification") -> type:
    """Also of the further columns that a table may have."""
    is_of_class = table == "predictions" and column.startswith((PROBABILITY, DICE))
    return columns_of(table, task).get(column, float if is_of_class else str)


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)


class SuiteInfo(Record):
    """What reports need of the suite. run.json holds all of it."""

    seed: int
    precision: str
    arithmetic: str = "exact"


class DatasetInfo(Record):
    name: str
    title: str
    classes: list[str]
    multilabel: bool
    task: Literal["classification", "regression", "segmentation"] = "classification"
    size: int | list[int]
    channels: int = 3
    preparation: str = ""
    """How values were scaled, axes turned and images brought to their size, in words."""
    grouped_by: list[str] | None = None
    """What told patients or lesions apart. Empty if every image is its own group, and None if unrecorded."""
    hash: str = ""

    @property
    def shape(self) -> tuple[int, ...]:
        """(H, W), or (D, H, W)."""
        return (self.size, self.size) if isinstance(self.size, int) else tuple(self.size)


class CohortInfo(Record):
    select: Literal["correct_by_all", "most_confident", "all", "wrong"]
    target: str
    """`label`, `predicted`, or the name of a class."""
    is_named: bool = False
    """Whether the suite lists the images."""
    region: Literal["predicted", "mask"] | None = None
    """Over which a segmentation's logits are summed."""
    images: int
    classes: dict[str, int]
    eligible: int | None
    """None where an anonymous report withholds the cohort's size."""
    test_images: int
    without_label: int = 0
    looks: list[int] = []
    """The sizes at which a growing cohort was to be judged. Empty for a fixed limit."""


class ModelInfo(Record):
    id: str
    title: str
    variant: Literal["ordinary", "bcos", "converted"]
    pretraining: str
    arch: str = ""
    mean: list[float] = []
    std: list[float] = []
    preprocessing: str = ""
    output: str = ""
    link: str = ""
    weights: str = ""
    device: str = ""
    layers: dict[str, str] = {}
    """By role, such as "layer4 (7×7)"."""
    inapplicable: dict[str, str] = {}
    """By explainer, why it does not apply to this model."""
    training: dict[str, Any] | None = None
    blocks: list[str] = []
    replicates: list[str] = []
    """The names of its trainings, if it has several."""
    hash: str = ""

    @property
    def is_bcos(self) -> bool:
        return self.variant != "ordinary"


class ExplainerInfo(Record):
    method: str
    title: str = ""
    meaning: str = ""
    """One plain sentence for a clinician."""
    tag: str
    remark: str = ""
    kind: Literal["post_hoc", "inherent", "control"]
    options: dict[str, Any] = {}
    reference: str = ""
    hides_pixels: bool = False
    """Whether it makes its map by hiding pixels, which is also how the verdict's metric tests it."""

    @property
    def is_control(self) -> bool:
        return self.kind == "control"


class MetricInfo(Record):
    method: str
    title: str
    meaning: str = ""
    """One plain sentence for a clinician."""
    family: str
    better: Literal["higher", "lower"]
    chance: float | None
    summary: Literal["mean", "median"]
    options: dict[str, Any]
    per: Literal["image", "pair", "split"] = "image"
    """What has one value: an image, two explainers on an image, or the test split."""
    across_models: Literal["value", "gain", "never"] = "value"
    """What can be compared between models: the value, its gain over the random control, or nothing."""
    x_label: str = ""
    y_label: str = ""
    reference: str = ""
    quantus: bool = False
    """Whether Quantus has a metric of this name, in a run that lacks `quantus_values`."""
    quantus_values: Literal["same", "redefined", "absent", "computed"] | None = None
    """How its values relate to those of Quantus. None in a run that did not record it."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, entry: Any) -> Any:
        """Bring an entry of release 0.1.0 up to date."""
        if not isinstance(entry, dict):
            return entry
        entry = entry | {"per": "split"} if entry.get("per") == "cell" else entry
        return {"across_models": ACROSS_MODELS_IN_0_1.get(str(entry.get("method")), "value")} | entry

    @property
    def sign(self) -> int:
        """The factor that makes higher better."""
        return 1 if self.better == "higher" else -1

    @property
    def must_beat_controls(self) -> bool:
        """Whether a good explainer should beat a map that never saw the model."""
        return self.family not in BLIND_FAMILIES


class StudyInfo(Record):
    """What a run measured, on which data, with which models."""

    format_version: int = FORMAT_VERSION
    name: str
    quick: bool
    suite: SuiteInfo
    dataset: DatasetInfo
    cohort: CohortInfo
    models: dict[str, ModelInfo]
    explainers: dict[str, ExplainerInfo]
    metrics: dict[str, MetricInfo]
    patches: Literal["examined", "off", "not_applicable"] = "off"
    """Whether decisive patches were looked for."""
    packages: dict[str, str] = {}
    hardware: dict[str, Any] = {}

    @field_validator("metrics", mode="before")
    @classmethod
    def _without_abbreviations(cls, metrics: Any) -> Any:
        """Before a metric had a `meaning`, its title was such as "Sens.". Its label says more."""
        if not isinstance(metrics, dict):
            return metrics
        return {
            label: entry | {"title": label} if isinstance(entry, dict) and "meaning" not in entry else entry
            for label, entry in metrics.items()
        }

    @property
    def names(self) -> dict[str, list[str]]:
        """What the columns `model`, `explainer` and `metric` may hold, in the suite's order."""
        return {"model": list(self.models), "explainer": list(self.explainers), "metric": list(self.metrics)}

    def explainer_name(self, label: str) -> str:
        """The one name that reports give an explainer, such as "Grad-CAM"."""
        return _name_of(label, self.explainers)

    def metric_name(self, label: str) -> str:
        """The one name that reports give a metric, such as "Added faithfulness"."""
        return _name_of(label, self.metrics)

    @property
    def explains_mistakes(self) -> bool:
        """Whether each image of a multilabel cohort is explained for its first finding that is mistaken."""
        is_named = self.cohort.target not in ("label", "predicted")
        return self.dataset.multilabel and self.cohort.select == "wrong" and not is_named

    @property
    def task_scores(self) -> list[str]:
        """The names of the scores in `task`."""
        return TASK_SCORES_OF[self.dataset.task]

    def family(self, name: str) -> list[str]:
        """The labels of a family's metrics."""
        return [label for label, metric in self.metrics.items() if metric.family == name]

    def metric_of(self, method: str) -> str | None:
        """The label of the first metric of this method."""
        return next((label for label, metric in self.metrics.items() if metric.method == method), None)


def _name_of(label: str, entries: Mapping[str, ExplainerInfo | MetricInfo]) -> str:
    """Its title, unless the run recorded none or it could be taken for another entry."""
    title = entries[label].title
    is_shared = any(title in (other, entry.title) for other, entry in entries.items() if other != label)
    return label if is_shared or not title else title


def file_name(text: str) -> str:
    """Turn a user's name into one harmless part of a path, on any system.

    Args:
        text: The name of a model, explainer or metric, or an image's id.

    Returns:
        The name, with separators and other unsafe characters percent-encoded.

    Example:
        >>> file_name("site A/007")
        'site A%2F007'
    """
    name = "".join(c if c.isalnum() or c in " -_.()+," else quote(c, safe="") for c in text)
    return name.replace(".", "%2E") if not name.strip(".") else name
