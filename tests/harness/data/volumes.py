"""One scan, as different scanners and converters store it."""

import nibabel
import numpy as np
from nibabel.affines import apply_affine
from nibabel.eulerangles import euler2mat
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform

from tests.harness.data.layouts import write_dicom

SHAPE = (20, 26, 14)
STRAIGHT = nibabel.affines.from_matvec(np.diag([1.0, 0.8, 2.5]), [-31, 12, 40])
OBLIQUE = nibabel.affines.from_matvec(euler2mat(0.3, -0.2, 0.25) @ STRAIGHT[:3, :3], [5, -60, 7])
FINDING = np.s_[4:8, 14:20, 8:12]


def scan(seed=0, shape=SHAPE):
    """In Hounsfield units, with its axes to RAS: noise with a bright finding. And its labels."""
    values = np.random.default_rng(seed).integers(-1000, 200, shape).astype(np.int16)
    labels = np.zeros(shape, np.uint8)
    labels[FINDING] = 1
    labels[6:8] *= 2
    values[FINDING] += 2000
    return values, labels


def write_nifti(file, values, affine=STRAIGHT, axes="RAS"):
    image = nibabel.Nifti1Image(values, affine)
    file.parent.mkdir(parents=True, exist_ok=True)
    image.as_reoriented(ornt_transform(io_orientation(affine), axcodes2ornt(axes))).to_filename(file)
    return file


def write_series(folder, values, affine=STRAIGHT, **tags):
    """Axial slices as the standard has them: rows run to the patient's left, and columns to the back.

    The files' names and numbers are shuffled, and each slice has its own intercept.
    """
    to_lps, (right, front, slices) = np.diag([-1, -1, 1, 1]) @ affine, values.shape
    along_row, down_column = -to_lps[:3, 0], -to_lps[:3, 1]
    lengths, files = np.linalg.norm([along_row, down_column], axis=1), []
    for index, number in enumerate(np.random.default_rng(0).permutation(slices).tolist()):
        header = {
            "SeriesInstanceUID": "1.2.3",
            "InstanceNumber": number,
            "ImagePositionPatient": apply_affine(to_lps, [right - 1, front - 1, index]).round(4).tolist(),
            "ImageOrientationPatient": np.r_[along_row / lengths[0], down_column / lengths[1]]
            .round(6)
            .tolist(),
            "PixelSpacing": lengths[::-1].round(6).tolist(),
            "RescaleSlope": 1,
            "RescaleIntercept": -1024 - index,
        }
        stored = (values[::-1, ::-1, index].T + 1024 + index).astype(np.uint16)
        files.append(write_dicom(folder / f"IM{number:03}", stored, **header | tags))
    return files
