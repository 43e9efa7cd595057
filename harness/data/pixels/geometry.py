"""How images come to one size, and one geometry for an image, its mask and its boxes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.nn.functional import interpolate

Box = tuple[float, float, float, float]
Span = tuple[float, float]
OF_TORCH = ("area", "linear")
"""The interpolations that Pillow lacks."""
AXIS_ORDERS = {"stored": "axes as stored", "reversed": "stored axes reversed"}


def times(sides: Iterable[float]) -> str:
    return "×".join(f"{side:g}" for side in sides)


@dataclass(frozen=True)
class Sizing:
    """The `dataset` keys that bring every image to one `shape`, (H, W) or (D, H, W)."""

    shape: tuple[int, ...]
    resize: str = ""
    """Empty for images that come at their size."""
    crop: float | None = None
    """The image is resized to `shape / crop`, and its centre is kept."""
    interpolation: str = "bilinear"
    crop_like: str = "torchvision"
    """The library whose centre crop is followed: they round an odd margin differently."""
    spacing: tuple[float, ...] | None = None
    """The millimetres a voxel that volumes are resampled to."""
    orientation: str = ""
    """Where the axes of a volume point, such as RAS, or one of `AXIS_ORDERS`."""

    @property
    def is_volume(self) -> bool:
        return len(self.shape) == 3

    @property
    def is_square(self) -> bool:
        return self.shape == self.shape[:1] * 2

    @property
    def uncropped(self) -> tuple[int, ...]:
        # Without the small addition, 224 / (224 / 232) could round down to 231.
        return tuple(math.floor(side / (self.crop or 1) + 1e-9) for side in self.shape)

    def __str__(self) -> str:
        unit = "voxels" if self.is_volume else "px"
        turned = f"{AXIS_ORDERS.get(self.orientation, f'axes to {self.orientation}')}, " * bool(
            self.orientation
        )
        if not self.resize:
            return f"as given, {times(self.shape)} {unit}"
        method = (
            "linear, antialiased"
            if self.is_volume and self.interpolation == "bilinear"
            else self.interpolation
        )
        if self.resize == "keep":
            scale = f"resampled to {times(self.spacing)} mm ({method})" if self.spacing else "not resized"
            return f"{turned}{scale}, centre cropped or padded to {times(self.shape)} {unit}"
        side, sides = self.uncropped[0], f"{times(self.uncropped)} {unit}"
        way = {
            "stretch": f"stretched to {sides}",
            "crop": f"shorter side resized to {side} px" if self.is_square else f"resized to cover {sides}",
            "pad": f"longer side resized to {side} px" if self.is_square else f"resized to fit {sides}",
        }[self.resize] + " and padded" * (self.resize == "pad")
        is_cropped = self.resize == "crop" or self.uncropped != self.shape
        kept = f", central {self.shape[0] if self.is_square else times(self.shape)} {unit} kept"
        return f"{turned}{way} ({method})" + kept * is_cropped


@dataclass(frozen=True)
class Geometry:
    """How one upright image or oriented volume comes to its size. Sides are in the order of array axes."""

    sizing: Sizing
    source: tuple[int, ...]
    spacing: tuple[float, ...] = ()
    """The source's millimetres a voxel, where it says. Proportions are kept in millimetres."""

    def image(self, values: np.ndarray | Image.Image, padding: float = 0) -> np.ndarray:
        """Bytes or floats with their channels last, from the same or from a picture."""
        method = self.sizing.interpolation
        if isinstance(values, Image.Image):
            if method not in OF_TORCH:
                scaled = _resized_picture(values, self.scaled, self._spans(self.source), method)
                return self._centre(np.atleast_3d(np.asarray(scaled)), round(255 * padding))
            values = np.atleast_3d(np.asarray(values))
        channels = np.stack(
            [self._resized(channel, method) for channel in np.moveaxis(values, -1, 0)], axis=-1
        )
        if values.dtype == np.uint8:
            return self._centre(channels.round().clip(0, 255).astype(np.uint8), round(255 * padding))
        # Bicubic and Lanczos overshoot.
        return self._centre(channels.clip(min(0, values.min()), max(1, values.max())), padding)

    def mask(self, inside: np.ndarray) -> np.ndarray:
        """The pixels that a mask, at any resolution, covers at least by half."""
        cover = self._cover(inside)
        # A finding smaller than a pixel keeps the pixel that it covers most.
        return (cover > 0) & (cover >= min(0.5, cover.max()))

    def labels(self, labels: np.ndarray) -> np.ndarray:
        """Each pixel of the whole mask gets the label that covers most of it."""
        best, most = np.zeros(self.sizing.shape, np.uint8), np.zeros(self.sizing.shape, np.float32)
        for label in np.setdiff1d(pd.unique(labels.ravel("K")), [0]).tolist():
            cover = self._cover(labels == label)
            best[cover > most], most = label, np.maximum(cover, most)
        return best * self.mask(labels > 0)

    def boxes(self, boxes: Iterable[Box]) -> np.ndarray:
        """The mask of boxes given as left, top, right and bottom in the image's own pixels."""
        inside = np.zeros(self.source, dtype=bool)
        for box in boxes:
            left, top, right, bottom = (max(0, edge) for edge in box)
            inside[math.floor(top) : math.ceil(bottom), math.floor(left) : math.ceil(right)] = True
        return self.mask(inside)

    def to_source(self) -> np.ndarray:
        """The affine from a pixel's indices to those of its centre in the source."""
        starts, ends = np.transpose(self._spans(self.source))
        steps = (ends - starts) / self.scaled
        affine = np.diag([*steps, 1.0])
        affine[:-1, -1] = starts + (np.array(self._offsets) + 0.5) * steps - 0.5
        return affine

    @cached_property
    def scaled(self) -> tuple[int, ...]:
        """The sides after resizing, before the centre is cut out or padded."""
        sizing, extents = self.sizing, self._extents
        if sizing.resize == "keep":
            sides = extents / sizing.spacing if sizing.spacing else self.source
        elif sizing.resize == "pad":
            sides = extents * min(sizing.uncropped / extents)
        elif sizing.resize == "crop" and sizing.crop:
            sides = np.floor(extents * max(sizing.uncropped / extents) + 1e-9)
        else:
            sides = sizing.uncropped
        return tuple(max(1, round(side)) for side in sides)

    @property
    def _extents(self) -> np.ndarray:
        return np.multiply(self.source, self.spacing or 1.0)

    @property
    def _offsets(self) -> list[int]:
        """Where the result starts along each resized side. The libraries differ in who gets an odd pixel."""
        offsets = []
        for length, side in zip(self.scaled, self.sizing.shape, strict=True):
            spare = length - side
            ways = {
                "torchvision": round(spare / 2),
                "transformers": spare // 2,
                "monai": length // 2 - side // 2,
            }
            offsets.append(ways[self.sizing.crop_like] if spare >= 0 else -(-spare // 2))
        return offsets

    def _spans(self, layer: tuple[int, ...]) -> list[Span]:
        """The part of a layer that is resized: all, or without `crop` the largest centre in proportion."""
        if self.sizing.resize != "crop" or self.sizing.crop:
            return [(0, length) for length in layer]
        shares = self.sizing.shape / self._extents
        spans = []
        for length, whole, share in zip(layer, self.source, shares / shares.max(), strict=True):
            kept = max(1, round(whole * share))
            start = (whole - kept) // 2
            spans.append((start * length / whole, (start + kept) * length / whole))
        return spans

    def _cover(self, inside: np.ndarray) -> np.ndarray:
        return self._centre(self._resized(inside, "box"), 0)

    def _resized(self, layer: np.ndarray, method: str) -> np.ndarray:
        spans, sides = self._spans(layer.shape), self.scaled
        if layer.shape == sides and spans == [(0, side) for side in sides]:
            return layer.astype(np.float32, copy=False)
        if method in OF_TORCH:
            part = np.array(layer[tuple(slice(round(a), round(b)) for a, b in spans)], np.float32)
            mode = method if method == "area" else "trilinear" if layer.ndim == 3 else "bilinear"
            return interpolate(torch.from_numpy(part)[None, None], sides, mode=mode)[0, 0].numpy()
        if layer.ndim == 2:
            return _resized_plane(layer, sides, spans, method)
        # Pillow's filters are separable: first each slice, as files store them, and then across the slices.
        slices = np.stack(
            [_resized_plane(one, sides[1::-1], spans[1::-1], method).ravel() for one in layer.T]
        )
        area = slices.shape[1]
        return _resized_plane(slices, (sides[2], area), [spans[2], (0, area)], method).reshape(sides[::-1]).T

    def _centre(self, scaled: np.ndarray, padding: float) -> np.ndarray:
        centre = np.full(self.sizing.shape + scaled.shape[len(self.source) :], padding, scaled.dtype)
        taken, placed = [], []
        for offset, length, side in zip(self._offsets, self.scaled, self.sizing.shape, strict=True):
            taken.append(slice(max(0, offset), offset + side))
            placed.append(slice(max(0, -offset), length - offset))
        centre[tuple(placed)] = scaled[tuple(taken)]
        return centre


def _resized_plane(plane: np.ndarray, sides: tuple[int, ...], spans: list[Span], method: str) -> np.ndarray:
    if not plane.any():  # As most slices of a mask are
        return np.zeros(sides, np.float32)
    return np.asarray(_resized_picture(Image.fromarray(plane.astype(np.float32)), sides, spans, method))


def _resized_picture(
    picture: Image.Image, sides: tuple[int, ...], spans: list[Span], method: str
) -> Image.Image:
    (height, width), ((top, bottom), (left, right)) = sides, spans
    return picture.resize((width, height), Image.Resampling[method.upper()], box=(left, top, right, bottom))
