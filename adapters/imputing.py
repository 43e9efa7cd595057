"""Fill hidden pixels from the visible ones."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

TOLERANCE = 1e-4
MOST_ITERATIONS = 200
DAMPING = 1.1
TELEA_RADIUS = 3


def linear_fill(images: Tensor, hidden: Tensor) -> Tensor:
    """Make each hidden pixel 1/6 of each side neighbour plus 1/12 of each corner one, all at once.

    `hidden` is (N, 1, H, W). At the image's edge the neighbours that exist share the weight. The system is
    solved by conjugate gradients with a multigrid preconditioner; each image and channel stops by itself.
    """
    unknown, centre = hidden.to(images.dtype), images.mean((2, 3), keepdim=True)
    level = _Level(unknown, unknown * _spread(1 - unknown))
    residual = unknown * _spread((images - centre) * (1 - unknown))
    solution, direction = torch.zeros_like(residual), torch.zeros_like(residual)
    before = torch.ones_like(centre)
    for _ in range(MOST_ITERATIONS):
        error = level.approximate_inverse(residual)
        going = error.abs().amax((2, 3), keepdim=True) > TOLERANCE
        if not going.any():
            return torch.where(hidden, solution + centre, images)
        now = torch.where(going, _dot(residual, error), 1)
        direction = error.addcmul_(direction, now / before).mul_(going)
        change = level.apply(direction)
        step, before = torch.where(going, now / _dot(direction, change), 0), now
        solution.addcmul_(direction, step)
        residual.addcmul_(change, -step)
    raise ArithmeticError("the linear imputation did not converge")


class _Level:
    """The system on one grid: cells are coupled by how hidden both are, and `leak` to visible pixels."""

    def __init__(self, share: Tensor, leak: Tensor) -> None:
        self.share, self.own = share, leak + share * _spread(share)
        self.relaxation = torch.where(share > 0, DAMPING / self.own, 0)
        self.coarser = _Level(_gather(share) / 4, _gather(leak)) if max(share.shape[2:]) > 2 else None

    def apply(self, x: Tensor) -> Tensor:
        return (self.own * x).addcmul_(self.share, _spread(self.share * x), value=-1)

    def approximate_inverse(self, residual: Tensor) -> Tensor:
        """One V-cycle: smooth, correct on the coarser grid, smooth."""
        x = self.relaxation * residual
        if self.coarser:
            coarse = self.coarser.approximate_inverse(_gather(residual - self.apply(x)))
            x.addcmul_(_scatter(coarse, x), self.share.sign())
        return x.addcmul_(self.relaxation, residual - self.apply(x))


def _spread(x: Tensor) -> Tensor:
    """The sum over each 3×3 neighbourhood with the weights (1, 2, 1) by (1, 2, 1)."""
    x = functional.pad(x, (1, 1, 1, 1))
    x = (x[..., :-2, :] + x[..., 2:, :]).add_(x[..., 1:-1, :], alpha=2)
    return (x[..., :-2] + x[..., 2:]).add_(x[..., 1:-1], alpha=2)


def _gather(x: Tensor) -> Tensor:
    """The sums of 2×2 cells."""
    height, width = x.shape[2:]
    x = functional.pad(x, (0, width % 2, 0, height % 2)) if height % 2 or width % 2 else x
    x = x[..., ::2, :] + x[..., 1::2, :]
    return x[..., ::2] + x[..., 1::2]


def _scatter(coarse: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(coarse, scale_factor=2)[..., : like.shape[2], : like.shape[3]]


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((2, 3), keepdim=True)


def telea_fill(images: Tensor, hidden: Tensor) -> Tensor:
    """OpenCV's fast-marching inpainting, which works on eight-bit pixels."""
    import cv2

    def inpaint(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return cv2.inpaint(image, mask, TELEA_RADIUS, cv2.INPAINT_TELEA)

    # With nothing visible OpenCV hands back its input, so that holds the mean colour.
    blanked = torch.where(hidden, images.mean((2, 3), keepdim=True), images)
    pixels = (blanked.clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        filled = np.stack(list(pool.map(inpaint, pixels, hidden[:, 0].byte().cpu().numpy())))
    return torch.where(hidden, torch.from_numpy(filled).permute(0, 3, 1, 2).to(images) / 255, images)
