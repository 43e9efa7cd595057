"""Batch norm's backward pass when only the input's gradient is wanted."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class _FixedNorm(Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, eps: float
    ) -> Tensor:
        ctx.scale = (weight * (variance + eps).rsqrt()).view(-1, *[1] * (x.ndim - 2))
        return functional.batch_norm(x, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient * ctx.scale, *[None] * 5


def _norm(
    x: Tensor, mean: Any, variance: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Tensor:
    if training or weight is None or weight.requires_grad or not torch.is_grad_enabled():
        return functional.batch_norm(x, mean, variance, weight, bias, training, momentum, eps)
    return _FixedNorm.apply(x, mean, variance, weight, bias, eps)


class LeanNorms(TorchFunctionMode):
    """With fixed statistics the gradient is one multiplication. torch's own kernel keeps the input for
    it, and also sums the gradients of weight and bias."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (_norm if func is functional.batch_norm else func)(*args, **kwargs or {})


def lean(network: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A forward pass whose backward pass is for the input alone."""
    # On a GPU the saving is less than the cost of watching every call.
    with LeanNorms() if x.is_cpu and torch.is_grad_enabled() else nullcontext():
        return network(x.clone())
