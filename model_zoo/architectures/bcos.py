"""B-cos layers (Böhle et al.) with B = 2, and their explanation mode."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from model_zoo.architectures.bcos_kernels import ScaleByBatch, SignedSquare, SumOfSquares, per_channel

EPSILON = 1e-6


class Dynamic(nn.Module):
    """A layer that multiplies by a factor which depends on its input."""

    def __init__(self) -> None:
        super().__init__()
        self.explaining = False


@contextmanager
def explanation_mode(network: nn.Module) -> Iterator[None]:
    """Hold every input-dependent factor constant, so that the network is one linear map W(x)."""
    layers = [layer for layer in network.modules() if isinstance(layer, Dynamic) and not layer.explaining]
    for layer in layers:
        layer.explaining = True
    try:
        yield
    finally:
        for layer in layers:
            layer.explaining = False


class BcosConv(Dynamic):
    """y = s·|s|/n, where s is the convolution and n the norm of the input under the same window."""

    def __init__(self, weight: Tensor, *, stride: int = 1, padding: int = 0, unit_norm: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.detach().clone())
        self.stride, self.padding, self.unit_norm = stride, padding, unit_norm

    def filters(self) -> Tensor:
        weight = self.weight
        return (
            weight / torch.linalg.vector_norm(weight, dim=(1, 2, 3), keepdim=True)
            if self.unit_norm
            else weight
        )

    def forward(self, x: Tensor) -> Tensor:
        s = functional.conv2d(x, self.filters(), None, self.stride, self.padding)
        if self.explaining:
            return s * (s.detach().abs() * self._inverse_norm(x.detach()))
        return SignedSquare.apply(s, self._inverse_norm(x))

    def _inverse_norm(self, x: Tensor) -> Tensor:
        return inverse_norm(x, self.weight.shape[-1], self.stride, self.padding)


def inverse_norm(x: Tensor, window: int, stride: int, padding: int) -> Tensor:
    sums = functional.avg_pool2d(_padded(SumOfSquares.apply(x), padding), window, stride, divisor_override=1)
    return (sums + EPSILON).rsqrt()


def _padded(x: Tensor, padding: int) -> Tensor:
    """Before torch 2.14, CUDA's backward pass of an average pool that pads by itself is shifted by a cell."""
    return functional.pad(x, (padding,) * 4) if padding else x


class PaddedAverage(nn.AvgPool2d):
    """An average pool whose input is padded first, so that its gradient is right on every device."""

    padding: int

    def forward(self, x: Tensor) -> Tensor:
        return functional.avg_pool2d(_padded(x, self.padding), self.kernel_size, self.stride)


class BcosHead(BcosConv):
    """Class evidence at every place, then the global pool."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).mean((2, 3))


class UncentredNorm(nn.Module):
    """Batch norm that only scales: no centring and no bias."""

    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, norm: nn.BatchNorm2d, *, rectify: bool) -> None:
        super().__init__()
        self.weight, self.eps, self.momentum, self.rectify = norm.weight, norm.eps, 0.1, rectify
        self.register_buffer("running_var", norm.running_var)
        self.register_buffer("num_batches_tracked", torch.tensor(0))

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            # Under mixed precision x is bfloat16, and the statistics must not be.
            mean, variance = torch.batch_norm_update_stats(x.detach().to(self.running_var), None, None, 0.0)
            y = ScaleByBatch.apply(x, self.weight, mean, (variance + self.eps).rsqrt())
            self._track(variance)
        else:
            y = x * per_channel(self.scale())
        return y.relu_() if self.rectify else y

    def scale(self) -> Tensor:
        return self.weight * (self.running_var + self.eps).rsqrt()

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        self.running_var.fill_(1)
        self.num_batches_tracked.zero_()

    def _track(self, variance: Tensor) -> None:
        # The first batches replace the statistics outright: those of an ordinary network are far off.
        self.num_batches_tracked += 1
        self.running_var.lerp_(variance, (1 / self.num_batches_tracked).clamp(min=self.momentum).to(variance))
