"""Which pixels a mask marks, and which way up it lies."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from harness.data.faults import BadFile
from harness.data.files import is_dicom
from harness.data.listing import Reading
from harness.data.pixels import dicom
from harness.data.pixels.decoding import opened, reading, upright
from harness.data.pixels.intensity import Depth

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


def read_mask(file: str, image_file: str, how: Reading) -> np.ndarray:
    """Which pixels are inside, upright like the image but at the mask's own resolution."""
    with reading(file):
        if is_dicom(file):
            return np.atleast_3d(dicom.stored_values(file)).max(axis=2) > 0
        with opened(file) as stored:
            lossy, tagged = stored.format == "JPEG", _orientation(stored) in TURNS
        mask = upright(file, Depth())
        size, orientation = _frame(image_file)
        sideways = _sideways(mask.size, size)
        unturned = sideways if sideways is not None and orientation in QUARTER_TURNS else how.unturned_masks
        if unturned and not tagged and orientation in TURNS:
            mask = mask.transpose(TURNS[orientation])
    if _sideways(mask.size, size) and mask.size == size[::-1]:
        cause = f"is {mask.width}×{mask.height}, and its image {size[0]}×{size[1]}"
        raise BadFile(file, cause, "Turn the mask so that it lies on its image.")
    return np.isin(np.asarray(mask), how.mask_values) if how.mask_values else _inside(mask, lossy=lossy)


def are_unturned(images: Iterable[str], masks: Iterable[str], root: Path) -> bool:
    """Whether masks were drawn without their photographs' EXIF rotation. Only a quarter turn shows it."""
    for image, mask in zip(images, masks, strict=True):
        if mask and image.lower().endswith((".jpg", ".jpeg")):
            with suppress(BadFile), reading(image):  # A bad file is refused where it is needed.
                size, orientation = _frame(str(root / image))
                if orientation in QUARTER_TURNS:
                    sideways = _sideways(_frame(str(root / mask))[0], size)
                    if sideways is not None:
                        return sideways
    return False


def _inside(mask: Image.Image, *, lossy: bool) -> np.ndarray:
    if mask.has_transparency_data and not (opaque := np.asarray(mask.convert("RGBA"))[..., 3] > 0).all():
        bright = opaque & np.asarray(mask.convert("RGBA"))[..., :3].any(axis=2)
        return bright if bright.any() else opaque
    single_channel = len(mask.getbands()) == 1 and mask.mode != "P"
    level = np.asarray(mask) if single_channel else np.asarray(mask.convert("RGB")).max(axis=2)
    if mask.mode == "P" and (level.all() or not level.any()):
        return np.asarray(mask) > 0  # No colour is black, or all are: the first is the background.
    return level > (level.max() / 2 if lossy else 0)


def _frame(file: str) -> tuple[tuple[int, int], int]:
    """The upright size, and the EXIF orientation."""
    if is_dicom(file):
        return dicom.shape(file)[:2], 1
    with opened(file) as image:
        orientation = _orientation(image)
        turned = orientation in QUARTER_TURNS and image.format != "TIFF"  # Pillow turns a TIFF's size itself.
        return image.size[::-1] if turned else image.size, orientation


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _sideways(one: tuple[int, int], other: tuple[int, int]) -> bool | None:
    """Whether one is wide and the other tall. None if either is square."""
    agreement = (one[0] - one[1]) * (other[0] - other[1])
    return agreement < 0 if agreement else None
