"""Frozen layers joined into steps, whose backward pass is for the input alone and written out."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.autograd.function import once_differentiable
from torch.nn import functional

from model_zoo.architectures.bcos import BcosConv, inverse_norm
from model_zoo.architectures.bcos_kernels import per_channel

aten = torch.ops.aten


class Affine(nn.Module):
    """A batch norm with fixed statistics."""

    def __init__(self, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        assert norm.running_var is not None and norm.running_mean is not None
        scale = (norm.running_var + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
        self.scale = per_channel(scale)
        self.shift = per_channel((norm.bias if norm.affine else 0) - norm.running_mean * scale)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift, x, self.scale)


class Step(nn.Module):
    """A convolution with the element-wise layers around it, and a ReLU last if it `rectifies`."""

    def __init__(self, weight: Tensor, stride: int, padding: int) -> None:
        super().__init__()
        # On a GPU the network's own format has been measured.
        is_last = weight.is_cpu or not weight.is_contiguous()
        self.memory_format = torch.channels_last if is_last else torch.contiguous_format
        self.weight = weight.detach().contiguous(memory_format=self.memory_format)
        self.stride, self.padding, self.rectifies = stride, padding, False
        self._back: Tensor | None = None

    @property
    def reach(self) -> tuple[int, int, int]:
        """Its window, stride and padding."""
        return self.weight.shape[-1], self.stride, self.padding

    def forward(self, x: Tensor) -> Tensor:
        return _Written.apply(x, self) if x.requires_grad else self.ahead(x)[0]

    def ahead(self, x: Tensor) -> tuple[Any, ...]:
        """The output, and what `back` takes beside that and its gradient."""
        raise NotImplementedError

    def back(self, gradient: Tensor, shape: torch.Size, y: Tensor, *kept: Any) -> Tensor:
        raise NotImplementedError

    def _transposed(self, gradient: Tensor, shape: torch.Size, scale: Tensor | float) -> Tensor:
        """A constant factor of the gradient costs nothing inside the weights."""
        window = self.weight.shape[-1]
        if self._back is None:
            weight = (
                (self.weight * scale).flip(2, 3).transpose(0, 1) if self.stride == 1 else self.weight * scale
            )
            self._back = weight.contiguous(memory_format=self.memory_format)
        if self.stride == 1:
            return convolve(gradient, self._back, None, 1, window - 1 - self.padding)
        unread = [(side + 2 * self.padding - window) % self.stride for side in shape[2:]]
        return functional.conv_transpose2d(gradient, self._back, None, self.stride, self.padding, unread)


class Convolution(Step):
    """A pointwise one may begin with a rectified norm, and the mean over tiles after that."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__(layer.weight, layer.stride[0], int(layer.padding[0]))
        self.bias, self.tile = None if layer.bias is None else layer.bias.detach(), 1
        self.norm: Affine | None = None

    @staticmethod
    def suits(layer: Any) -> bool:
        if type(layer) is not nn.Conv2d or isinstance(layer.padding, str):
            return False
        is_square = all(len(set(pair)) == 1 for pair in (layer.kernel_size, layer.stride, layer.padding))
        is_usual = (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
        return is_square and is_usual and layer.padding[0] < layer.kernel_size[0]

    @property
    def reach(self) -> tuple[int, int, int]:
        return (self.tile, self.tile, 0) if self.tile > 1 else super().reach

    def ahead(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        x = self.norm.forward(x).relu_() if self.norm else x
        pooled = functional.avg_pool2d(x, self.tile) if self.tile > 1 else x
        y = convolve(pooled, self.weight, self.bias, self.stride, self.padding)
        return y.relu_() if self.rectifies else y, x if self.norm else None

    def back(self, gradient: Tensor, shape: torch.Size, y: Tensor, *kept: Any) -> Tensor:
        gradient, (normed,) = self._transposed(gradient, shape, self.norm.scale if self.norm else 1), kept
        if (tile := [self.tile] * 2) != [1, 1]:
            gradient = aten.avg_pool2d_backward(gradient, normed, tile, tile, [0, 0], False, True, None)
        return _through_relu_(gradient, normed) if self.norm else gradient


class BcosConvolution(Step):
    """It may begin with a scale, rectified or not."""

    def __init__(self, layer: BcosConv) -> None:
        super().__init__(layer.filters(), layer.stride, layer.padding)
        self.scale: Tensor | None = None
        self.rectifies_first = False

    def ahead(self, x: Tensor) -> tuple[Tensor, ...]:
        if self.scale is not None:
            x = (x * self.scale).relu_() if self.rectifies_first else x * self.scale
        s, inverse = convolve(x, self.weight, None, self.stride, self.padding), inverse_norm(x, *self.reach)
        cosine = s.abs().mul_(inverse)
        y = s.mul_(cosine)
        return y.relu_() if self.rectifies else y, x, cosine, inverse

    def back(self, gradient: Tensor, shape: torch.Size, y: Tensor, *kept: Any) -> Tensor:
        x, cosine, inverse = kept
        by_norm = -(gradient * y).sum(1, keepdim=True) * inverse.square()
        (window, stride, padding), (height, width) = self.reach, shape[2:]
        padded = x.new_empty(len(x), 1, height + 2 * padding, width + 2 * padding)
        by_square = aten.avg_pool2d_backward(
            by_norm, padded, [window] * 2, [stride] * 2, [0, 0], False, True, 1
        )
        by_square = by_square[..., padding : padding + height, padding : padding + width]
        gradient = self._transposed(gradient * cosine, shape, 2).addcmul_(x, by_square)
        gradient = _through_relu_(gradient, x) if self.rectifies_first else gradient
        return gradient if self.scale is None else gradient.mul_(self.scale)


class _Written(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, step: Step) -> Tensor:
        y, *kept = step.ahead(x)
        ctx.step, ctx.shape = step, x.shape
        ctx.save_for_backward(y if step.rectifies or isinstance(step, BcosConvolution) else None, *kept)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        y, *kept = ctx.saved_tensors
        gradient = aten.threshold_backward(gradient, y, 0) if ctx.step.rectifies else gradient
        return ctx.step.back(gradient, ctx.shape, y, *kept), None


def _through_relu_(gradient: Tensor, rectified: Tensor) -> Tensor:
    return aten.threshold_backward.grad_input(gradient, rectified, 0, grad_input=gradient)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> Tensor:
    # With one thread, as in a worker, torch sends small batches of 1×1 windows to a far slower kernel.
    if x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        return torch.mkldnn_convolution(x, weight, bias, [padding] * 2, [stride] * 2, [1, 1], 1)
    return functional.conv2d(x, weight, bias, stride, padding)
