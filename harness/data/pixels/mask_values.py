"""Which of a mask's values were drawn, and which are its background."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from harness.data.pixels.intensity import UnclearPixels, eight_bit

MaskValue = int | str
"""A grey value or palette index, a colour such as "#ff0000", or a range such as "128-255"."""

MOST_LABELS = 32
NOISE = 0.1
"""How far compression moves a value, as a share of the contrast between background and drawing."""


class MaskBackground(StrEnum):
    """What a mask's background turned out to be. Some faults show only when masks are compared by this."""

    BLACK = "black"
    COLOURED = "coloured"
    COVERED = "covered"
    """What is not black takes up most of the border: a very large finding, or a white background."""
    GIVEN = "given"
    """All but `mask_values`, which occur in the mask."""
    UNMATCHED = "unmatched"
    """All of a mask that is not blank, since none of `mask_values` occurs in it."""


@dataclass
class Tones:
    """A mask as its distinct `values`, (tones, channels), and each pixel's `index` into them."""

    values: np.ndarray
    index: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Tones":
        """From grey values of any type, or eight-bit RGB."""
        if pixels.ndim == 3 and (pixels == pixels[..., :1]).all():
            pixels = pixels[..., 0]
        if pixels.ndim == 3:
            red, green, blue = np.moveaxis(pixels.astype(np.int32), 2, 0)
            index, packed = pd.factorize((red << 16 | green << 8 | blue).ravel())
            values = packed[:, None] >> [16, 8, 0] & 255
        elif ((pixels == (low := pixels.min())) | (pixels == (high := pixels.max()))).all():
            # Most masks, and large ones should not cost eight bytes a pixel.
            index, values = (pixels > low).view(np.uint8), np.unique([low, high])[:, None]
        else:
            index, grey = pd.factorize(np.nan_to_num(pixels.astype(np.float32)).ravel())
            values = grey[:, None]
        return cls(values.astype(float), index.reshape(pixels.shape[:2]))

    @cached_property
    def area(self) -> np.ndarray:
        return np.bincount(self.index.ravel())

    @cached_property
    def border(self) -> np.ndarray:
        """Each tone's share of the outermost pixels."""
        rim = np.concatenate([self.index[[0, -1]].ravel(), self.index[1:-1, [0, -1]].ravel()])
        return np.bincount(rim, minlength=len(self.values)) / len(rim)

    @cached_property
    def flat_area(self) -> np.ndarray:
        """How many of each tone's pixels equal all eight neighbours. An edge or noise has next to none."""
        across = (self.index[:, :-2] == self.index[:, 1:-1]) & (self.index[:, 2:] == self.index[:, 1:-1])
        middle = self.index[:, 1:-1]
        flat = across[:-2] & across[1:-1] & across[2:]
        flat &= (middle[:-2] == middle[1:-1]) & (middle[2:] == middle[1:-1])
        return np.bincount(middle[1:-1][flat], minlength=len(self.values))

    def distance(self, value: np.ndarray | float) -> np.ndarray:
        return np.abs(self.values - value).max(axis=1)

    def name(self, tone: int) -> str:
        """As `mask_values` would give it."""
        value = self.values[tone]
        return f"{value[0]:g}" if len(value) == 1 else f'"#{bytes(value.astype(np.uint8)).hex()}"'

    def listed(self) -> str:
        names = [self.name(tone) for tone in np.argsort(-self.area)[:6]]
        return ", ".join(names) + (" and more" if len(self.values) > len(names) else "")


def drawn(tones: Tones, *, lossy: bool = False) -> tuple[np.ndarray, MaskBackground | None]:
    """The pixels that differ from the background: black, or else the darkest tone if it lines the border."""
    if lossy and 0 < tones.values.max() <= MOST_LABELS:
        cause = f"has only values up to {tones.values.max():g}, which its lossy compression has blurred"
        raise UnclearPixels(cause, "Save the masks as PNG, from their source.")
    if not has_labels(tones, lossy=lossy):
        tones = _sharpened(tones)
    if not tones.values.any():
        return np.zeros(tones.index.shape, dtype=bool), None
    if len(tones.values) == 1:
        return np.ones(tones.index.shape, dtype=bool), MaskBackground.COVERED
    brightness = tones.values @ ([0.3, 0.59, 0.11] if tones.values.shape[1] == 3 else [1])
    darkest, outermost = int(brightness.argmin()), int(tones.border.argmax())
    is_black, border, contrast = not brightness[darkest], tones.border[darkest], brightness - brightness.min()
    # Black that nowhere reaches the border is more likely a drawing on white than a hole in a finding.
    if not border or (not is_black and border < 0.5):
        cause = f"has the values {tones.listed()}, with {tones.name(outermost)} along its border"
        raise UnclearPixels(f"{cause}, so it is unclear which was drawn", _ask(tones))
    is_faint = (contrast > 0) & (contrast < NOISE * contrast.max())
    if tones.values.shape[1] == 1 and contrast.max() > MOST_LABELS and is_faint.any():
        cause = f"has the values {tones.listed()}, of which {tones.name(int(contrast.argmax()))} may mean"
        raise UnclearPixels(f'{cause} "ignore"', _ask(tones, without=darkest))
    kind = (
        MaskBackground.COLOURED
        if not is_black
        else MaskBackground.BLACK
        if border > 0.25
        else MaskBackground.COVERED
    )
    return tones.index != darkest, kind


