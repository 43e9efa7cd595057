"""What a metric gets to see."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from adapters import Probe, Undefined
from model_zoo import Classifier
from model_zoo.seeding import derive_seed

T = TypeVar("T")


class Mosaic(NamedTuple):
    image: Tensor
    """(3, 2H, 2W)."""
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
    _remembered: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        if self.probe is not None:
            return self.probe.remembered(key, compute)
        if key not in self._remembered:
            self._remembered[key] = compute()
        return self._remembered[key]


@dataclass(frozen=True)
class Case:
    """One image, one model and one explainer."""

    context: ImageContext
    explainer: str
    options: dict[str, Any]
    _map: Tensor
    uses: Collection[str] = ("mask", "mosaic", "picture")
    """What the stored score's key covers, and so all that the metric may read."""
    other: "Case | None" = None
    """The second explainer's case, for a metric of pairs."""
    samples: dict[str, Any] | None = None
    """Plain data that a screening run keeps, so that the full run need not compute it again."""

    @property
    def probe(self) -> Probe:
        """Of this one image."""
        if self.context.probe is None:
            raise ValueError("this metric needs a model and images, and has only maps")
        return self.context.probe

    @property
    def model(self) -> Classifier:
        return self.probe.model

    @property
    def image(self) -> Tensor:
        """(3, H, W), RGB in [0, 1]."""
        return self.probe.images[0]

    @cached_property
    def target(self) -> int:
        return int(self.probe.targets)

    @property
    def map(self) -> Tensor:
        """(H, W), signed. No metric scores a map that is zero everywhere."""
        return self._nonzero_map.clone()

    @cached_property
    def _nonzero_map(self) -> Tensor:
        """Checked once, since the host must wait for a GPU's answer."""
        return nonzero(self._map)

    @property
    def mask(self) -> Tensor:
        """(H, W), true inside."""
        self._require("mask")
        if self.context.mask is None:
            raise Undefined("no_mask")
        return self.context.mask.clone()

    @property
    def mosaic(self) -> Mosaic:
        """This image, another of its class and two without it."""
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
        """Depends on the suite's seed and the image."""
        return self.context.seed if self.context.probe is None else self.probe.seeds[0]

    def seed(self, *purpose: int | str) -> int:
        """Depends on the suite's seed, the image and the purpose: all explainers and models draw alike."""
        return derive_seed(self.image_seed, *purpose)

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute once for this image and model, however many explainers and metrics ask."""
        return self.context.remembered(key, compute)

    def known(self, name: str, empty: T) -> T:
        """The samples of this name, to read and to add to."""
        return empty if self.samples is None else self.samples.setdefault(name, empty)

    def sampled(self, places: list[int], compute: Callable[[list[int]], Tensor], name: str = "map") -> Tensor:
        """A curve's values at these places. Only those that `samples` lacks are computed."""
        known = self.known(name, dict[str, float]())
        if missing := [place for place in places if str(place) not in known]:
            known.update(zip(map(str, missing), compute(missing).tolist(), strict=True))
        return torch.tensor([known[str(place)] for place in places], dtype=torch.float64)

    def beside(self, images: Tensor, seeds: list[int]) -> Probe:
        """A probe of other images, for this case's model and target."""
        return self.probe.beside(images, self.probe.targets.expand(len(images)), seeds)

    def explain(self, probe: Probe) -> Tensor:
        """This explainer's maps of another probe's images."""
        return finite(probe.explain(self.explainer, **self.options))


def nonzero(map_: Tensor) -> Tensor:
    if not map_.any():
        raise Undefined("zero_map")
    return map_


def finite(maps: Tensor) -> Tensor:
    if not maps.isfinite().all():
        raise ValueError("the map holds NaN or infinity")
    return maps
