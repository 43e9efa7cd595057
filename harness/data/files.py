"""Finding and naming image files among whatever else a folder holds."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from harness.data.listing import refuse_too_many

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".jp2", ".j2k", ".pbm", ".pgm", ".ppm", *DICOM_SUFFIXES),
)
NIBABEL_SUFFIXES = (".nii", ".nii.gz", ".mgz")
ARRAY_SUFFIXES = (".npy", ".npz")
READ_SUFFIXES = (*IMAGE_SUFFIXES, *NIBABEL_SUFFIXES, *ARRAY_SUFFIXES)
VOLUME_SUFFIXES = (*NIBABEL_SUFFIXES, ".mha", ".mhd", ".nrrd")
VIDEO_SUFFIXES = (".mp4", ".m4v", ".avi", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")
# Listed although they cannot be read, so that they are refused and not silently left out.
OTHER_SUFFIXES = (".heic", ".heif", ".jxl", ".svs", ".ndpi", *VOLUME_SUFFIXES, *VIDEO_SUFFIXES)
# The first element: a tag of group 2 or 8, in either byte order, then its type or a short length.
DICOM_WITHOUT_PREAMBLE = re.compile(rb"(DICM)?([\x02\x08]\0.\0|\0\x08\0.)([A-Z]{2}|.\0\0\0)", re.DOTALL)


def is_stray(name: str) -> bool:
    return name.startswith(".") or name in {"__MACOSX", "@eaDir", "DICOMDIR"}


def is_dicom(file: str | Path) -> bool:
    with open(file, "rb", buffering=0) as stream:  # noqa: PTH123 (a Path costs more than the read)
        start = stream.read(132)
    return start[128:] == b"DICM" or bool(DICOM_WITHOUT_PREAMBLE.match(start))


def is_array(file: str) -> bool:
    return file.lower().endswith(ARRAY_SUFFIXES)


def parts_of(file: str) -> list[Path]:
    """The file itself, or the files of the folder that holds a DICOM series."""
    if not (path := Path(file)).is_dir():
        return [path]
    return sorted(part for part in path.iterdir() if not is_stray(part.name) and part.is_file())


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_stray(path.name) and path.is_dir())


def image_files(folder: Path) -> list[Path]:
    """The images in a folder and below it; none if there is no such folder."""
    found = []
    for file in all_files(folder):
        if file.name.lower().endswith(READ_SUFFIXES + OTHER_SUFFIXES) or (file.is_file() and is_dicom(file)):
            found.append(file)
            refuse_too_many(len(found), folder)
    # Beside images, an archive of arrays is more likely features or results than one more image.
    return sorted([file for file in found if file.suffix.lower() != ".npz"] or found, key=Path.as_posix)


def all_files(folder: Path) -> Iterator[Path]:
    """The files in a folder and below it, but for hidden ones."""
    visited = set()  # A link may lead back to a folder above it.
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        visited.add(here.resolve())
        folders[:] = sorted(f for f in folders if not is_stray(f) and (here / f).resolve() not in visited)
        yield from (here / name for name in names if not is_stray(name))


def stem(file: str) -> str:
    """The file's name without an image's extension. DICOM files are often named by a dotted number alone."""
    name = file.rpartition(os.sep)[2]
    if name.lower().endswith(".nii.gz"):
        return name[: -len(".nii.gz")]
    return name.rpartition(".")[0] if name.lower().endswith(READ_SUFFIXES) else name


def below(root: Path, file: str) -> str:
    """The path below the root, or all of it for a file that lies elsewhere."""
    return file.removeprefix(f"{root}{os.sep}").replace(os.sep, "/")
