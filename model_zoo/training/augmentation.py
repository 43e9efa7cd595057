"""Random affine augmentation, a batch at a time on the batch's device."""

import math
from functools import reduce
from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional

from model_zoo.devices import sent
from model_zoo.shapes import Size, is_volume

# The largest rotation and shear in radians, change of scale, and shift as a share of the side.
ROTATION, SHEAR, SCALE, SHIFT = math.radians(15), math.radians(5), 0.1, 0.05


def random_affine(images: Tensor) -> Tensor:
    size = tuple(images.shape[2:])
    planes = (_in_plane(len(images), size, plane) for plane in combinations(range(len(size)), 2))
    matrices = sent(reduce(torch.matmul, planes)[:, :-1], images.device)
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    # Linear sampling would blur every training image, and no test image. Volumes have no cubic one.
    mode = "nearest" if is_volume(size) else "bicubic"
    moved = functional.grid_sample(images, grid, mode, padding_mode="reflection", align_corners=False)
    return moved.clamp_(images.amin().clamp(max=0), images.amax().clamp(min=1))


def _in_plane(count: int, size: Size, plane: tuple[int, int]) -> Tensor:
    """Random matrices that move two axes, counted from the last. A volume's axes each move twice, by half."""
    limits = torch.tensor([ROTATION, SHEAR, SCALE, 2 * SHIFT, 2 * SHIFT]) / (len(size) - 1)
    angle, shear, scale, dx, dy = ((2 * torch.rand(count, 5) - 1) * limits).unbind(1)
    cos, sin = (1 + scale) * angle.cos(), (1 + scale) * angle.sin()
    # The grid spans every side from −1 to 1. A volume is left as that cube, since its slices may be thick.
    aspect = 1 if is_volume(size) else size[0] / size[1]
    rows = [cos, (cos * shear.tan() - sin) * aspect, dx, sin / aspect, sin * shear.tan() + cos, dy]
    matrices = torch.eye(len(size) + 1).repeat(count, 1, 1)
    matrices[:, torch.tensor(plane)[:, None], [*plane, -1]] = torch.stack(rows, dim=1).view(-1, 2, 3)
    return matrices
