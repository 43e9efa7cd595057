"""The suite: one validated, immutable description of a study."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

LARGEST_SIZE = 4096
LARGEST_VOLUME = 256**3
MOST_REPLICATES = 100

# YAML reads a bare 3 or true as a number or a truth value, also where it is a name.
Text = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if isinstance(value, int | float) else value),
    Field(min_length=1),
]
Name = Annotated[Text, Field(max_length=80)]
Names = Annotated[tuple[Name, ...], Field(min_length=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
BitDepth = Annotated[
    Literal[8, 9, 10, 11, 12, 13, 14, 15, 16, "each"],
    BeforeValidator(lambda value: int(value) if str(value).isdecimal() else value),
]
Interpolation = Literal["bilinear", "bicubic", "lanczos", "nearest", "box", "hamming", "area", "linear"]


def _size(value: object) -> int | tuple[int, ...]:
    """A square is one number however it was written, so that it has one key."""
    given = value if isinstance(value, list | tuple) else [value, value]
    sides = tuple(int(str(side)) for side in given if re.fullmatch(r"\d{1,9}", str(side)))
    if not 2 <= len(sides) == len(given) <= 3 or not 8 <= min(sides) <= max(sides) <= LARGEST_SIZE:
        raise ValueError(f"give one side, [H, W] or [D, H, W], each from 8 to {LARGEST_SIZE}, not {value!r}")
    if math.prod(sides) > LARGEST_VOLUME:
        raise ValueError(f"that is {math.prod(sides):,} voxels, and the limit is {LARGEST_VOLUME:,}")
    return sides[0] if sides == sides[:1] * 2 else sides


def _spacing(value: object) -> object:
    steps = value if isinstance(value, list | tuple) else [value] * 3
    if len(steps) != 3:
        raise ValueError(f"give the millimetres a voxel as one number or three, not {value!r}")
    return steps


def _orientation(value: str) -> str:
    is_code = len(value) == 3 and all(set(ends) & set(value.upper()) for ends in ("LR", "PA", "IS"))
    if not is_code and value not in ("stored", "reversed"):
        raise ValueError(f"give where the axes point, such as RAS, or `stored` or `reversed`, not {value!r}")
    return value.upper() if is_code else value


Size = Annotated[int | tuple[int, ...], BeforeValidator(_size)]
Spacing = Annotated[tuple[PositiveFloat, ...], BeforeValidator(_spacing)]


def _crop(value: object) -> float:
    with suppress(ValueError, ZeroDivisionError):
        if 0.25 <= (share := Fraction(str(value))) <= 1:
            return float(share)
    raise ValueError(
        f"{value!r} is no share between 0.25 and 1. Resize(256), then CenterCrop(224), is 0.875 or 224/256"
    )


def _mask_value(value: object) -> int | str:
    if not re.fullmatch(r"\d+|#[0-9a-fA-F]{6}|\d+(\.\d+)?-\d+(\.\d+)?", text := str(value)):
        raise ValueError(
            f'{value!r} is no whole number, colour in quotes such as "#ff0000", or range such as 128-255'
        )
    return int(text) if text.isdecimal() else text


Crop = Annotated[float, BeforeValidator(_crop)]
MaskValues = Annotated[
    tuple[Annotated[int | str, BeforeValidator(_mask_value)], ...],
    Field(min_length=1),
    BeforeValidator(lambda value: [value] if isinstance(value, int | str) else value),
]


def _limit(value: object) -> object:
    if value != "auto" and not (str(value).isdecimal() and int(str(value))):
        raise ValueError(f"give a number of images, 1 or more, or `auto`, not {value!r}")
    return value


Limit = Annotated[int | Literal["auto"], BeforeValidator(_limit)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class WithOptions(Section):
    """A section whose other keys are the options of a registered function."""

    model_config = ConfigDict(extra="allow")

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


Percentile = Annotated[float, Field(ge=0, le=100)]


class Window(Section):
    """The values that become black and white. Those beyond are clipped."""

    low: float | None = None
    high: float | None = None
    level: float | None = None
    width: PositiveFloat | None = None
    percentiles: tuple[Percentile, Percentile] | None = None
    to: tuple[float, float] = (0, 1)
    """What the network gets for them."""

    @property
    def ends(self) -> tuple[float, float]:
        if self.level is not None and self.width:
            return self.level - self.width / 2, self.level + self.width / 2
        return self.low or 0, self.high or 0

    @model_validator(mode="before")
    @classmethod
    def _has_one_way(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        keys = {key for key, value in given.items() if value is not None} - {"to"}
        if keys not in ({"low", "high"}, {"level", "width"}, {"percentiles"}):
            raise ValueError(
                "give `low` and `high`, or `level` and `width`, or `percentiles`; and maybe `to`"
            )
        return {key: given[key] for key in given.keys() & cls.model_fields.keys()}

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if any(low >= high for low, high in (self.percentiles or self.ends, self.to)):
            raise ValueError("a range runs from its lower value to its higher one")
        return self


Intensity = Window | Literal["minmax", "zscore", "zscore_nonzero"]


def _intensities(value: object) -> tuple[Any, ...]:
    """One of the names, or windows. They are told apart here, so that a fault gets one message."""
    given = list(value) if isinstance(value, list | tuple) else [value]
    if given in ([], ["minmax"], ["zscore"], ["zscore_nonzero"]):
        return tuple(given)
    if not all(isinstance(one, Mapping | Window) for one in given):
        raise ValueError(
            "give `minmax`, `zscore`, `zscore_nonzero`, or windows such as {low: -1000, high: 400} or "
            f"{{level: 40, width: 400}}, not {value!r}"
        )
    windows = [Window.model_validate(one) for one in given]
    if len({window.to for window in windows}) > 1:
        raise ValueError("give all windows the same `to`")
    return tuple(windows)


class DatasetSpec(WithOptions):
    name: str
    root: Path | None = None
    title: Name | None = None
    task: Literal["classification", "regression", "segmentation"] = "classification"
    size: Size = 224
    resize: Literal["stretch", "crop", "pad", "keep"] | None = None
    crop: Crop | None = None
    crop_like: Literal["torchvision", "transformers", "monai"] | None = None
    spacing: Spacing | None = None
    orientation: Annotated[str, AfterValidator(_orientation)] | None = None
    channels: PositiveInt | None = None
    intensity: Annotated[tuple[Intensity, ...], BeforeValidator(_intensities)] | None = None
    eight_bit: bool | None = None
    interpolation: Interpolation | None = None
    bit_depth: BitDepth | None = None
    mask_values: MaskValues | None = None
    regions: tuple[Name, ...] = ()
    """Further columns of mask files, such as of ink or a ruler."""
    classes: tuple[Text, ...] | None = None
    split: Literal["official", "grouped"] = "official"
    accept_leaks: tuple[Literal["group", "file"], ...] = ()
    not_groups: tuple[Text, ...] = ()
    drawn_on: tuple[PositiveInt, PositiveInt] | Literal["image"] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size if isinstance(self.size, tuple) else (self.size, self.size)

    @model_validator(mode="after")
    def _has_keys_that_go_together(self) -> Self:
        is_zscored = bool({"zscore", "zscore_nonzero"} & set(self.intensity or ()))
        is_placed, is_kept = self.spacing or self.orientation, self.spacing or self.resize == "keep"
        faults = {
            "`spacing` and `orientation` need a `size` of [D, H, W]": is_placed and len(self.shape) < 3,
            "`spacing` decides the scale: remove `resize`": is_kept and self.resize not in (None, "keep"),
            "`crop` goes with neither `spacing` nor `resize: keep`": is_kept and self.crop,
            "`intensity` decides the scale: remove `bit_depth`": self.intensity and self.bit_depth,
            "eight bits cannot hold z-scores: remove `eight_bit`": self.eight_bit and is_zscored,
        }
        for fault, holds in faults.items():
            if holds:
                raise ValueError(fault)
        return self


class CohortSpec(Section):
    select: Literal["correct_by_all", "most_confident", "all", "wrong"] = "correct_by_all"
    limit: Limit | None = None
    """By default `auto` where there is a verdict, else 100."""
    ceiling: Annotated[int, Field(ge=1, le=100_000)] = 256
    """The most images that `auto` grows to."""
    target: Text = "label"
    """`label`, `predicted`, or the name of a class."""
    region: Literal["predicted", "mask"] = "predicted"
    """Over which pixels a segmentation's logits are summed."""
    images: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    """The ids of test images. By default all of them are explained, right or wrong."""

    @model_validator(mode="before")
    @classmethod
    def _takes_all_named_images(cls, section: Any) -> Any:
        if isinstance(section, dict) and isinstance(images := section.get("images"), list | tuple) and images:
            return {"select": "all", "limit": len(images)} | section
        return section

    @property
    def names_a_class(self) -> bool:
        return self.target not in ("label", "predicted")


