"""How every report draws a map: its scale and colours, laid over its image, and a volume in three planes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from reports.maps import Maps, fitted, resampled
from reports.placement import Placement

RAMP = (
    (20, 60, 190, 200), (30, 130, 235, 150), (120, 200, 255, 0),
    (255, 235, 90, 0), (255, 215, 40, 110), (250, 130, 15, 160), (205, 15, 25, 200),
)  # fmt: skip
STOPS = (-1, -0.5, -1e-9, 0, 0.35, 0.7, 1)
"""The scaled values that have the ramp's colours. Zero is clear, and no colour hides the image."""
BAR_LABELS = ("against", "none", "strongest")
"""For the start, the middle and the end of the colour bar."""
COLOURS_MEAN = {
    "classification": "Red marks what matters most for the explained class, and blue what speaks against it.",
    "regression": "Red marks what matters most for the predicted value, and blue what lowers it.",
    "segmentation": "Red marks what matters most for the explained area, and blue what speaks against it.",
    None: "Red marks what matters most for the model's answer, and blue what speaks against it.",
}
"""By the task, where it is known."""
OWN_SCALE = "Each map has its own scale; one with no blue is coloured from its lowest value up."
OUTLINE = (0, 190, 130)
STEPS = 16
SATURATED = 0.995
FLAT = 1e-3
"""A map that varies by less than this share of its size, as half precision does, shows nothing."""
SIDE = 224
ANATOMICAL_PLANES = ("axial", "coronal", "sagittal")
ARRAY_PLANES = ("first axis", "second axis", "third axis")
GAP = 2


def scaled(map_: NDArray) -> NDArray:
    """From −1 to 1, on the map's own scale. A few extreme pixels do not set it.

    Where all values have one sign, the weakest becomes 0. Otherwise a map that is high everywhere, as
    Grad-CAM's often is, would be one solid colour.
    """
    values = np.nan_to_num(map_.astype(float), posinf=0, neginf=0)
    if np.ptp(values) <= FLAT * abs(values).max():
        return np.zeros_like(values)
    values -= np.clip(0, values.min(), values.max())
    return (values / (np.quantile(abs(values), SATURATED, method="lower") or abs(values).max())).clip(-1, 1)


def colours(values: NDArray) -> NDArray:
    """Eight-bit RGBA for values from −1 to 1."""
    channels = [np.interp(values, STOPS, channel) for channel in zip(*RAMP, strict=True)]
    return np.stack(channels, axis=-1).round().astype(np.uint8)


def overlay(values: NDArray) -> Image.Image:
    """A picture of values from −1 to 1, which is transparent where they are 0."""
    picture = Image.fromarray((STEPS * (1 + values.clip(-1, 1))).round().astype(np.uint8))
    picture.putpalette(colours(np.linspace(-1, 1, 2 * STEPS + 1)).tobytes(), "RGBA")
    return picture


def colour_bar(width: int = 256, ground: str = "silver") -> Image.Image:
    """The colours from −1 to 1 as they look on this ground, one pixel high."""
    ramp = Image.fromarray(colours(np.linspace(-1, 1, width)[None]))
    return _over(Image.new("RGB", ramp.size, ground), ramp)


def coloured(map_: NDArray, side: int, scale: float | None = None) -> Image.Image:
    """A map on white, in full colour at `scale` or else at its own. A volume is cut through its peak."""
    values = resampled(map_, fitted(map_.shape, min(side, max(map_.shape))))
    values = values / scale if scale else scaled(values)
    picture = overlay(flat(values, peak_of(values)))
    picture.putpalette(colour_bar(2 * STEPS + 1, "white").tobytes())
    return picture


def _over(picture: Image.Image, layer: Image.Image) -> Image.Image:
    layer = layer.convert("RGBA").resize(picture.size, Image.Resampling.BILINEAR)
    return Image.alpha_composite(picture.convert("RGBA"), layer).convert("RGB")


