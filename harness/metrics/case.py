"""What a metric is given: one image, one model and one explainer's map."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from adapters import Probe, Undefined
from adapters.explainer import Claim, claim_of
from model_zoo import Classifier
from model_zoo.seeding import derive_seed
from model_zoo.weights.files import State

T = TypeVar("T")


class Mosaic(NamedTuple):
    image: Tensor
    """Twice as long along the image's last two sides."""
    is_target: tuple[bool, ...]
    """For each tile, row by row."""


@dataclass(frozen=True)
class ImageContext:
    """What all the explainers and metrics of one image and one model share."""

    probe: Probe | None = None
    """Of this one image. None where finished maps are scored without a model."""
    mask: Tensor | None = None
    mosaic: Callable[[], Mosaic | None] = lambda: None
    is_pictured: bool = False
    seed: int = 0
    """The image's seed where there is no probe, which would carry it."""
    stored_twin: Callable[[Any], State] | None = None
    """From a `Lesson` of `planted` to the twin's weights. Without it, that metric trains its twins itself."""
    remembered: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    """What `Case.shared` has computed, where there is no probe to remember it."""


@dataclass(frozen=True)
class Case:
    """One image, one model and one explainer's map: the first argument of every metric.

    The harness makes the cases. A metric reads `map`, `mask`, `image`, `target`, `model` and `probe`.

    Args:
        context: The image's probe, mask and mosaic.
        explainer: The explainer's registered name.
        options: The explainer's options.
        _map: The explainer's map of the image, (H, W), or of the volume, (D, H, W).
        uses: Which of the mask, the mosaic and `is_pictured` may be read. A stored score's key covers these.
        other: The second explainer's case, for a metric of pairs.
        partial_results: Plain data that a screening run keeps, so that the full run can go on from it.

    Example:
        >>> map_ = torch.tensor([[3.0, 1.0], [0.0, 0.0]])
        >>> case = Case(ImageContext(mask=map_ > 2), "gradient", {}, map_)
        >>> float(case.map[case.mask].sum() / case.map.sum())
        0.75
    """

    context: ImageContext
    explainer: str
    options: dict[str, Any]
    _map: Tensor
    uses: Collection[str] = ("mask", "mosaic", "picture")
    other: "Case | None" = None
    partial_results: dict[str, Any] | None = None

    @property
    def probe(self) -> Probe:
        """A probe of this one image."""
        if self.context.probe is None:
            raise ValueError("this metric needs a model and images, and has only maps")
        return self.context.probe

    @property
    def model(self) -> Classifier:
        """The classifier, from images in [0, 1] to logits."""
        return self.probe.model

    @property
    def image(self) -> Tensor:
        """(C, *size), in [0, 1]. A picture is RGB."""
        return self.probe.images[0]

    @cached_property
    def target(self) -> int:
        """The index of the class that the map explains."""
        return int(self.probe.targets)

    @property
    def map(self) -> Tensor:
        """(*size), signed. If it is zero everywhere, the metric ends with the status `zero_map`."""
        return self._nonzero_map.clone()

    @property
    def map_even_if_zero(self) -> Tensor:
        """For a metric to which a map that marks nothing is a result."""
        return self._map.clone()

    @cached_property
    def claim(self) -> Claim:
        """What the map's values stand for: `signed` evidence, its `positive` part, or its `magnitude`."""
        return claim_of(self._map, self.explainer, self.options)

    @cached_property
    def _nonzero_map(self) -> Tensor:
        """Checked once, since the host must wait for a GPU's answer."""
        return require_nonzero(self._map)

    @property
    def mask(self) -> Tensor:
        """Shaped like the map, true inside. Without one, the metric ends with the status `no_mask`."""
        self._require("mask")
        if self.context.mask is None:
            raise Undefined("no_mask")
        return self.context.mask.clone()

    @property
    def mosaic(self) -> Mosaic:
        """A 2×2 mosaic of this image, another of its class and two without that class."""
        self._require("mosaic")
        if (mosaic := self.shared("mosaic", self.context.mosaic)) is None:
            raise Undefined("no_mosaic")
        return mosaic

    @property
    def is_pictured(self) -> bool:
        """Whether a figure shows this image."""
        self._require("picture")
        return self.context.is_pictured

    def _require(self, use: str) -> None:
        if use not in self.uses:
            raise ValueError(f'register the metric with uses=["{use}"] to read it')

    @property
    def image_seed(self) -> int:
        """A seed that depends only on the suite's seed and the image."""
        return self.context.seed if self.context.probe is None else self.probe.seeds[0]

    def seed(self, *purpose: int | str) -> int:
        """A seed for this image and purpose, the same for every model and explainer."""
        return derive_seed(self.image_seed, *purpose)

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """What `compute` returns, computed once a key for this image and model, whichever explainers ask."""
        if self.context.probe is not None:
            return self.probe.remembered(key, compute)
        if key not in self.context.remembered:
            self.context.remembered[key] = compute()
        return self.context.remembered[key]

    def partial_result(self, name: str, empty: T) -> T:
        """What a screening run kept under this name, or `empty`. What is added to it is kept in turn."""
        return empty if self.partial_results is None else self.partial_results.setdefault(name, empty)

    def curve_at(self, xs: list[int], compute: Callable[[list[int]], Tensor], name: str = "map") -> Tensor:
        """A curve's heights at these points. Only those that no screening run has kept are computed."""
        known = self.partial_result(name, dict[str, float]())
        if missing := [x for x in xs if str(x) not in known]:
            known.update(zip(map(str, missing), compute(missing).tolist(), strict=True))
        return torch.tensor([known[str(x)] for x in xs], dtype=torch.float64)

    def beside(self, images: Tensor, seeds: list[int]) -> Probe:
        """A probe of other images, (N, C, *size) with a seed each, for this case's model and target."""
        return self.probe.beside(images, self.probe.targets.expand(len(images)), seeds)

    def explain(self, probe: Probe) -> Tensor:
        """This explainer's maps of another probe's images, (N, *size)."""
        return require_finite(probe.explain(self.explainer, **self.options))


def map_on_cpu(case: Case, abs: bool) -> Tensor:
    """The map, or with `abs` its magnitudes."""
    map_ = case.map.cpu()
    return map_.abs() if abs else map_


def require_nonzero(map_: Tensor) -> Tensor:
    if not map_.any():
        raise Undefined("zero_map")
    return map_


def require_finite(maps: Tensor) -> Tensor:
    if not maps.isfinite().all():
        raise ValueError("the map holds NaN or infinity")
    return maps
