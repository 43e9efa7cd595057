"""Where a volume's voxels lie in the patient, so that its maps can be shown upright and laid on its scan.

nibabel is slow to import, and a run of 2D images does not need it.
"""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from nibabel import Nifti1Image

MOST_SAVED_VOXELS = 256**3
"""A larger scan's maps keep their own grid: on the scan's, each would take hundreds of megabytes."""


def spacing_of(affine: Any) -> tuple[float, ...]:
    """Millimetres a voxel along each axis."""
    return tuple(np.linalg.norm(np.array(affine)[:3, :3], axis=0).tolist())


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
        from nibabel import aff2axcodes

        return "".join(aff2axcodes(np.array(self.affine)))

    @property
    def spacing(self) -> tuple[float, ...]:
        """Millimetres a voxel along each axis of a map."""
        return spacing_of(self.affine)

    def upright(self, values: NDArray) -> tuple[NDArray, tuple[float, ...]]:
        """A map or volume with its axes towards the right, the front and the top; and their spacing."""
        from nibabel import orientations

        axes = orientations.io_orientation(np.array(self.affine))
        spacing = tuple(self.spacing[axis] for axis in np.argsort(axes[:, 0]))
        return orientations.apply_orientation(values, axes), spacing

    def on_scan(self, map_: NDArray) -> "Nifti1Image":
        """Each voxel of the scan gets the value of the map's voxel that it lies in; 0 if cropped away."""
        from nibabel import Nifti1Image
        from scipy import ndimage

        values, affine = map_.astype(np.float32), np.array(self.affine)
        if math.prod(self.scan_shape) <= MOST_SAVED_VOXELS:
            to_map, affine = np.linalg.solve(affine, self.scan_affine), np.array(self.scan_affine)
            values = ndimage.affine_transform(
                values, to_map, output_shape=self.scan_shape, order=0, mode="grid-constant"
            )
        image = Nifti1Image(values, affine)
        image.set_qform(affine, "scanner")  # Some viewers read only this, and others only the sform.
        image.set_sform(affine, "scanner")
        image.header.set_xyzt_units("mm")
        return image
