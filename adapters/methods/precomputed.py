"""Maps that were made elsewhere."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pydantic import DirectoryPath
from torch import Tensor

from adapters.cost import FREE
from adapters.explainer import register
from adapters.maps import Undefined, can_cover
from adapters.probe import Probe
from model_zoo.shapes import averaged_down, size_text

SUFFIXES = (".npy", ".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg")
MOST_CHANNELS = 6


def _file(image: str, folder: Path) -> Path | None:
    names = (image + spelling for suffix in SUFFIXES for spelling in (suffix, suffix.upper()))
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _content(image: str, folder: Path) -> str:
    file = _file(image, folder)
    return hashlib.sha256(file.read_bytes()).hexdigest() if file else ""


@register(
    "precomputed", title="Given maps", tag="File", one_image=True, cost=FREE, from_file=_content,
    meaning="Maps that were made elsewhere, and read from files.",
)  # fmt: skip
def precomputed(probe: Probe, *, folder: DirectoryPath) -> Tensor:
    """Maps of the resized image or volume, as .npy or grey image files named by image id."""
    if probe.ids is None:
        raise Undefined("needs_new_map")
    if (file := _file(probe.ids[0], folder)) is None:
        raise Undefined("no_map")
    values = _array(file, len(probe.size)) if file.suffix.lower() == ".npy" else _picture(file)
    is_finer = values.ndim == len(probe.size) and can_cover(probe.size, values.shape)
    if not (is_finer or (values.ndim == len(probe.size) and can_cover(values.shape, probe.size))):
        shape = (
            "square" if probe.size == probe.size[:1] * 2 else f"in the proportions of {size_text(probe.size)}"
        )
        raise ValueError(
            f"{file.name} has the shape {values.shape}; a map is {shape}, like the resized image"
        )
    map_ = torch.tensor(values)[None, None]
    return averaged_down(map_, probe.size) if is_finer else map_


def _array(file: Path, sides: int) -> np.ndarray:
    values = np.load(file, allow_pickle=False).astype(np.float32).squeeze()
    has_channels = values.ndim == 1 + sides and min(values.shape) <= MOST_CHANNELS
    return values.sum(int(np.argmin(values.shape))) if has_channels else values


def _picture(file: Path) -> np.ndarray:
    with Image.open(file) as picture:
        if picture.mode != "P" and len(picture.getbands()) == 1:
            return np.asarray(picture, dtype=np.float32)
        colours = np.asarray(picture.convert("RGB"), dtype=np.float32)
    if np.ptp(colours, axis=2).any():
        raise ValueError(
            f"{file.name} is in colour, and its colour scale is unknown; save maps in grey or as .npy"
        )
    return colours[..., 0]
