"""One geometry for an image, its mask and its boxes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Geometry:
    """How an upright image of `width` × `height` becomes a square of `size`. The rest are `dataset` keys."""

    width: int
    height: int
    size: int
    resize: str
    crop: float | None = None
    interpolation: str = "bilinear"
    crop_like: str = "torchvision"

    def image(self, image: Image.Image) -> np.ndarray:
        return np.asarray(self._fit(image, Image.Resampling[self.interpolation.upper()]).convert("RGB"))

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

    def scaled_size(self) -> tuple[int, int]:
        """The width and height after resizing, before the square is cut out or padded."""
        # Without the small addition, 224 / (224 / 232) could round down to 231.
        side = math.floor(self.size / self.crop + 1e-9) if self.crop else self.size
        if self.resize == "pad":
            scale = side / max(self.width, self.height)
            return max(1, round(self.width * scale)), max(1, round(self.height * scale))
        if self.resize == "crop" and self.crop:
            shorter = min(self.width, self.height)
            return side * self.width // shorter, side * self.height // shorter
        return side, side

    def _fit(self, layer: Image.Image, resample: Image.Resampling) -> Image.Image:
        scaled = layer.resize(self.scaled_size(), resample, box=self._source_box(layer))
        left, top = self._offset(scaled.width), self._offset(scaled.height)
        return scaled.crop((left, top, left + self.size, top + self.size))  # Black beyond the edges

    def _offset(self, length: int) -> int:
        """Where the square starts along one side. The libraries differ in who gets an odd pixel."""
        spare = length - self.size
        if spare < 0:
            return -(-spare // 2)
        return spare // 2 if self.crop_like == "transformers" else round(spare / 2)

    def _source_box(self, layer: Image.Image) -> Box:
        """The part of the layer that is resized: all, or without `crop` the largest central square."""
        if self.resize != "crop" or self.crop:
            return 0, 0, layer.width, layer.height
        side = min(self.width, self.height)
        left, top = (self.width - side) // 2, (self.height - side) // 2
        return (
            left * layer.width / self.width,
            top * layer.height / self.height,
            (left + side) * layer.width / self.width,
            (top + side) * layer.height / self.height,
        )
