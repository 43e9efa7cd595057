"""The part of run.json that reports rely on."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

FORMAT_VERSION = 1


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)


class SuiteInfo(Record):
    seed: int
    precision: str


class DatasetInfo(Record):
    name: str
    title: str
    classes: list[str]
    multilabel: bool
    size: int


class CohortInfo(Record):
    select: Literal["correct_by_all", "most_confident", "all"]
    target: Literal["label", "predicted"]
    images: int
    classes: dict[str, int]
    eligible: int
    test_images: int
    without_label: int = 0


class ModelInfo(Record):
    id: str
    title: str
    variant: Literal["ordinary", "bcos", "converted"]
    pretraining: str

    @property
    def is_bcos(self) -> bool:
        return self.variant != "ordinary"


class ExplainerInfo(Record):
    method: str
    tag: str
    remark: str = ""
    kind: Literal["post_hoc", "inherent", "control"]


class MetricInfo(Record):
    method: str
    title: str
    family: str
    better: Literal["higher", "lower"]
    chance: float | None
    summary: Literal["mean", "median"]
    options: dict[str, Any]


class Study(Record):
    """What a run measured, on which data, with which models."""

    name: str
    quick: bool
    suite: SuiteInfo
    dataset: DatasetInfo
    cohort: CohortInfo
    models: dict[str, ModelInfo]
    explainers: dict[str, ExplainerInfo]
    metrics: dict[str, MetricInfo]

    @property
    def names(self) -> dict[str, list[str]]:
        """What the columns `model`, `explainer` and `metric` may hold, in the suite's order."""
        return {"model": list(self.models), "explainer": list(self.explainers), "metric": list(self.metrics)}
