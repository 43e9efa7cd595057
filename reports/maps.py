"""The cohort's images, masks and maps, in a run's folder or in memory."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reports.placement import Placement
from reports.schema import file_name

THUMBNAIL = 256

Array = NDArray | Path | Callable[[], NDArray]
"""An array; or a .npy file or a function, which is read or called when it is needed."""


class Volume(NamedTuple):
    """Bytes and booleans, shaped (D, H, W) as its maps are."""

    scan: Array
    mask: Array | None = None
    placement: Placement | None = None


class PlacedMap(NamedTuple):
    """A map that is saved as NIfTI, in its scan's space."""

    map: Array
    placement: Placement


Held = Array | Image.Image | Placement | PlacedMap


@dataclass(frozen=True)
class Maps:
    """A run's `maps`. Each method gives None for what is absent or damaged."""

    folder: Path | None = None
    held: Mapping[str, Held] = field(default_factory=dict, repr=False)
    """What is not in a folder, by the name that it would have in a run's."""

    @classmethod
    def in_memory(
        cls,
        maps: Mapping[tuple[str, str, str], Array],
        cascades: Mapping[tuple[str, str, str, str], Array],
        thumbnails: Mapping[str, NDArray],
        masks: Mapping[str, NDArray],
        patches: Mapping[tuple[str, str, str], NDArray],
        volumes: Mapping[str, Volume],
    ) -> "Maps":
        """See `Run.in_memory`."""
        held: dict[str, Held] = {_name(*key) + ".npy": map_ for key, map_ in maps.items()}
        held |= {_name("cascades", *key) + ".npy": stack for key, stack in cascades.items()}
        for image, pixels in thumbnails.items():
            held[_name("thumbnails", image) + ".png"] = picture = Image.fromarray(pixels)
            picture.thumbnail((THUMBNAIL, THUMBNAIL))
        held |= {_name("masks", image) + ".png": Image.fromarray(mask != 0) for image, mask in masks.items()}
        held |= {_name("patches", *key) + ".png": Image.fromarray(patch) for key, patch in patches.items()}
        for image, volume in volumes.items():
            parts = zip(("scans", "masks", "placements"), (".npy", ".npy", ".json"), volume, strict=True)
            held |= {_name(kind, image) + suffix: part for kind, suffix, part in parts if part is not None}
        for key, map_ in maps.items():
            if key[-1] in volumes and (placement := volumes[key[-1]].placement):
                held[_name(*key) + ".nii.gz"] = PlacedMap(map_, placement)
        return cls(held=held)

    def map(self, model: str, explainer: str, image: str) -> NDArray | None:
        """One explainer's map of one image, shaped (H, W) or (D, H, W)."""
        return self._array(_name(model, explainer, image) + ".npy", dimensions=(2, 3))

    def cascade(self, model: str, metric: str, explainer: str, image: str) -> NDArray | None:
        """The trained model's map, and the map after each block was randomised."""
        return self._array(_name("cascades", model, metric, explainer, image) + ".npy", dimensions=(3, 4))

    def cascade_images(self, model: str, metric: str) -> list[str]:
        """The ids of the images that have a cascade."""
        start = _name("cascades", model, metric) + "/"
        held = (Path(name) for name in self.held if name.startswith(start))
        files = (self.folder / start).glob("*/*.npy") if self.folder else held
        return sorted({unquote(file.stem) for file in files})

    def thumbnail(self, image: str) -> Image.Image | None:
        """The image in RGB, of at most 256 pixels a side. A volume has a `scan` in its place."""
        return self._picture(_name("thumbnails", image) + ".png", "RGB")

    def mask(self, image: str) -> Image.Image | None:
        """White inside the mask, and black outside."""
        return self._picture(_name("masks", image) + ".png", "L")

    def scan(self, image: str) -> NDArray | None:
        """A volume in grey bytes, shaped (D, H, W) as its maps are."""
        grey = self._array(_name("scans", image) + ".npy", dimensions=(3,))
        return None if grey is None else grey.astype(np.uint8)

    def scan_mask(self, image: str) -> NDArray | None:
        """True inside a volume's mask."""
        inside = self._array(_name("masks", image) + ".npy", dimensions=(3,))
        return None if inside is None else inside > 0

    def placement(self, image: str) -> Placement | None:
        """Where a volume lies in the patient. An array that came without an affine has none."""
        name = _name("placements", image) + ".json"
        if self.folder is None:
            return held if isinstance(held := self.held.get(name), Placement) else None
        try:
            return Placement(**json.loads((self.folder / name).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def patch(self, model: str, name: str, image: str) -> Image.Image | None:
        """The part of the image on which the model leans most for this class."""
        return self._picture(_name("patches", model, name, image) + ".png", "RGB")

    def _array(self, name: str, dimensions: tuple[int, ...]) -> NDArray | None:
        if (source := self.folder / name if self.folder else self.held.get(name)) is None:
            return None
        try:
            values = np.asarray(read(source), np.float32)
        except (OSError, ValueError, EOFError):
            return None
        return np.where(np.isfinite(values), values, 0) if values.ndim in dimensions and values.size else None

    def _picture(self, name: str, mode: str) -> Image.Image | None:
        if self.folder is None:
            return held.convert(mode) if isinstance(held := self.held.get(name), Image.Image) else None
        try:
            with Image.open(self.folder / name) as picture:
                return picture.convert(mode)
        except (OSError, ValueError):
            return None


def read(source: Any) -> NDArray:
    """The values of an `Array`."""
    return np.load(source) if isinstance(source, Path) else source() if callable(source) else source


def _name(*parts: str) -> str:
    return "/".join(["maps", *map(file_name, parts)])


def fitted(extent: tuple[float, ...], side: int) -> tuple[int, ...]:
    """The shape of these proportions whose longest side is `side`."""
    return tuple(max(1, round(side * length / max(extent))) for length in extent)


def resampled(values: NDArray, shape: tuple[int, ...]) -> NDArray:
    """An image or a volume of another shape. Where it shrinks, a pixel is the mean of those it covers."""
    values = values.astype(np.float32)
    for length in shape if shape != values.shape else ():
        # Each turn resizes the first axis, and moves it to the end.
        way = Image.Resampling.BOX if length <= len(values) else Image.Resampling.BILINEAR
        rows = Image.fromarray(values.reshape(len(values), -1))
        rows = rows.resize((rows.width, length), way)
        values = np.moveaxis(np.asarray(rows).reshape((length, *values.shape[1:])), 0, -1)
    return values