def chosen(
    tones: Tones, wanted: tuple[MaskValue, ...], *, exact: bool, lossy: bool
) -> tuple[np.ndarray, MaskBackground | None]:
    """The pixels that have one of the `wanted` values. Unless `exact`, allow for noise and soft edges."""
    ranges = [[float(end) for end in text.split("-")] for text in map(str, wanted) if "-" in text]
    tolerance = 0.0
    if not (exact or ranges or len(tones.values) <= 3 or has_labels(tones, lossy=lossy)):
        tones = _sharpened(tones)
        tolerance = NOISE * np.ptp(tones.values, axis=0).max()
    inside, level = np.zeros(len(tones.values), dtype=bool), tones.values.max(axis=1)
    for low, high in ranges:
        inside |= (low <= level) & (level <= high)
    for value in wanted:
        if isinstance(value, int):
            inside |= tones.distance(value) <= tolerance
        elif value.startswith("#"):
            inside |= tones.distance(np.frombuffer(bytes.fromhex(value[1:]), np.uint8)) <= tolerance
    unmatched = MaskBackground.UNMATCHED if len(tones.values) > 1 else None
    return inside[tones.index], MaskBackground.GIVEN if inside.any() else unmatched


def numbered(masks: Iterable[np.ndarray]) -> np.ndarray:
    """1 inside the first mask, 2 inside the second, and so on."""
    return reduce(np.maximum, (inside * np.uint8(label) for label, inside in enumerate(masks, 1)))


def exact_labels(
    values: np.ndarray, wanted: tuple[MaskValue, ...] | None
) -> tuple[np.ndarray, MaskBackground | None]:
    """The labels of a mask that holds numbers and not a drawing, as a volume's does; and its background."""
    low, high = float(values.min()), float(values.max())
    if wanted:
        spans = [[float(end) for end in str(value).split("-")] for value in wanted if "#" not in str(value)]
        # A NIfTI file's slope can leave a label a little off its whole number.
        labels = numbered(
            (span[0] - 1e-2 <= values) & (values <= span[-1] + 1e-2) for span in spans or [[np.inf]]
        )
        return (
            labels,
            MaskBackground.GIVEN if labels.any() else MaskBackground.UNMATCHED if high > low else None,
        )
    is_whole = values.dtype.kind != "f" or np.abs(values - values.round()).max() < 1e-2
    if not (low >= 0 and high <= (255 if is_whole else 1)):
        raise UnclearPixels(
            f"has values from {low:g} to {high:g}, which are neither labels from 0 to 255 nor probabilities",
            "Give the mask itself, or list the values that are inside, as in `dataset.mask_values: [1, 2]`.",
        )
    labels = (values.round() if values.dtype.kind == "f" else values).astype(np.uint8)
    if high == 255 and ((labels > 0) & (labels < 255)).any():
        raise UnclearPixels(
            'has other labels beside 255, which may mean "ignore"',
            "List the values that are inside, as in `dataset.mask_values: [1, 2]`.",
        )
    border = np.mean([(labels.swapaxes(0, axis)[[0, -1]] > 0).mean() for axis in range(labels.ndim)])
    background = MaskBackground.COVERED if border > 0.75 else MaskBackground.BLACK if labels.any() else None
    return labels // 255 if high == 255 else labels, background


