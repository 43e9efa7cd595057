"""Forward and backward passes for the targets' logits."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property

import torch
from torch import Tensor

from model_zoo import Classifier
from model_zoo.fast import lean
from model_zoo.inspection.taps import as_feature_map

CPU_PIXELS = 8 * 224**2
GPU_PIXELS_PER_GIB = 224**2
LARGEST_BATCH = 256


def default_batch_size(device: torch.device, size: int) -> int:
    """A CPU is fastest when a batch's activations stay in its cache; a GPU, when its memory is in use."""
    pixels = CPU_PIXELS
    if device.type == "cuda":
        pixels = GPU_PIXELS_PER_GIB * torch.cuda.get_device_properties(device).total_memory // 2**30
    return max(1, min(pixels // size**2, LARGEST_BATCH))


def batches(count: int, batch_size: int, device: torch.device) -> Iterator[Tensor]:
    """The positions 0 to count − 1, in as few and as even batches as the size allows."""
    yield from torch.arange(count, device=device).tensor_split(-(-count // batch_size))


def finished_at(device: torch.device) -> float:
    """The time, once the device has done all that it was given."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def of_targets(outputs: Tensor, targets: Tensor) -> Tensor:
    return outputs.gather(1, targets[:, None])[:, 0]


@torch.enable_grad()
def input_gradient(network: Callable[[Tensor], Tensor], encoded: Tensor, targets: Tensor) -> Tensor:
    encoded = encoded.detach().requires_grad_()
    return torch.autograd.grad(of_targets(network(encoded), targets).sum(), encoded)[0]


def check_layer(model: Classifier, layer: str) -> None:
    """Raise unless a pass can be tapped there for a feature map."""
    targets = torch.zeros(1, dtype=torch.long, device=model.device)
    if Pass(model, model.example(model.traced_size), targets, layer).activation.shape[-1] == 1:
        raise ValueError(f'"{layer}" gives one vector an image, not a map. Choose an earlier layer.')


class Pass:
    """One forward pass that watches some layers, and the one backward pass that serves all who ask."""

    @torch.enable_grad()
    def __init__(self, model: Classifier, encoded: Tensor, targets: Tensor, layer: str | None) -> None:
        self._input = encoded.detach().requires_grad_()
        with ExitStack() as taps:
            pooled = taps.enter_context(model.tapping("pooled"))
            outputs = taps.enter_context(model.tapping(layer)) if layer else []
            logits = lean(model.network, self._input)
        if layer and len(outputs) != 1:
            raise ValueError(
                f'the layer "{layer}" runs {len(outputs)} times in a pass; choose one that runs once'
            )
        self._outputs, self._score = outputs, of_targets(logits, targets).sum()
        self.logits, self.pooled = logits.detach(), as_feature_map(pooled[-1].detach()).mean((2, 3))

    @property
    def activation(self) -> Tensor:
        return as_feature_map(self._outputs[0].detach())

    @cached_property
    def activation_gradient(self) -> Tensor:
        """Goes back only as far as the layer, unless the whole way has been gone already."""
        return as_feature_map(torch.autograd.grad(self._score, self._outputs, retain_graph=True)[0])

    @cached_property
    def gradient(self) -> Tensor:
        gradient, *at_layer = torch.autograd.grad(self._score, [self._input, *self._outputs])
        if at_layer:
            self.activation_gradient = as_feature_map(at_layer[0])
        return gradient
