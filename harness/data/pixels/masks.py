"""Mask files: their pixels, and which way up they lie."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from harness.data.faults import BadFile
from harness.data.files import is_array, is_dicom
from harness.data.listing import PixelOptions
from harness.data.pixels import dicom
from harness.data.pixels.decoding import as_bad_file, opened, upright
from harness.data.pixels.intensity import UnclearPixels
from harness.data.pixels.mask_values import (
    MOST_LABELS,
    MaskBackground,
    MaskValue,
    Tones,
    chosen,
    drawn,
    has_labels,
    numbered,
)

TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
QUARTER_TURNS = (5, 6, 7, 8)


def read_mask(file: str, image_file: str, options: PixelOptions) -> tuple[np.ndarray, MaskBackground | None]:
    """Which pixels are inside, upright like the image but at the mask's resolution; and its background."""
    with as_bad_file(file):
        pixels, is_indexed, lossy = _mask_pixels(file, image_file, options)
        if options.mask_values:
            return chosen(Tones.of(pixels), options.mask_values, exact=is_indexed, lossy=lossy)
        return drawn(Tones.of(pixels.clip(min=0)), lossy=lossy)


def read_labels(file: str, image_file: str, options: PixelOptions) -> np.ndarray:
    """Each pixel's class in a segmentation: its place in `mask_values` from 1, or else its own number."""
    with as_bad_file(file):
        pixels, is_indexed, lossy = _mask_pixels(file, image_file, options, prefers_indices=True)
        tones = Tones.of(pixels.clip(min=0))
        if options.mask_values:
            return numbered(
                chosen(tones, (value,), exact=is_indexed, lossy=lossy)[0] for value in options.mask_values
            )
        if len(tones.values) > 2 and not has_labels(tones, lossy=lossy):  # One class, with a soft edge
            return drawn(tones, lossy=lossy)[0].astype(np.uint8)
        if tones.values.shape[1] == 1 and tones.values.max() <= MOST_LABELS and (tones.values % 1 == 0).all():
            return tones.values[:, 0].astype(np.uint8)[tones.index]
        if len(tones.values) > 2:
            raise UnclearPixels(
                f"has the values {tones.listed()}, so it is unclear which class each is",
                "List them under `dataset.mask_values` in the order of the classes, without the background.",
            )
        return drawn(tones, lossy=lossy)[0].astype(np.uint8)


def _mask_pixels(
    file: str, image_file: str, options: PixelOptions, *, prefers_indices: bool = False
) -> tuple[np.ndarray, bool, bool]:
    """The pixels, whether they are a palette's indices, and whether their compression is lossy."""
    if is_dicom(file):
        return dicom.stored_values(file), False, False
    mask, wanted = _on_its_image(file, image_file, options), options.mask_values
    is_indexed = mask.mode == "P" and ((prefers_indices and not wanted) or _goes_by_index(mask, wanted))
    return np.asarray(mask) if is_indexed else _visible_values(mask), is_indexed, _is_lossy(file)


def _on_its_image(file: str, image_file: str, options: PixelOptions) -> Image.Image:
    """The mask, turned as its image is."""
    mask, has_own_turn = upright(file), size_and_orientation(file)[1] in TURNS
    size, orientation = (mask.size, 1) if is_array(image_file) else size_and_orientation(image_file)
    sideways = _sideways(mask.size, size)
    unturned = sideways if sideways is not None and orientation in QUARTER_TURNS else options.unturned_masks
    if unturned and not has_own_turn and orientation in TURNS:
        mask = mask.transpose(TURNS[orientation])
    if _sideways(mask.size, size) and mask.size == size[::-1]:
        cause = f"is {mask.width}×{mask.height}, and its image {size[0]}×{size[1]}"
        raise BadFile(file, cause, "Turn the mask so that it lies on its image.")
    return mask


def are_unturned(images: Iterable[str], masks: Iterable[str], root: Path) -> bool:
    """Whether masks were drawn without their photographs' EXIF rotation. Only a quarter turn shows it."""
    for image, mask in zip(images, masks, strict=True):
        if mask and image.lower().endswith((".jpg", ".jpeg")):
            with suppress(BadFile), as_bad_file(image):  # A bad file is refused where it is needed.
                size, orientation = size_and_orientation(str(root / image))
                if orientation in QUARTER_TURNS:
                    sideways = _sideways(size_and_orientation(str(root / mask))[0], size)
                    if sideways is not None:
                        return sideways
    return False


def _is_lossy(file: str) -> bool:
    """As far as the header tells. Otherwise only the values show it."""
    with opened(file) as image:
        if image.format == "WEBP":
            return b"VP8L" not in Path(file).read_bytes()
        return image.format in ("JPEG", "MPO", "AVIF") or "jpeg" in str(image.info.get("compression"))


def _goes_by_index(mask: Image.Image, wanted: tuple[MaskValue, ...] | None) -> bool:
    """Whether a palette's indices say more than its colours."""
    if wanted:
        return not any(str(value).startswith("#") for value in wanted)
    indices = np.flatnonzero(mask.histogram())
    has_ignore_index = len(indices) > 2 and indices[-1] == 255 and indices[-2] <= MOST_LABELS  # As Pascal VOC
    return has_ignore_index or not (mask.has_transparency_data or np.asarray(mask.convert("RGB")).any())


def _visible_values(mask: Image.Image) -> np.ndarray:
    """Grey values or colours; or the opacity, for a drawing on a transparent layer."""
    if mask.has_transparency_data and not (rgba := np.asarray(mask.convert("RGBA")))[..., 3].all():
        colours, is_visible = rgba[..., :3], rgba[..., 3] > 0
        opaque = colours[rgba[..., 3] == 255]
        is_rectangle = np.array_equal(is_visible, np.outer(is_visible.any(axis=1), is_visible.any(axis=0)))
        if (opaque == opaque[:1]).all() or (opaque.any(axis=1).all() and not is_rectangle):
            return rgba[..., 3]
        if opaque.any(axis=1).all():
            raise UnclearPixels(
                "is a picture within a transparent margin", "Save the mask without the margin."
            )
        return colours * is_visible[..., None]
    return np.asarray(mask if mask.mode.startswith(("I", "F")) or mask.mode == "L" else mask.convert("RGB"))


def size_and_orientation(file: str) -> tuple[tuple[int, int], int]:
    """The upright size, and the EXIF orientation."""
    if is_dicom(file):
        return dicom.shape(file)[:2], 1
    with opened(file) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        turned = orientation in QUARTER_TURNS and image.format != "TIFF"  # Pillow turns a TIFF's size itself.
        return image.size[::-1] if turned else image.size, orientation


def _sideways(one: tuple[int, int], other: tuple[int, int]) -> bool | None:
    """Whether one is wide and the other tall. None if either is square."""
    agreement = (one[0] - one[1]) * (other[0] - other[1])
    return agreement < 0 if agreement else None
