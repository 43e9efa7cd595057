"""Image and mask files, read by their content and not by their extension."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from harness.data import dicom
from harness.data.faults import BadFile
from harness.data.files import VIDEO_SUFFIXES, VOLUME_SUFFIXES, is_dicom
from harness.data.intensity import brightness, eight_bit

MOST_PIXELS = 80_000_000
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
QUARTER_TURNS = {
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
ONLY_2D = "Only 2D images are supported: save the slice or frame that you want as an image."


def check_header(file: str) -> None:
    """Raise `BadFile` for whatever shows without decoding."""
    for kind, suffixes in (("volume", VOLUME_SUFFIXES), ("video", VIDEO_SUFFIXES)):
        if file.lower().endswith(suffixes):
            raise BadFile(file, f"is a {kind}", ONLY_2D)
    with _reading(file):
        width, height, frames = dicom.shape(file) if is_dicom(file) else _shape(file)
    if frames > 1:
        raise BadFile(file, f"is a volume or a video of {frames:,} frames", ONLY_2D)
    if width * height > MOST_PIXELS:
        raise _too_large(file)


def read_image(file: str) -> Image.Image:
    """The upright image, in eight-bit grey or RGB."""
    with _reading(file):
        if is_dicom(file):
            return Image.fromarray(dicom.displayed(file))
        with _opened(file) as stored:
            image = ImageOps.exif_transpose(stored)
        if image.mode.startswith(("I", "F")):
            return Image.fromarray(eight_bit(brightness(np.asarray(image))))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
        return image if image.mode in ("L", "RGB") else image.convert("RGB")


def read_mask(file: str, image_file: str, values: tuple[int, ...] | None) -> np.ndarray:
    """Which pixels are inside, upright like the image but at the mask's own resolution."""
    with _reading(file):
        if is_dicom(file):
            return np.atleast_3d(dicom.stored_values(file)).max(axis=2) > 0
        with _opened(file) as stored:
            lossy, mask = stored.format == "JPEG", ImageOps.exif_transpose(stored)
        mask = _turned_like(mask, image_file)
        return np.isin(np.asarray(mask), values) if values else _inside(mask, lossy=lossy)


def _inside(mask: Image.Image, *, lossy: bool) -> np.ndarray:
    if mask.has_transparency_data and not (opaque := np.asarray(mask.convert("RGBA"))[..., 3] > 0).all():
        return opaque
    single_channel = len(mask.getbands()) == 1 and mask.mode != "P"
    level = np.asarray(mask) if single_channel else np.asarray(mask.convert("RGB")).max(axis=2)
    if mask.mode == "P" and (level.all() or not level.any()):
        return np.asarray(mask) > 0  # No colour is black, or all are: the first is the background.
    return level > (level.max() / 2 if lossy else 0)


def _turned_like(mask: Image.Image, image_file: str) -> Image.Image:
    """A mask that lies on its side was drawn on the stored pixels, without the image's EXIF rotation."""
    if is_dicom(image_file):
        return mask
    with _opened(image_file) as image:
        turn = QUARTER_TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        # Pillow reports a TIFF's size already turned.
        stored_wide = (image.width - image.height) * (-1 if image.format == "TIFF" else 1)
    return mask.transpose(turn) if turn is not None and stored_wide * (mask.width - mask.height) > 0 else mask


def _shape(file: str) -> tuple[int, int, int]:
    with _opened(file) as image:
        width, height = image.size
        frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # MPO: a photo and previews
        if frames > 1 and image.format == "TIFF":
            image.seek(1)
            frames = frames if image.size == (width, height) else 1  # Smaller pages are previews too.
    return width, height, frames


@contextmanager
def _opened(file: str) -> Iterator[Image.Image]:
    # Given a name and not a stream, Pillow maps an uncompressed TIFF into memory, and scrambles a turned one.
    with Path(file).open("rb") as stream, Image.open(stream, formats=FORMATS) as image:
        yield image


def _too_large(file: str) -> BadFile:
    return BadFile(file, f"has more than {MOST_PIXELS:,} pixels, which is the limit", "Shrink or tile it.")


@contextmanager
def _reading(file: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise BadFile(file, "does not exist", "Correct the path, or remove the row.") from error
    except Image.DecompressionBombError as error:
        raise _too_large(file) from error
    except UnidentifiedImageError as error:
        raise BadFile(file, "is broken, or no PNG, JPEG, TIFF, BMP, WebP or DICOM image") from error
    except Exception as error:  # Decoders answer a damaged file with errors of every kind.
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())[:200]
        raise BadFile(file, f"cannot be read: {reason.rstrip('.')}") from error
