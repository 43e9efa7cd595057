"""Scans that hold numbers and not a picture: NIfTI volumes, DICOM series and NumPy arrays.

nibabel is slow to import, and a run of 2D images does not need it.
"""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import IO, Any

import numpy as np

from harness.data.faults import BadFile
from harness.data.files import NIBABEL_SUFFIXES, is_array, is_dicom
from harness.data.listing import PixelOptions
from harness.data.pixels.decoding import as_bad_file
from harness.data.pixels.geometry import times
from harness.data.pixels.intensity import UnclearPixels
from harness.data.pixels.series import Series
from harness.evaluation.arrays import LEAST_SIDE
from reports.placement import spacing_of

MOST_VOXELS = 512 * 512 * 1024
"""Of one scan, over all its channels."""
MOST_DISPLACEMENT = 0.1
"""How far, in voxels, a mask's grid may lie from its scan's. Converters round positions."""
REVERSED = np.array([[2, 1], [1, 1], [0, 1]])
ON_ITS_GRID = "Resample the mask onto its scan, as `nibabel.processing.resample_from_to` does with `order=0`."


@dataclass(frozen=True)
class Scan:
    """What a header says, and a way to read the values."""

    shape: tuple[int, ...]
    channels: int
    read: Callable[[], np.ndarray]
    """(*shape, channels)."""
    affine: np.ndarray | None = None
    """From a voxel's indices to millimetres towards the patient's right, front and top. None for an array."""
    is_oriented: bool = False
    """Whether the file says where its axes point. If not, an affine gives only the spacing."""

    def __post_init__(self) -> None:
        if not 0 < math.prod(self.shape) * self.channels <= MOST_VOXELS:
            sides = times((*self.shape, self.channels)[: len(self.shape) + (self.channels > 1)])
            raise UnclearPixels(
                f"has {sides} voxels, and the limit is {MOST_VOXELS:,}", "Crop or resample it."
            )
        if self.affine is not None and not (np.isfinite(self.affine).all() and np.linalg.det(self.affine)):
            raise UnclearPixels("has an affine that gives its voxels no place", "Correct its header.")

    @property
    def spacing(self) -> tuple[float, ...]:
        return () if self.affine is None else spacing_of(self.affine)

    def oriented(self, orientation: str) -> "Scan":
        """With its axes in the order of `dataset.orientation`. No voxel is resampled."""
        if orientation in ("", "stored"):
            return self
        if orientation == "reversed":
            return self._turned(REVERSED)
        if not self.is_oriented:
            raise UnclearPixels(
                "does not say where its axes point",
                "Set `dataset.orientation: stored` to take them as they are.",
            )
        from nibabel import orientations

        own, wanted = orientations.io_orientation(self.affine), orientations.axcodes2ornt(orientation)
        return self._turned(orientations.ornt_transform(own, wanted))

    def laid_on(self, scan: "Scan") -> "Scan":
        """This mask in the axis order of its scan, as that is stored. Both must have the same voxels."""
        if self.channels > 1:
            raise UnclearPixels(f"has {self.channels} channels", "Save it with one label a voxel.")
        if self.is_oriented != scan.is_oriented:
            cause = "says where its axes point, and its scan does not"
            cause = cause if self.is_oriented else "does not say where its axes point, and its scan does"
            raise UnclearPixels(cause, "Save both as NIfTI, with the same affine.")
        from nibabel import affines, orientations

        mask = self._turned(orientations.io_orientation(self._to(scan))) if self.is_oriented else self
        if mask.shape != scan.shape:
            raise UnclearPixels(
                f"has {times(mask.shape)} voxels, and its scan {times(scan.shape)}", ON_ITS_GRID
            )
        if self.is_oriented:
            corners = np.array(list(product(*((0, side - 1) for side in scan.shape))))
            if (
                off := np.abs(affines.apply_affine(mask._to(scan), corners) - corners).max()
            ) > MOST_DISPLACEMENT:
                cause = (
                    f"lies up to {off:.1f} voxels off its scan: their origins, spacings or directions differ"
                )
                raise UnclearPixels(cause, f"If it lacks only its scan's affine, give it that. {ON_ITS_GRID}")
        return mask

    def _to(self, other: "Scan") -> Any:
        """From its voxels to the other's."""
        return np.linalg.solve(np.asarray(other.affine), np.asarray(self.affine))

    def _turned(self, axes: np.ndarray) -> "Scan":
        from nibabel import orientations

        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in np.argsort(axes[:, 0])),
            read=lambda: orientations.apply_orientation(self.read(), axes),
            affine=None if self.affine is None else self.affine @ orientations.inv_ornt_aff(axes, self.shape),
        )


