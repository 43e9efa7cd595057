"""DICOM pixels as a viewer shows them. Nothing else leaves the file."""

from typing import Any

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi

from harness.data.intensity import eight_bit, stretched


def shape(file: str) -> tuple[int, int, int]:
    """Width, height and number of frames, from the header."""
    header = pydicom.dcmread(file, stop_before_pixels=True)
    if "Rows" not in header:
        raise ValueError("a DICOM file without an image")
    return header.Columns, header.Rows, int(header.get("NumberOfFrames") or 1)


def stored_values(file: str) -> np.ndarray:
    return pydicom.dcmread(file).pixel_array


def displayed(file: str) -> np.ndarray:
    """Eight-bit grey or RGB, after rescale, window and inversion."""
    scan = pydicom.dcmread(file)
    values = scan.pixel_array
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(values, scan)[..., :3]
        return eight_bit(colours / np.iinfo(colours.dtype).max)
    if values.ndim == 3:
        return eight_bit(values / (2**scan.BitsStored - 1))
    grey = _grey(values, scan)
    return eight_bit(1 - grey if scan.PhotometricInterpretation == "MONOCHROME1" else grey)


def _grey(stored: np.ndarray, scan: pydicom.Dataset) -> np.ndarray:
    values = apply_modality_lut(stored, scan)
    centre, width = _first(scan.get("WindowCenter")), _first(scan.get("WindowWidth"))
    if centre is not None and width is not None and width > 0:
        return _windowed(values.astype(np.float32), centre, width, scan.get("VOILUTFunction"))
    if scan.get("VOILUTSequence"):
        bits = scan.VOILUTSequence[0].LUTDescriptor[2]
        return apply_voi(np.rint(values).astype(np.int32), scan) / (2**bits - 1)
    return stored / 255 if stored.dtype == np.uint8 and scan.BitsStored == 8 else stretched(values)


def _windowed(values: np.ndarray, centre: float, width: float, function: str | None) -> np.ndarray:
    """The standard's three window functions (PS3.3 C.11.2), with black at 0 and white at 1."""
    if function == "SIGMOID":
        return (1 + np.tanh(2 * (values - centre) / width)) / 2
    if function == "LINEAR_EXACT" or width <= 1:
        return (values - centre) / width + 0.5
    return (values - (centre - 0.5)) / (width - 1) + 0.5


def _first(element: Any) -> float | None:
    return None if element in (None, "") else float(np.ravel(element)[0])
