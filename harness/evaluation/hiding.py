"""Hide a region of an image as if nothing had been there, and find an equal area to hide in its place."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from model_zoo.shapes import averaged_down, resized

PLACES_TRIED = 16


def filled_from_around(images: Tensor, hidden: Tensor) -> Tensor:
    """The images, with a smooth continuation of the rest where `hidden`, shaped (N, 1, *size), is 1.

    A blur would leave the colour of ink behind, and a flat fill would draw an edge of its own.
    """
    known, size = 1 - hidden, images.shape[2:]
    if max(size) == 1:
        return images
    halved = [math.ceil(side / 2) for side in size]
    share = averaged_down(known, halved)
    coarse = averaged_down(images * known, halved) / share.clamp(min=torch.finfo(share.dtype).tiny)
    around = filled_from_around(coarse, 1 - (share * 2 ** len(size)).clamp(max=1))
    return torch.lerp(images, resized(around, size), hidden)


def elsewhere(region: NDArray[np.bool_], seed: int) -> NDArray[np.bool_] | None:
    """As many pixels outside the region, in its shape where there is room. None if it covers over half."""
    from scipy.ndimage import distance_transform_edt

    if 2 * (area := int(region.sum())) > region.size:
        return None
    shifts = np.random.default_rng(seed).integers(region.shape, size=(PLACES_TRIED, region.ndim))
    copies = (np.roll(region, tuple(shift), tuple(range(region.ndim))) for shift in shifts)
    moved = min(copies, key=lambda copy: np.count_nonzero(copy & region))
    # What still falls on the region is made up for by the pixels nearest to the copy.
    distances = np.where(region, np.inf, distance_transform_edt(~moved))
    chosen = np.zeros(region.size, bool)
    chosen[np.argsort(distances, axis=None, kind="stable")[:area]] = True
    return chosen.reshape(region.shape)