def peak_of(values: NDArray) -> tuple[int, ...]:
    """The place of the highest value, or of the lowest if none is positive. The middle, if all are 0."""
    if not values.any():
        return tuple(length // 2 for length in values.shape)
    place = values.argmax() if values.max() > 0 else values.argmin()
    return tuple(map(int, np.unravel_index(place, values.shape)))


def three_planes(volume: NDArray, point: tuple[int, ...]) -> list[NDArray]:
    """The slice through `point` across each of the first three axes."""
    return [volume.take(index, axis) for axis, index in enumerate(point)]


def flat(values: NDArray, point: tuple[int, ...]) -> NDArray:
    """An image as it is, or a volume's three planes through `point` side by side, with zeros around them."""
    if len(point) == 2:
        return values
    planes = three_planes(values, point)
    height = max(map(len, planes))
    padded = [np.pad(p, [((height - len(p)) // 2, (height - len(p) + 1) // 2), (GAP, 0)]) for p in planes]
    return np.hstack(padded)[:, GAP:]


@dataclass(frozen=True)
class Layers:
    """Pictures of the same proportions, to be laid one over the other."""

    photo: Image.Image
    map: Image.Image | None
    outline: Image.Image | None

    def merged(self, side: int = 2 * SIDE) -> Image.Image:
        """One RGB picture whose longer side is `side`. Under a map, the image is grey."""
        picture = self.photo.resize(fitted(self.photo.size, side), Image.Resampling.BILINEAR)  # type: ignore[arg-type]
        picture = _over(picture.convert("L"), self.map) if self.map else picture.convert("RGB")
        return _over(picture, self.outline) if self.outline else picture


@dataclass(frozen=True)
class Scene:
    """An image or a volume with its mask, ready to have maps laid over it.

    A volume is turned so that its planes read as a radiologist expects, and has cubic voxels.
    """

    pixels: NDArray
    """Bytes, shaped (H, W, 3) or (H, W), or grey and shaped (D, H, W) where `is_volume`."""
    mask: NDArray | None = None
    is_volume: bool = False
    placement: Placement | None = None
    side: int = SIDE
    """The most pixels along a side of a map, or of a volume."""

    @classmethod
    def of(cls, maps: Maps, image: str, side: int = SIDE) -> "Scene | None":
        """From a run's `maps`. None if the run lacks the image."""
        if photo := maps.thumbnail(image):
            mask = maps.mask(image)
            return cls(np.asarray(photo), np.asarray(mask) > 0 if mask else None, side=side)
        scan = maps.scan(image)
        return None if scan is None else cls(scan, maps.scan_mask(image), True, maps.placement(image), side)

    @property
    def planes(self) -> tuple[str, ...]:
        """The names of a volume's three planes."""
        return () if not self.is_volume else ANATOMICAL_PLANES if self.placement else ARRAY_PLANES

    def shown(self, values: NDArray) -> NDArray:
        """Any array on the image's grid, turned and resampled for display."""
        spacing: tuple[float, ...] = (1,) * values.ndim
        if self.placement:
            # From right, anterior, superior to: head first, face up, the patient's right on the left.
            values, spacing = self.placement.upright(values)
            values, spacing = np.flip(values.T), spacing[::-1]
        extent = np.multiply(values.shape, spacing)
        return resampled(values, fitted(tuple(extent), min(self.side, round(extent.max() / min(spacing)))))

    @cached_property
    def volume(self) -> NDArray:
        return self.shown(self.pixels).round().astype(np.uint8)

    @cached_property
    def inside(self) -> NDArray | None:
        """The mask as it is shown."""
        if self.mask is None:
            return None
        return self.shown(self.mask) >= 0.5 if self.is_volume else self.mask

    def point_of(self, map_: NDArray | None) -> tuple[int, ...]:
        """Where a volume is cut: at the map's peak, or without a map at the middle of the mask."""
        if map_ is None and self.inside is not None and self.inside.any():
            return tuple(np.median(np.argwhere(self.inside), axis=0).astype(int).tolist())
        return peak_of(np.zeros_like(self.volume) if map_ is None else self.shown(map_))

    def overlay(self, map_: NDArray) -> Image.Image:
        """The map alone, as it is laid over the image."""
        values = self.shown(map_)
        return overlay(flat(scaled(values), peak_of(values)))

    def layers(self, map_: NDArray | None = None) -> Layers:
        """The image under this map, and the mask's outline. Of a volume, its three planes side by side."""
        point = self.point_of(map_) if self.is_volume else (0, 0)
        return Layers(
            Image.fromarray(flat(self.volume, point) if self.is_volume else self.pixels),
            None if map_ is None else self.overlay(map_),
            None
            if self.inside is None
            else outline(flat(self.inside, point), 640 if self.is_volume else 256),
        )


def outline(mask: NDArray, side: int) -> Image.Image:
    """A thin line around the mask, in a transparent picture whose longer side is `side`."""
    size = fitted(mask.shape, side)[::-1]
    inside = Image.fromarray(255 * mask.astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)  # type: ignore[arg-type]
    blurred = np.asarray(inside.point(lambda value: 255 * (value > 127)).filter(ImageFilter.BoxBlur(1)))
    picture = Image.fromarray(((blurred > 0) & (blurred < 255)).astype(np.uint8))
    picture.putpalette([0, 0, 0, 0, *OUTLINE, 255], "RGBA")
    return picture
