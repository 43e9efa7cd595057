"""Image files, read by their content and not by their extension."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from harness.data.faults import BadFile
from harness.data.files import VIDEO_SUFFIXES, VOLUME_SUFFIXES, is_dicom
from harness.data.pixels import dicom
from harness.data.pixels.intensity import Depth, UnclearPixels, eight_bit

MOST_PIXELS = 80_000_000
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
TAG = ExifTags.Base
ONLY_2D = (
    "Give `dataset.size: [D, H, W]` for volumes in NIfTI or DICOM, or save one slice or frame as an image."
)


def check_header(file: str) -> None:
    """Raise `BadFile` for whatever shows without decoding."""
    for kind, suffixes in (("volume", VOLUME_SUFFIXES), ("video", VIDEO_SUFFIXES)):
        if file.lower().endswith(suffixes):
            raise BadFile(file, f"is a {kind}", ONLY_2D)
    if Path(file).is_dir():
        raise BadFile(file, "is a folder", "If it holds a DICOM series, give `dataset.size: [D, H, W]`.")
    with as_bad_file(file):
        width, height, frames = dicom.shape(file) if is_dicom(file) else _shape(file)
    if frames > 1:
        raise BadFile(file, f"is a volume or a video of {frames:,} frames", ONLY_2D)
    if width * height > MOST_PIXELS:
        raise _too_large(file)


def read_image(file: str, depth: Depth) -> Image.Image | np.ndarray:
    """The upright image, grey or RGB: a picture if it has eight bits, else floats in [0, 1]."""
    with as_bad_file(file):
        if is_dicom(file):
            shown = dicom.displayed(file)
            return Image.fromarray(shown) if shown.dtype == np.uint8 else shown
        values, white_is_zero = _stored(file)
        if isinstance(values, Image.Image):
            return values
        return 1 - depth.brightness(values) if white_is_zero else depth.brightness(values)


def read_values(file: str) -> tuple[np.ndarray, bool]:
    """The upright image's own values, for `dataset.intensity` to scale, and whether the lowest is white."""
    with as_bad_file(file):
        values, is_inverted = dicom.measured(file) if is_dicom(file) else _stored(file)
        return np.asarray(values), is_inverted


def _stored(file: str) -> tuple[Image.Image | np.ndarray, bool]:
    """An eight-bit picture or deeper values, black where it is transparent; and whether zero is white."""
    with opened(file) as stored:
        has_deep_colours = _has_deep_colours(stored)
        image = ImageOps.exif_transpose(stored)
    if has_deep_colours:
        opacity = np.asarray(image.convert("RGBA"))[..., 3:] / 255 if image.has_transparency_data else 1
        return np.rint(_deep_colours(file) * opacity).astype(np.uint16), False
    if image.mode.startswith(("I", "F")):
        return np.asarray(image), _white_is_zero(file)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB"), False


def upright(file: str) -> Image.Image:
    """Any mask but DICOM, turned as its EXIF says. Grey keeps its depth; colours have eight bits."""
    with opened(file) as stored:
        deep = _has_deep_colours(stored)
        image = ImageOps.exif_transpose(stored)
    if deep:
        colours = Image.fromarray(eight_bit(Depth().brightness(_deep_colours(file))))
        return Image.merge(image.mode, colours.split() + image.split()[3:])
    return image


def _has_deep_colours(image: ImageFile.ImageFile) -> bool:
    """Whether they have 16 bits, in an order that OpenCV reads."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format != "TIFF":
        return image.format == "PNG" and ";16" in str(image.tile[0].args)
    tags = image.getexif()
    deep, planar = np.max(tags[TAG.BitsPerSample]) == 16, tags.get(TAG.PlanarConfiguration) == 2
    if deep and planar and image.info["compression"] == "raw":  # Pillow would scramble it.
        raise ValueError("its 16-bit colours are stored plane by plane; save it as PNG")
    return deep and not planar


def _deep_colours(file: str) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colours, which leaves 12-bit data all but black."""
    import cv2  # Slow to import, and few files need it.

    return np.asarray(cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH))


def _white_is_zero(file: str) -> bool:
    """Pillow inverts such a TIFF only up to eight bits."""
    with opened(file) as image:
        return image.format == "TIFF" and image.getexif().get(TAG.PhotometricInterpretation) == 0


def _shape(file: str) -> tuple[int, int, int]:
    with opened(file) as image:
        width, height = image.size
        frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # MPO: a photo and previews
        if frames > 1 and image.format == "TIFF":
            image.seek(1)
            frames = frames if image.size == (width, height) else 1  # Smaller pages are previews too.
    return width, height, frames


@contextmanager
def opened(file: str) -> Iterator[ImageFile.ImageFile]:
    # Given a name and not a stream, Pillow maps an uncompressed TIFF into memory, and scrambles a turned one.
    with Path(file).open("rb") as stream, Image.open(stream, formats=FORMATS) as image:
        yield image


def _too_large(file: str) -> BadFile:
    return BadFile(file, f"has more than {MOST_PIXELS:,} pixels, which is the limit", "Shrink or tile it.")


@contextmanager
def as_bad_file(file: str) -> Iterator[None]:
    """Turn whatever is wrong with a file into `BadFile`."""
    try:
        yield
    except BadFile:
        raise
    except FileNotFoundError as error:
        raise BadFile(file, "does not exist", "Correct the path, or remove the row.") from error
    except Image.DecompressionBombError as error:
        raise _too_large(file) from error
    except UnclearPixels as error:
        raise BadFile(file, *error.args) from error
    except UnidentifiedImageError as error:
        raise BadFile(file, "is broken, or no PNG, JPEG, TIFF, BMP, WebP or DICOM image") from error
    except Exception as error:  # Decoders answer a damaged file with errors of every kind.
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())[:200]
        raise BadFile(file, f"cannot be read: {reason.rstrip('.')}") from error