class TrainingSpec(Section):
    """What is left unset comes from the model's recipe."""

    epochs: Annotated[int, Field(gt=0, le=100_000)] | None = None
    batch_size: Annotated[int, Field(ge=2)] | None = None
    learning_rate: PositiveFloat | None = None
    weight_decay: Annotated[float, Field(ge=0)] | None = None
    schedule: Literal["cosine", "step"] | None = None
    patience: PositiveInt | None = None
    augment: bool | None = None
    class_weights: bool | None = None
    mixed_precision: bool | None = None


TRAINING_KEYS = (*TrainingSpec.model_fields, "training")
"""Those of a model that say how it trains."""


class LayersSpec(Section):
    features: Text | Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    middle: Text | None = None
    pooled: Text | None = None
    blocks: tuple[Text, ...] | None = None


class ModelSpec(TrainingSpec):
    """The training keys may stand in the model itself, or under its own `training`."""

    arch: str
    weights: str | tuple[str, ...] | dict[Name, str] | None = None
    """Several are replicates of one model."""
    folds: str | Literal[False] | None = None
    """The column that gives each image's test fold. By default one named `fold`, if there is one."""
    init: Text | None = None
    weights_key: Text | None = None
    id: Name | None = None
    title: Name | None = None
    seed: Seed | None = None
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1, max_length=MOST_REPLICATES)] | None = None
    mean: tuple[float, ...] | float | None = None
    std: tuple[PositiveFloat, ...] | PositiveFloat | None = None
    link: Literal["softmax", "sigmoid"] | None = None
    layers: LayersSpec = LayersSpec()
    training: TrainingSpec = TrainingSpec()
    optional: bool = False

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.weights and self.init:
            raise ValueError("give `weights` (use as they are) or `init` (train from them), not both")
        if self.seeds and (self.seed is not None or not self.init):
            raise ValueError("`seeds` trains a model several times: give it with `init`, and without `seed`")
        several = self.weights.values() if isinstance(self.weights, dict) else self.weights
        replicates = list(self.seeds or ([""] if several is None or isinstance(several, str) else several))
        if not 0 < len(set(replicates)) == len(replicates) <= MOST_REPLICATES:
            raise ValueError(f"list 1 to {MOST_REPLICATES} seeds or weight files, each of them once")
        if self.folds and not isinstance(self.weights, tuple | dict):
            raise ValueError("`folds` needs a list of `weights`, with a file for each fold")
        return self


