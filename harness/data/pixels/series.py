"""A DICOM series as a volume: a folder with a file a slice, or one enhanced file with a frame a slice."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from harness.data.files import DICOM_SUFFIXES, is_dicom, parts_of
from harness.data.pixels import dicom
from harness.data.pixels.intensity import UnclearPixels

if TYPE_CHECKING:
    import pydicom

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
GAP, JITTER = 1.5, 0.2
"""In steps between slices: what shows one to be missing, and how far rounding may move one."""
ONE_SERIES = "Keep one series in each folder, without its localiser."


class Slice(NamedTuple):
    file: Path
    frame: int
    name: str
    series: str
    sides: tuple[int, int]
    """Columns and rows."""
    position: np.ndarray
    steps: np.ndarray
    """From one column to the next, and from one row to the next, in millimetres: (2, 3)."""


@dataclass(frozen=True)
class Series:
    """Its axes are columns, rows and slices, as ITK and MONAI read them."""

    slices: list[Slice]
    """By position, whatever their names and numbers."""

    @classmethod
    def of(cls, source: str) -> Series:
        """From the headers. Slices that are not those of one regular grid are refused."""
        slices = [one for file in parts_of(source) for one in _slices_in(file)]
        if len(slices) < 2:
            raise UnclearPixels(
                "holds one slice" if slices else "holds no DICOM images",
                "Name the folder of a series' files. For 2D images, give `dataset.size` one side or two.",
            )
        first = slices[0]
        for one in slices:
            if one.series != first.series:
                raise UnclearPixels(f"holds several series, as in {first.name} and {one.name}", ONE_SERIES)
            if one.sides != first.sides or not np.allclose(one.steps, first.steps, atol=1e-3):
                cause = (
                    f"has slices of different sizes, spacings or directions, as {first.name} and {one.name}"
                )
                raise UnclearPixels(cause, ONE_SERIES)
        slices.sort(key=lambda one: one.position @ np.cross(*first.steps))
        _require_even_steps(slices)
        return cls(slices)

    @property
    def shape(self) -> tuple[int, int, int]:
        return *self.slices[0].sides, len(self.slices)

    @property
    def affine(self) -> np.ndarray:
        """A tilted gantry shows as a shear."""
        first, last, affine = self.slices[0], self.slices[-1], np.eye(4)
        across = (last.position - first.position) / (len(self.slices) - 1)
        affine[:3] = np.column_stack([*first.steps, across, first.position])
        return LPS_TO_RAS @ affine

    def read(self) -> np.ndarray:
        """In the modality's units. Each slice has its own rescale, as in PET."""
        values = np.empty(self.shape[::-1], np.float32)
        for file, placed in groupby(enumerate(self.slices), lambda pair: pair[1].file):
            scan = dicom.read(str(file))
            try:
                frames = scan.pixel_array.reshape(-1, *values.shape[1:])
            except Exception as error:  # Decoders answer a damaged file with errors of every kind.
                raise ValueError(f"{file.name} is broken: {error}") from error
            for index, one in placed:
                values[index] = dicom.rescaled(frames[one.frame], scan, one.frame)
        return values.T[..., None]


def _slices_in(file: Path) -> list[Slice]:
    """None for a file without an image, such as a report or a note."""
    if not (is_dicom(file) or file.suffix.lower() in DICOM_SUFFIXES):
        return []
    header = dicom.read(str(file), header_only=True)
    if "Rows" not in header:
        if "Image Storage" in getattr(
            header.file_meta.get("MediaStorageSOPClassUID"), "name", "Image Storage"
        ):
            raise ValueError(f"{file.name} is broken")
        return []
    if not header.PhotometricInterpretation.startswith("MONOCHROME"):
        raise UnclearPixels(f"has a slice in colour, {file.name}", ONE_SERIES)
    frames = int(header.get("NumberOfFrames") or 1)
    return [
        _slice(file, header, frame, f"frame {frame + 1}" if frames > 1 else file.name)
        for frame in range(frames)
    ]


def _slice(file: Path, header: pydicom.Dataset, frame: int, name: str) -> Slice:
    position, directions, spacing = (
        dicom.functional_group(header, group, frame).get(tag)
        for group, tag in (
            ("PlanePositionSequence", "ImagePositionPatient"),
            ("PlaneOrientationSequence", "ImageOrientationPatient"),
            ("PixelMeasuresSequence", "PixelSpacing"),
        )
    )
    if not (position and directions and spacing) or (
        frame and "PerFrameFunctionalGroupsSequence" not in header
    ):
        cause = f"does not give the position, direction and spacing of {name}"
        raise UnclearPixels(cause, "Export the series with its geometry, or convert it to NIfTI.")
    # DICOM gives the spacing of the rows first.
    steps = np.array(directions, float).reshape(2, 3) * np.array(spacing, float)[::-1, None]
    series, sides = header.get("SeriesInstanceUID", ""), (header.Columns, header.Rows)
    return Slice(file, frame, name, series, sides, np.array(position, float), steps)


def _require_even_steps(slices: list[Slice]) -> None:
    positions = np.array([one.position for one in slices])
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    usual = np.quantile(gaps, 0.5, method="lower")

    def around(gap: np.intp) -> str:
        return f"{slices[gap].name} and {slices[gap + 1].name}"

    if gaps.min() < 1e-3:
        cause = f"has two slices in one place, {around(gaps.argmin())}"
        raise UnclearPixels(cause, "Keep one phase, echo or copy in each folder.")
    if gaps.max() > GAP * usual:
        cause = f"lacks a slice: {around(gaps.argmax())} are {gaps.max():.3g} mm apart, not {usual:.3g}"
        raise UnclearPixels(cause, "Add it. If the scan was taken so, resample it and save it as NIfTI.")
    off = np.linalg.norm(positions - np.linspace(positions[0], positions[-1], len(slices)), axis=1)
    if off.max() > JITTER * usual:
        cause = f"has unevenly spaced slices: {slices[off.argmax()].name} lies {off.max():.3g} mm off"
        raise UnclearPixels(cause, "Resample it, and save it as NIfTI.")
