"""Forward and backward passes for the targets' logits."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property

import torch
from torch import Tensor

from model_zoo import Classifier
from model_zoo.classifier import WatchedLayer
from model_zoo.devices import memory_of
from model_zoo.fast import lean
from model_zoo.shapes import Size, sides

CPU_PIXELS = 8 * 224**2
GPU_PIXELS_PER_GIB = 224**2
LARGEST_BATCH = 256
FORWARD_GAIN = 4


def default_batch_size(device: torch.device, size: int | Size) -> int:
    """A CPU is fastest when a batch's activations stay in its cache; a GPU, when its memory is in use."""
    pixels = CPU_PIXELS
    if memory := memory_of(device):
        pixels = GPU_PIXELS_PER_GIB * memory // 2**30
    return max(1, min(pixels // math.prod(sides(size)), LARGEST_BATCH))


def forward_batch_size(device: torch.device, batch_size: int) -> int:
    """A pass without a gradient keeps no activations, so a GPU has room for more images."""
    return batch_size if device.type == "cpu" else FORWARD_GAIN * batch_size


def batches(count: int, batch_size: int, device: torch.device) -> Iterator[Tensor]:
    """The positions 0 to count − 1, in as few and as even batches as the size allows."""
    yield from torch.arange(count, device=device).tensor_split(-(-count // batch_size))


def of_targets(outputs: Tensor, targets: Tensor) -> Tensor:
    return outputs.gather(1, targets[:, None])[:, 0]


@torch.enable_grad()
def input_gradient(network: Callable[[Tensor], Tensor], encoded: Tensor, targets: Tensor) -> Tensor:
    encoded = encoded.detach().requires_grad_()
    return torch.autograd.grad(of_targets(network(encoded), targets).sum(), encoded)[0]


class Pass:
    """One forward pass that watches some layers, and the one backward pass that serves all who ask."""

    @torch.enable_grad()
    def __init__(self, model: Classifier, encoded: Tensor, targets: Tensor, layer: str | None) -> None:
        self._input = encoded.detach().requires_grad_()
        with ExitStack() as taps:
            pooled = taps.enter_context(model.watching("pooled")) if model.layers.pooled else None
            self._layer = taps.enter_context(model.watching(layer)) if layer else WatchedLayer([])
            logits = lean(model.network, self._input)
        self._score, self.logits = of_targets(logits, targets).sum(), logits.detach()
        self.pooled = pooled.as_vectors(len(encoded)) if pooled else None

    @property
    def activation(self) -> Tensor:
        return self._layer.activation

    @cached_property
    def activation_gradient(self) -> Tensor:
        """Goes back only as far as the layer, unless the whole way has been gone already."""
        return self._layer.as_map(torch.autograd.grad(self._score, self._layer.tensors, retain_graph=True))

    @cached_property
    def gradient(self) -> Tensor:
        gradient, *at_layer = torch.autograd.grad(self._score, [self._input, *self._layer.tensors])
        if at_layer:
            self.activation_gradient = self._layer.as_map(at_layer)
        return gradient