class ExplainerSpec(WithOptions):
    method: str | None = None
    tag: Name | None = None
    models: Names | None = None


class MetricSpec(WithOptions):
    method: Annotated[Any, PlainSerializer(lambda m: m if isinstance(m, str) else type(m).__name__)] = None
    """A name, or from Python a Quantus object."""
    engine: Literal["harness", "quantus"] = "harness"
    models: Names | None = None
    explainers: Names | None = None
    explainer_options: dict[Name, dict[str, Any]] = {}


class Suite(Section):
    name: Name
    seed: Seed = 0
    precision: Literal["full", "screening"] = "full"
    arithmetic: Literal["exact", "tf32"] = "exact"
    plugins: tuple[Path, ...] = ()
    dataset: DatasetSpec
    cohort: CohortSpec = CohortSpec()
    training: TrainingSpec = TrainingSpec()
    models: dict[Name, ModelSpec] = {}
    explainers: Annotated[dict[Name, ExplainerSpec], Field(min_length=1)] = {}
    controls: bool = True
    patches: bool = True
    """Whether decisive patches are looked for."""
    metrics: dict[Name, MetricSpec] = {}

    @model_validator(mode="after")
    def _suits_its_task(self) -> Self:
        if (task := self.dataset.task) != "segmentation" and self.cohort.region == "mask":
            raise ValueError("cohort.region: only a segmentation has one. Remove it, or set dataset.task")
        if task != "classification" and self.cohort.select not in ("correct_by_all", "all"):
            raise ValueError(
                f"cohort.select: in a {task}, no image is simply right or wrong. Remove it; to look at the "
                "worst of predictions.csv, list them under cohort.images"
            )
        for name, model in self.models.items() if task != "classification" else ():
            if model.init:
                raise ValueError(
                    f"models.{name}.init: only classifiers are trained here. Train the {task} with your own "
                    "code, and give its `weights`"
                )
        return self

    def training_of(self, model: str) -> dict[str, Any]:
        """The training settings that the suite gives this model."""
        spec, keys = self.models[model], set(TrainingSpec.model_fields)
        levels = (self.training, spec.training, spec)
        return {
            k: v for level in levels for k, v in level.model_dump(include=keys, exclude_none=True).items()
        }
