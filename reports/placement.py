"""Where a volume's voxels lie in the patient, so that its maps can be shown upright and laid on its scan."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import nibabel
import numpy as np
from nibabel import affines, orientations
from numpy.typing import NDArray
from scipy import ndimage

MOST_SAVED_VOXELS = 256**3
"""A larger scan's maps keep their own grid: on the scan's, each would take hundreds of megabytes."""


class Placement(NamedTuple):
    """Affines lead from a voxel's indices to millimetres towards the patient's right, front and top."""

    affine: list[list[float]]
    """Of the volume as the model saw it, and so of its maps."""
    scan_affine: list[list[float]]
    scan_shape: list[int]

    @classmethod
    def of(cls, affine: Any, scan_affine: Any, scan_shape: Iterable[int]) -> "Placement":
        return cls(affine.tolist(), scan_affine.tolist(), list(map(int, scan_shape)))

    @property
    def axes(self) -> str:
        """Where each axis of a map points, such as RAS."""
        return "".join(orientations.aff2axcodes(np.array(self.affine)))

    @property
    def spacing(self) -> tuple[float, ...]:
        """Millimetres a voxel along each axis of a map."""
        return tuple(affines.voxel_sizes(np.array(self.affine)).tolist())

    def upright(self, values: NDArray) -> tuple[NDArray, tuple[float, ...]]:
        """A map or volume with its axes towards the right, the front and the top; and their spacing."""
        axes = orientations.io_orientation(np.array(self.affine))
        spacing = tuple(self.spacing[axis] for axis in np.argsort(axes[:, 0]))
        return orientations.apply_orientation(values, axes), spacing

    def on_scan(self, map_: NDArray) -> nibabel.Nifti1Image:
        """Each voxel of the scan gets the value of the map's voxel that it lies in; 0 if cropped away."""
        values, affine = map_.astype(np.float32), np.array(self.affine)
        if math.prod(self.scan_shape) <= MOST_SAVED_VOXELS:
            to_map, affine = np.linalg.solve(affine, self.scan_affine), np.array(self.scan_affine)
            values = ndimage.affine_transform(
                values, to_map, output_shape=self.scan_shape, order=0, mode="grid-constant"
            )
        image = nibabel.Nifti1Image(values, affine)
        image.set_qform(affine, "scanner")  # Some viewers read only this, and others only the sform.
        image.set_sform(affine, "scanner")
        image.header.set_xyzt_units("mm")
        return image