def disagreement(backgrounds: list[tuple[int, str]]) -> tuple[int, str] | None:
    """From each mask's row and background: a row whose mask the others put in doubt, and the message."""
    counts, row_with = (
        Counter(kind for _, kind in backgrounds),
        {kind: row for row, kind in backgrounds[::-1]},
    )
    if counts[MaskBackground.UNMATCHED] and not counts[MaskBackground.GIVEN]:
        return row_with[MaskBackground.UNMATCHED], (
            "has none of `dataset.mask_values`, and neither has any other. "
            'Give grey values or palette indices as numbers, and colours as in "#ff0000"'
        )
    on_black = [row_with[kind] for kind in (MaskBackground.BLACK, MaskBackground.COVERED) if counts[kind]]
    if counts[MaskBackground.COLOURED] and on_black:
        return on_black[0], (
            "lacks the grey or coloured background that other masks have, so it is unclear what it marks. "
            'List the values that are inside, as in `dataset.mask_values: [2]` or `["#fde724"]`'
        )
    if counts[MaskBackground.COVERED] > counts[MaskBackground.BLACK]:
        return row_with[MaskBackground.COVERED], (
            "covers its whole image or most of the border, as most of the masks do. If they are drawn in "
            "black on white, set `dataset.mask_values: [0]`; if white is inside, `[255]`"
        )
    return None


def _ask(tones: Tones, *, without: int | None = None) -> str:
    first, second, *_ = (tones.name(tone) for tone in np.argsort(-tones.area) if tone != without)
    return f"List the values that are inside, as in `dataset.mask_values: [{first}]` or `[{second}]`."


def has_labels(tones: Tones, *, lossy: bool) -> bool:
    """Whether each value stands for a region, and none comes from a soft edge or from compression."""
    if len(tones.values) <= 2:
        return True
    if lossy or len(tones.values) > MOST_LABELS:
        return False
    if np.ptp(tones.values, axis=0).max() <= MOST_LABELS and (tones.values % 1 == 0).all():
        return True
    contrast = tones.distance(tones.values[tones.border.argmax()])
    near_ends = [tones.distance(tones.values[end]) for end in (contrast.argmin(), contrast.argmax())]
    is_noisy = all((distance < NOISE * contrast.max()).sum() > 1 for distance in near_ends)
    return not is_noisy and bool(tones.flat_area[(near_ends[0] > 0) & (near_ends[1] > 0)].any())


def _sharpened(tones: Tones) -> Tones:
    """The two tones of a mask with soft edges or compression noise, parted halfway between them."""
    from scipy import ndimage  # Slow to import, and few masks need it.

    dark, light = _two_tones(tones)
    step, span = light - dark, np.abs(light - dark).max()
    position = (tones.values - dark) @ step / (step @ step)  # From 0 at the dark tone to 1 at the light
    error = np.where(position > 0.5, tones.distance(light), tones.distance(dark)) / span
    is_third_colour = np.abs(tones.values - dark - position[:, None] * step).max(axis=1) > 0.25 * span
    is_light = (position > 0.5)[tones.index].astype(np.uint8)

    # Other values are welcome along the edge, which in JPEG is eight pixels wide, but form no region there.
    is_off_edge = ndimage.morphological_gradient(is_light, 2 * max(8, max(is_light.shape) // 20) + 1) == 0
    is_flat = ndimage.morphological_gradient(eight_bit(position)[tones.index], 3) < 0.6 * NOISE * 255
    is_stray = (error > NOISE)[tones.index] & is_off_edge | (error > 2 * NOISE)[tones.index] & is_flat
    if (
        is_stray.sum() > 0.01 * is_light.sum()
        or tones.area[is_third_colour].sum() > 0.15 * is_light.sum()
        or tones.area[error < NOISE / 2].sum() < is_light.size / 2
    ):
        raise UnclearPixels(
            f"has {len(tones.values):,} different values, and not just along the edge of what was drawn: "
            "it may be a photograph, an overlay, a heat map, or labels that were blurred or compressed",
            "Give the mask itself, as PNG, or the range that is inside: `dataset.mask_values: [1-255]`.",
        )
    return Tones(np.stack([dark * (np.abs(dark).max() > NOISE / 2 * span), light]), is_light)


def _two_tones(tones: Tones) -> list[np.ndarray]:
    """The commonest tone of the border and the commonest of those far from it, the darker first."""
    outer = tones.border.argmax()
    contrast = tones.distance(tones.values[outer])
    inner = (tones.area * (contrast > 0.75 * contrast.max())).argmax()
    dark, light = sorted([outer, inner], key=lambda tone: tones.values[tone].sum())
    # Beside a finding that fills the image, a blurred sliver of background never gets down to black.
    is_sliver = dark == inner and tones.values.shape[1] == 1 and not tones.flat_area[dark]
    return [tones.values[dark] * (not is_sliver), tones.values[light]]
