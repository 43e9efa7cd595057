"""The cohort's images, masks and maps, in a run's folder or in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reports.schema import file_name

THUMBNAIL = 256

Array = NDArray | Path
"""An array, or a .npy file that is read when it is needed."""


@dataclass(frozen=True)
class Maps:
    """A run's `maps`. Each method gives None for what is absent or damaged."""

    folder: Path | None = None
    held: Mapping[str, Array | Image.Image] = field(default_factory=dict, repr=False)
    """What is not in a folder, by the name that it would have in a run's."""

    @classmethod
    def in_memory(
        cls,
        maps: Mapping[tuple[str, str, str], Array],
        cascades: Mapping[tuple[str, str, str, str], Array],
        thumbnails: Mapping[str, NDArray],
        masks: Mapping[str, NDArray],
        patches: Mapping[tuple[str, str, str], NDArray],
    ) -> "Maps":
        """See `Run.in_memory`."""
        held: dict[str, Array | Image.Image] = {_name(*key) + ".npy": map_ for key, map_ in maps.items()}
        held |= {_name("cascades", *key) + ".npy": stack for key, stack in cascades.items()}
        for image, pixels in thumbnails.items():
            held[_name("thumbnails", image) + ".png"] = picture = Image.fromarray(pixels)
            picture.thumbnail((THUMBNAIL, THUMBNAIL))
        held |= {_name("masks", image) + ".png": Image.fromarray(mask != 0) for image, mask in masks.items()}
        held |= {_name("patches", *key) + ".png": Image.fromarray(patch) for key, patch in patches.items()}
        return cls(held=held)

    def map(self, model: str, explainer: str, image: str) -> NDArray | None:
        """One explainer's map of one image, shaped (H, W)."""
        return self._array(_name(model, explainer, image) + ".npy", dimensions=2)

    def cascade(self, model: str, metric: str, explainer: str, image: str) -> NDArray | None:
        """The trained model's map, and the map after each block was randomised."""
        return self._array(_name("cascades", model, metric, explainer, image) + ".npy", dimensions=3)

    def cascade_images(self, model: str, metric: str) -> list[str]:
        """The ids of the images that have a cascade."""
        start = _name("cascades", model, metric) + "/"
        held = (Path(name) for name in self.held if name.startswith(start))
        files = (self.folder / start).glob("*/*.npy") if self.folder else held
        return sorted({unquote(file.stem) for file in files})

    def thumbnail(self, image: str) -> Image.Image | None:
        """The image in RGB, of at most 256 pixels a side."""
        return self._picture(_name("thumbnails", image) + ".png", "RGB")

    def mask(self, image: str) -> Image.Image | None:
        """White inside the mask, and black outside."""
        return self._picture(_name("masks", image) + ".png", "L")

    def patch(self, model: str, name: str, image: str) -> Image.Image | None:
        """The part of the image on which the model leans most for this class."""
        return self._picture(_name("patches", model, name, image) + ".png", "RGB")

    def _array(self, name: str, dimensions: int) -> NDArray | None:
        if (source := self.folder / name if self.folder else self.held.get(name)) is None:
            return None
        try:
            values = np.asarray(np.load(source) if isinstance(source, Path) else source, np.float32)
        except (OSError, ValueError, EOFError):
            return None
        return np.where(np.isfinite(values), values, 0) if values.ndim == dimensions and values.size else None

    def _picture(self, name: str, mode: str) -> Image.Image | None:
        if self.folder is None:
            return held.convert(mode) if isinstance(held := self.held.get(name), Image.Image) else None
        try:
            with Image.open(self.folder / name) as picture:
                return picture.convert(mode)
        except (OSError, ValueError):
            return None


def _name(*parts: str) -> str:
    return "/".join(["maps", *map(file_name, parts)])


def resized(values: NDArray, side: int) -> NDArray:
    """A square of this side, in which a pixel is the mean of those that it covers."""
    picture = Image.fromarray(values.astype(np.float32))
    return np.asarray(picture.resize((side, side), Image.Resampling.BOX))
