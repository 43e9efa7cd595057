"""Maps that were made elsewhere."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pydantic import DirectoryPath
from torch import Tensor
from torch.nn import functional

from adapters.cost import FREE
from adapters.explainer import register
from adapters.maps import Undefined
from adapters.probe import Probe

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
    """Square maps of the resized image, as .npy or grey image files named by image id."""
    if probe.ids is None:
        raise Undefined("needs_new_map")
    if (file := _file(probe.ids[0], folder)) is None:
        raise Undefined("no_map")
    values = _array(file) if file.suffix.lower() == ".npy" else _picture(file)
    if values.ndim != 2 or len(values) != values.shape[1]:
        raise ValueError(f"{file.name} has the shape {values.shape}; a map is square, like the resized image")
    map_, side = torch.tensor(values)[None], probe.images.shape[-1]
    return functional.adaptive_avg_pool2d(map_, side) if len(values) > side else map_


def _array(file: Path) -> np.ndarray:
    values = np.load(file, allow_pickle=False).astype(np.float32).squeeze()
    has_channels = values.ndim == 3 and min(values.shape) <= MOST_CHANNELS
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
