"""The schema of a run: run.json, the columns of each table, and the names of files."""

from typing import Any, Literal
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict

FORMAT_VERSION = 1

# A model-blind map is perfectly robust, and can be very sparse.
BLIND_FAMILIES = ("Robustness", "Complexity")
# Areas under a curve of the model's output, which reflect its confidence and link.
AREAS = ("selectivity", "deletion", "insertion", "pixel_flipping", "region_perturbation", "irof")
# In the units of one model's features or logits, or summed over its own blocks.
OWN_UNITS = (
    "relative_representation_stability", "relative_output_stability", "road", "infidelity", "randomisation",
)  # fmt: skip


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)


class SuiteInfo(Record):
    seed: int
    precision: str
    arithmetic: str = "exact"


class DatasetInfo(Record):
    name: str
    title: str
    classes: list[str]
    multilabel: bool
    size: int
    hash: str = ""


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
    arch: str = ""
    training: dict[str, Any] | None = None
    blocks: list[str] = []
    hash: str = ""

    @property
    def is_bcos(self) -> bool:
        return self.variant != "ordinary"


class ExplainerInfo(Record):
    method: str
    tag: str
    remark: str = ""
    kind: Literal["post_hoc", "inherent", "control"]
    options: dict[str, Any] = {}
    reference: str = ""

    @property
    def is_control(self) -> bool:
        return self.kind == "control"


class MetricInfo(Record):
    method: str
    title: str
    family: str
    better: Literal["higher", "lower"]
    chance: float | None
    summary: Literal["mean", "median"]
    options: dict[str, Any]
    per: Literal["image", "pair", "cell"] = "image"
    x_label: str = ""
    y_label: str = ""
    reference: str = ""
    quantus: bool = False

    @property
    def sign(self) -> int:
        """The factor that makes higher better."""
        return 1 if self.better == "higher" else -1

    @property
    def faces_controls(self) -> bool:
        """Whether a good explainer should beat a map that never saw the model."""
        return self.family not in BLIND_FAMILIES

    @property
    def across_models(self) -> Literal["value", "gain", "never"]:
        """What can be compared between models: the value, its gain over the random control, or nothing."""
        return "never" if self.method in OWN_UNITS else "gain" if self.method in AREAS else "value"


class StudyInfo(Record):
    """What a run measured, on which data, with which models."""

    name: str
    quick: bool
    suite: SuiteInfo
    dataset: DatasetInfo
    cohort: CohortInfo
    models: dict[str, ModelInfo]
    explainers: dict[str, ExplainerInfo]
    metrics: dict[str, MetricInfo]
    packages: dict[str, str] = {}
    hardware: dict[str, Any] = {}

    @property
    def names(self) -> dict[str, list[str]]:
        """What the columns `model`, `explainer` and `metric` may hold, in the suite's order."""
        return {"model": list(self.models), "explainer": list(self.explainers), "metric": list(self.metrics)}


def file_name(text: str) -> str:
    """A user's name as one harmless part of a path, on any system."""
    name = "".join(c if c.isalnum() or c in " -_.()+," else quote(c, safe="") for c in text)
    return name.replace(".", "%2E") if not name.strip(".") else name
