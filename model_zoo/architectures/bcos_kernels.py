"""The B-cos layers' element-wise steps with their derivatives written out.

Autograd would keep and revisit several copies of every activation; these keep one.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

ACROSS_BATCH = (0, 2, 3)


class SumOfSquares(Function):
    """Σx² over the channels."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return torch.linalg.vector_norm(x, dim=1, keepdim=True).square_()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * (2 * gradient)


class SignedSquare(Function):
    """s·|s|·r, where r has one value for all channels."""

    @staticmethod
    def forward(ctx: Any, s: Tensor, r: Tensor) -> Tensor:
        ctx.save_for_backward(s, r)
        return s.abs().mul_(r).mul_(s)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        s, r = ctx.saved_tensors
        scaled = s.abs() * gradient
        return scaled * (2 * r), (scaled * s).sum(1, keepdim=True)


class ScaleByBatch(Function):
    """x·w/σ, where σ is the deviation of x over the batch; `mean` and `inverse` (1/σ) are x's own."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, mean: Tensor, inverse: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, mean, inverse)
        return x * per_channel(weight * inverse)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        x, weight, mean, inverse = ctx.saved_tensors
        by_weight = (gradient * x).sum(ACROSS_BATCH) * inverse
        slope = -weight * by_weight * inverse.square() * (x.shape[1] / x.numel())
        by_x = (
            (x - per_channel(mean)).mul_(per_channel(slope)).addcmul_(gradient, per_channel(weight * inverse))
        )
        return by_x, by_weight, None, None


def per_channel(values: Tensor) -> Tensor:
    return values.view(1, -1, 1, 1)
