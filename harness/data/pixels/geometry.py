"""One geometry for an image, its mask and its boxes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Geometry:
    """How an upright image of `width` × `height` becomes a square of `size`."""

    width: int
    height: int
    size: int
    resize: str

    def image(self, image: Image.Image) -> np.ndarray:
        return np.asarray(self._fit(image, Image.Resampling.BILINEAR).convert("RGB"))

    def mask(self, inside: np.ndarray) -> np.ndarray:
        """The pixels that a mask, at any resolution, covers at least by half."""
        cover = np.asarray(self._fit(Image.fromarray(inside.astype(np.float32)), Image.Resampling.BOX))
        # A finding smaller than a pixel keeps the pixel that it covers most.
        return (cover > 0) & (cover >= min(0.5, cover.max()))

    def boxes(self, boxes: Iterable[Box]) -> np.ndarray:
        """The mask of boxes given as left, top, right and bottom in the image's own pixels."""
        inside = np.zeros((self.height, self.width), dtype=bool)
        for box in boxes:
            left, top, right, bottom = (max(0, edge) for edge in box)
            inside[math.floor(top) : math.ceil(bottom), math.floor(left) : math.ceil(right)] = True
        return self.mask(inside)

    def _fit(self, layer: Image.Image, resample: Image.Resampling) -> Image.Image:
        width, height = self._extent()
        square = Image.new(layer.mode, (self.size, self.size))
        fitted = layer.resize((width, height), resample, box=self._window(layer))
        square.paste(fitted, ((self.size - width) // 2, (self.size - height) // 2))
        return square

    def _extent(self) -> tuple[int, int]:
        """The part of the square that the image fills."""
        if self.resize != "pad":
            return self.size, self.size
        scale = self.size / max(self.width, self.height)
        return max(1, round(self.width * scale)), max(1, round(self.height * scale))

    def _window(self, layer: Image.Image) -> Box:
        """The part of the image that is kept, in the layer's pixels."""
        if self.resize != "crop":
            return 0, 0, layer.width, layer.height
        side = min(self.width, self.height)
        left, top = (self.width - side) // 2, (self.height - side) // 2
        return (
            left * layer.width / self.width,
            top * layer.height / self.height,
            (left + side) * layer.width / self.width,
            (top + side) * layer.height / self.height,
        )
