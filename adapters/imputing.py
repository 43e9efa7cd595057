"""Fill hidden pixels from the visible ones."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from model_zoo.shapes import places

TOLERANCE = 1e-4
MOST_ITERATIONS = 200
DAMPING = 1.1
TELEA_RADIUS = 3


def linear_fill(images: Tensor, hidden: Tensor) -> Tensor:
    """Make each hidden pixel 1/6 of each side neighbour plus 1/12 of each corner one, all at once.

    `hidden` is (N, 1, *size). At the image's edge the neighbours that exist share the weight. In a volume,
    those across a face, an edge and a corner weigh 4, 2 and 1. The system is solved by conjugate gradients
    with a multigrid preconditioner; each image and channel stops by itself.
    """
    unknown, centre = hidden.to(images.dtype), images.mean(places(images), keepdim=True)
    level = _Level(unknown, unknown * _spread(1 - unknown))
    residual = unknown * _spread((images - centre) * (1 - unknown))
    solution, direction = torch.zeros_like(residual), torch.zeros_like(residual)
    before = torch.ones_like(centre)
    for _ in range(MOST_ITERATIONS):
        error = level.approximate_inverse(residual)
        going = error.abs().amax(places(error), keepdim=True) > TOLERANCE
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
        # Two coarse cells touch along 2ᵈ⁻¹ pairs of fine ones, at twice the distance.
        axes = share.ndim - 2
        coarse_share = _gather(share) * 2 ** ((axes - 2) / 2 - axes)
        self.coarser = _Level(coarse_share, _gather(leak)) if max(share.shape[2:]) > 2 else None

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
    """The sum over each pixel's neighbourhood, with the weights (1, 2, 1) along every side."""
    x = functional.pad(x, (1, 1) * (x.ndim - 2))
    for axis in places(x):
        before, own, after = (x.narrow(axis, start, x.shape[axis] - 2) for start in range(3))
        x = (before + after).add_(own, alpha=2)
    return x


def _gather(x: Tensor) -> Tensor:
    """The sums of cells that are two pixels long along every side."""
    margins = [margin for side in x.shape[:1:-1] for margin in (0, side % 2)]
    x = functional.pad(x, margins) if any(margins) else x
    for axis in places(x):
        x = torch.add(*x.unflatten(axis, (-1, 2)).unbind(axis + 1))
    return x


def _scatter(coarse: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(coarse, scale_factor=2)[tuple(map(slice, like.shape))]


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(places(a), keepdim=True)


def telea_fill(images: Tensor, hidden: Tensor) -> Tensor:
    """OpenCV's fast-marching inpainting, which works on planes of eight-bit pixels, in grey or RGB."""
    import cv2

    def inpaint(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return cv2.inpaint(image, mask, TELEA_RADIUS, cv2.INPAINT_TELEA)

    # With nothing visible OpenCV hands back its input, so that holds the mean colour.
    blanked = torch.where(hidden, images.mean(places(images), keepdim=True), images)
    colours, plane = 3 if images.shape[1] == 3 and images.ndim == 4 else 1, images.shape[-2:]
    planes = (blanked.clamp(0, 1) * 255).round().byte().reshape(-1, colours, *plane)
    pixels = planes.permute(0, 2, 3, 1).contiguous().cpu().numpy()
    masks = hidden.expand_as(images[:, ::colours]).reshape(-1, *plane).byte().cpu().numpy()
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        filled = np.stack(list(pool.map(inpaint, pixels, masks))).reshape(pixels.shape)
    filling = torch.from_numpy(filled).permute(0, 3, 1, 2).reshape(images.shape)
    return torch.where(hidden, filling.to(images) / 255, images)
