"""Random affine augmentation, a batch at a time on the batch's device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

# The largest rotation and shear in radians, change of scale, and shift as a share of the side.
ROTATION, SHEAR, SCALE, SHIFT = math.radians(15), math.radians(5), 0.1, 0.05


def random_affine(images: Tensor) -> Tensor:
    limits = torch.tensor([ROTATION, SHEAR, SCALE, 2 * SHIFT, 2 * SHIFT])
    angle, shear, scale, dx, dy = ((2 * torch.rand(len(images), 5) - 1) * limits).unbind(1)
    cos, sin = (1 + scale) * angle.cos(), (1 + scale) * angle.sin()
    rows = [cos, cos * shear.tan() - sin, dx, sin, sin * shear.tan() + cos, dy]
    matrices = torch.stack(rows, dim=1).view(-1, 2, 3).to(images.device)
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    # Bilinear sampling would blur every training image, and no test image.
    moved = functional.grid_sample(images, grid, "bicubic", padding_mode="reflection", align_corners=False)
    return moved.clamp_(0, 1)
