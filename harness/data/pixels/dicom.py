"""DICOM pixels as a viewer shows them, or in their modality's units. Nothing else leaves the file."""

from __future__ import annotations

from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.data.pixels.intensity import eight_bit, stretched

if TYPE_CHECKING:
    import pydicom

PALETTE = tuple(f"{colour}PaletteColorLookupTable" for colour in ("Red", "Green", "Blue"))


def shape(file: str) -> tuple[int, int, int]:
    """Width, height and number of frames, from the header."""
    header = read(file, header_only=True)
    if "Rows" not in header:
        raise ValueError("a DICOM file without an image")
    return header.Columns, header.Rows, int(header.get("NumberOfFrames") or 1)


def stored_values(file: str) -> np.ndarray:
    return read(file).pixel_array


def displayed(file: str) -> np.ndarray:
    """Grey or RGB, after rescale, window and inversion: bytes of an 8-bit file, else floats in [0, 1]."""
    scan = read(file)
    values = scan.pixel_array  # YBR comes as RGB.
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        shown = _coloured(values, scan)
    elif values.ndim == 3:
        shown = values / (2**scan.BitsStored - 1)
    else:
        shown = 1 - _grey(values, scan) if is_inverted(scan) else _grey(values, scan)
    return eight_bit(shown) if scan.BitsStored <= 8 else shown.clip(0, 1)


def measured(file: str) -> tuple[np.ndarray, bool]:
    """The values in their modality's units, such as Hounsfield's, and whether the lowest is white."""
    scan = read(file)
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        return 255 * _coloured(scan.pixel_array, scan), False
    return rescaled(scan.pixel_array, scan), is_inverted(scan)


def is_inverted(scan: pydicom.Dataset) -> bool:
    # The standard has radiographs say both, for one and the same inversion.
    return scan.PhotometricInterpretation == "MONOCHROME1" or scan.get("PresentationLUTShape") == "INVERSE"


def read(file: str, *, header_only: bool = False) -> pydicom.Dataset:
    """Older archives leave out the preamble, and often the file meta information too."""
    from pydicom import dcmread, uid  # Slow to import, and most runs have no DICOM file.

    with Path(file).open("rb") as stream:
        source = BytesIO(bytes(128) + stream.read()) if stream.peek(4).startswith(b"DICM\x02\0") else stream
        scan = dcmread(source, stop_before_pixels=header_only, force=True)
    if not scan.file_meta.get("TransferSyntaxUID"):
        implicit, little_endian = scan.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
        scan.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return scan


def _coloured(stored: np.ndarray, scan: pydicom.Dataset) -> np.ndarray:
    from pydicom.pixels import apply_color_lut

    descriptor = scan.RedPaletteColorLookupTableDescriptor
    if "SegmentedRedPaletteColorLookupTableData" in scan:
        return apply_color_lut(stored, scan)[..., :3] / (2 ** descriptor[2] - 1)
    colours = np.dstack([_looked_up(stored, descriptor, scan[f"{name}Data"].value, scan) for name in PALETTE])
    # Some writers declare eight bits, and fill sixteen.
    return colours / (255 if descriptor[2] == 8 and colours.max() <= 255 else 65535)


def _grey(stored: np.ndarray, scan: pydicom.Dataset) -> np.ndarray:
    values, view = rescaled(stored, scan), functional_group(scan, "FrameVOILUTSequence")
    centre, width = _first(view.get("WindowCenter")), _first(view.get("WindowWidth"))
    if centre is not None and width is not None and width > 0:
        return _windowed(values, centre, width, view.get("VOILUTFunction"))
    if view.get("VOILUTSequence"):
        table = view.VOILUTSequence[0]
        return _looked_up(values, table.LUTDescriptor, table.LUTData, scan) / (
            2 ** table.LUTDescriptor[2] - 1
        )
    if stored.dtype == np.uint8 and scan.BitsStored == 8 and not scan.get("ModalityLUTSequence"):
        return stored / 255
    return stretched(values, values[~_padding(stored, scan)])


def rescaled(stored: np.ndarray, scan: pydicom.Dataset, frame: int = 0) -> np.ndarray:
    modality = functional_group(scan, "PixelValueTransformationSequence", frame)
    if modality.get("ModalityLUTSequence"):
        table = modality.ModalityLUTSequence[0]
        return _looked_up(stored, table.LUTDescriptor, table.LUTData, scan)
    slope, intercept = _first(modality.get("RescaleSlope")), _first(modality.get("RescaleIntercept"))
    return stored.astype(np.float32) * (slope or 1) + (intercept or 0)


def functional_group(scan: pydicom.Dataset, name: str, frame: int = 0) -> pydicom.Dataset:
    """Where a step's settings stand: enhanced files, such as mammograms, keep them in functional groups."""
    groups = [
        *scan.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1],
        *scan.get("SharedFunctionalGroupsSequence", []),
    ]
    return next((group[name][0] for group in groups if group.get(name)), scan)


def _looked_up(values: np.ndarray, descriptor: Any, data: Any, scan: pydicom.Dataset) -> np.ndarray:
    """pydicom holds the index in the entries' type, so with eight-bit entries it wraps around at 256."""
    count, first = descriptor[0] or 2**16, descriptor[1]
    if isinstance(data, bytes):
        word = "<u2" if scan.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
        data = np.frombuffer(data, word if len(data) >= 2 * count else "u1")
    index = np.rint(values.astype(np.float32) - first).clip(0, count - 1)
    return np.asarray(data, np.float32)[index.astype(np.int32)]


def _windowed(values: np.ndarray, centre: float, width: float, function: str | None) -> np.ndarray:
    """The standard's three window functions (PS3.3 C.11.2), with black at 0 and white at 1."""
    if function == "SIGMOID":
        return (1 + np.tanh(2 * (values - centre) / width)) / 2
    if function == "LINEAR_EXACT" or width <= 1:
        return (values - centre) / width + 0.5
    return (values - (centre - 0.5)) / (width - 1) + 0.5


def _padding(stored: np.ndarray, scan: pydicom.Dataset) -> np.ndarray:
    """The pixels that only fill the frame, often with a value far from any tissue's."""
    given = [scan.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # The cast wraps a negative one that was written as unsigned.
    ends = np.array([end for end in given if end is not None], dtype=int).astype(stored.dtype)
    padding = (ends.min() <= stored) & (stored <= ends.max()) if len(ends) else np.zeros(stored.shape, bool)
    return padding & ~padding.all()


def _first(element: Any) -> float | None:
    return None if element in (None, "") else float(np.ravel(element)[0])