def open_scan(file: str, dimensions: int, channels: int | None = None) -> Scan:
    """Reads headers only. `channels` are those that the suite states."""
    with as_bad_file(file):
        if is_array(file):
            with _array_stream(file) as stream:
                shape, _, _ = array_header(stream)
            return array_scan(shape, lambda: _array(file), dimensions, channels)
        if file.lower().endswith(NIBABEL_SUFFIXES):
            return _nifti(file)
        if Path(file).is_dir() or is_dicom(file):
            series = Series.of(file)
            return Scan(series.shape, 1, series.read, series.affine, is_oriented=True)
    raise BadFile(
        file,
        "is no NIfTI file, DICOM series or NumPy array",
        "Convert a volume to NIfTI. For 2D images, give `dataset.size` one side or two.",
    )


def stored_channels(image: str, file: str, options: PixelOptions, dimensions: int) -> int:
    """1 for a picture, and for a bad file, which is refused where it is needed."""
    if options.array:
        shape = options.array_shape or options.array(image).shape
        with suppress(UnclearPixels):
            return array_scan(shape, lambda: np.empty(0), dimensions, None).channels
    elif file and (dimensions == 3 or is_array(file)):
        with suppress(BadFile):
            return open_scan(file, dimensions).channels
    return 1


def _nifti(file: str) -> Scan:
    import nibabel

    Path(file).stat()  # nibabel has an error of its own for a missing file.
    image: Any = nibabel.load(file, mmap=False)
    shape, channels = tuple(map(int, image.shape[:3])), math.prod(map(int, image.shape[3:]))
    if len(shape) < 3 or image.get_data_dtype().kind not in "iuf":
        raise ValueError(
            f"it holds {times(image.shape)} of {image.get_data_dtype()}, and no volume of real numbers"
        )
    is_oriented = "sform_code" not in image.header or bool(
        image.header["sform_code"] or image.header["qform_code"]
    )

    def read() -> np.ndarray:
        is_scaled = (image.dataobj.slope, image.dataobj.inter) != (1, 0)
        return np.asarray(image.dataobj, np.float32 if is_scaled else None).reshape(*shape, channels)

    return Scan(shape, channels, read, image.affine, is_oriented)


def array_scan(
    shape: tuple[int, ...], read: Callable[[], np.ndarray], dimensions: int, channels: int | None
) -> Scan:
    """An array of this shape, whose channels come last if it has any."""
    layout = "(D, H, W)" if dimensions == 3 else "(H, W)"
    if len(shape) == dimensions + 1 and shape[0] < min(LEAST_SIDE, shape[-1]) and shape[-1] != channels:
        if shape[0] > 1:
            raise UnclearPixels(
                f"has its channels first, {shape}", f"Save it as {layout} with the channels last."
            )
        return array_scan(shape[1:], read, dimensions, channels)
    is_picture = shape[2:] in ((), (1,), (3,))
    if len(shape) not in (dimensions, dimensions + 1) or (dimensions == 3 and is_picture):
        raise UnclearPixels(
            f"has the shape {shape}, not {layout}", "Give `dataset.size` as many sides as it has."
        )
    found = math.prod(shape[dimensions:])
    if dimensions == 2 and found >= LEAST_SIDE and found != channels:
        raise UnclearPixels(
            f"has the shape {shape}, as a volume has",
            f"Give `dataset.size: [D, H, W]`; or `dataset.channels: {found}`, if those are channels.",
        )
    return Scan(shape[:dimensions], found, lambda: read().reshape(*shape[:dimensions], found))


def array_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether it is in Fortran's order, and the type. The array itself may take gigabytes."""
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    if (header := read(stream))[2].kind not in "biuf":
        raise ValueError(f"it holds {header[2]}, and not plain numbers")
    return header


def _array(file: str) -> np.ndarray:
    with _array_stream(file) as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


@contextmanager
def _array_stream(file: str) -> Iterator[IO[bytes]]:
    if not file.lower().endswith(".npz"):
        with Path(file).open("rb") as stream:
            yield stream
        return
    with zipfile.ZipFile(file) as archive:
        names = ["image.npy"] if "image.npy" in archive.namelist() else archive.namelist()
        if len(names) != 1:
            cause = f"holds the arrays {', '.join(name.removesuffix('.npy') for name in names)[:200]}"
            raise UnclearPixels(cause, "Save one array a file, or name the scan `image`.")
        with archive.open(names[0]) as member:
            yield member
