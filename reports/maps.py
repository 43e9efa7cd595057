"""Read the cohort's images, masks and maps. A file that is absent or damaged is None."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reports.schema import file_name


@dataclass(frozen=True)
class Maps:
    folder: Path

    def map(self, model: str, explainer: str, image: str) -> NDArray | None:
        return _array(self._path(model, explainer, image, suffix=".npy"), dimensions=2)

    def cascade(self, model: str, metric: str, explainer: str, image: str) -> NDArray | None:
        """The trained model's map, and the map after each block was randomised."""
        return _array(self._path("cascades", model, metric, explainer, image, suffix=".npy"), dimensions=3)

    def cascade_images(self, model: str, metric: str) -> list[str]:
        return sorted({unquote(file.stem) for file in self._path("cascades", model, metric).glob("*/*.npy")})

    def thumbnail(self, image: str) -> Image.Image | None:
        return _picture(self._path("thumbnails", image, suffix=".png"), "RGB")

    def mask(self, image: str) -> Image.Image | None:
        return _picture(self._path("masks", image, suffix=".png"), "L")

    def _path(self, *names: str, suffix: str = "") -> Path:
        return Path(self.folder, "/".join(map(file_name, names)) + suffix)


def resized(values: NDArray, side: int) -> NDArray:
    """A square of this side, in which a pixel is the mean of those that it covers."""
    picture = Image.fromarray(values.astype(np.float32))
    return np.asarray(picture.resize((side, side), Image.Resampling.BOX))


def _array(path: Path, dimensions: int) -> NDArray | None:
    try:
        values = np.load(path).astype(np.float32, copy=False)
    except (OSError, ValueError, EOFError):
        return None
    return np.where(np.isfinite(values), values, 0) if values.ndim == dimensions and values.size else None


def _picture(path: Path, mode: str) -> Image.Image | None:
    try:
        with Image.open(path) as picture:
            return picture.convert(mode)
    except (OSError, ValueError):
        return None
