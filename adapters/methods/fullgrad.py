"""FullGrad: the input's gradient, and that of every bias."""

from collections.abc import Callable
from functools import partial
from math import ceil, floor, isqrt
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from adapters.cost import Cost
from adapters.explainer import register
from adapters.maps import as_maps, unit_range
from adapters.passes import input_gradient
from adapters.probe import Probe
from model_zoo.fast import lean
from model_zoo.inspection.layouts import Layout


# The parameters have torch's names, since networks pass them by position or by keyword.
def _third(input: Tensor, weight: Tensor, bias: Tensor | None = None, *_: Any, **__: Any) -> Tensor | None:
    return bias


def _of_norm(_x: Tensor, _over: Any, weight: Any = None, bias: Tensor | None = None, **_: Any) -> Any:
    return bias


def _of_batch_norm(
    _x: Tensor, mean: Tensor, variance: Tensor, weight: Any, bias: Any, eps: float, **_: Any
) -> Any:
    shift = -mean * (variance + eps).rsqrt()
    return shift if weight is None else shift * weight + bias


BIASES: dict[Any, Callable[..., Tensor | None]] = {
    functional.conv2d: _third,
    functional.linear: _third,
    functional.layer_norm: _of_norm,
    functional.group_norm: _of_norm,
    functional.batch_norm: _of_batch_norm,
}
CHANNELS_LAST = (functional.linear, functional.layer_norm)


class BiasGradients(TorchFunctionMode):
    """Hands bias × gradient, (N, C, h, w), to `take` for each biased step, before any ReLU fused with it."""

    def __init__(self, take: Callable[[Tensor], None], features: Layout | None) -> None:
        """`features` tells where tokens have their batch's axis, and how many follow the patches."""
        super().__init__()
        self.take, self.features = take, features or Layout()
        self.sides: set[int] = set()
        """Those that a map of the image may have: a convolution's, or that halved any number of times."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **kwargs or {})
        if func in BIASES and output.ndim in (3, 4) and output.requires_grad:
            if func is functional.conv2d:
                side = output.shape[-1]
                self.sides |= {
                    whole(side / 2**k) for k in range(side.bit_length()) for whole in (floor, ceil)
                }
            bias = BIASES[func](*args, **kwargs or {})
            if bias is not None and bias.ndim == 1:
                output = output.clone() if output._is_view() else output  # A view loses its hook in place.
                output.register_hook(partial(self._seen, bias, func in CHANNELS_LAST))
        return output

    def _seen(self, bias: Tensor, channels_last: bool, gradient: Tensor) -> None:
        term = (gradient if channels_last else gradient.movedim(1, -1)) * bias
        planes = self._of_tokens(term) if term.ndim == 3 else term.movedim(-1, 1)
        height, width = planes.shape[2:]
        # A linear layer may also run across places (MLP-Mixer), or over a padded window (Swin).
        if height == width and (not channels_last or not self.sides or width in self.sides):
            self.take(planes)

    def _of_tokens(self, term: Tensor) -> Tensor:
        batch_axis, after = min(self.features.batch_axis, 1), self.features.after
        tokens = term.shape[1 - batch_axis] - after
        if tokens < 1:
            return term[..., None][:0]
        return Layout(batch_axis, 2, tokens - isqrt(tokens) ** 2, after).as_map(term)


@register(
    "fullgrad",
    title="FullGrad",
    meaning="Adds up where each layer of the network reacts to the image.",
    tag="FG",
    needs=["eager"],
    claims="magnitude",
    cost=Cost(gradient=1),
    reference="Srinivas and Fleuret 2019",
    revision=2,
)
def fullgrad(probe: Probe) -> Tensor:
    """The magnitudes of input × gradient and of every layer's bias × gradient, rescaled and summed."""
    images, encoded = probe.images, probe.encoded
    features = probe.model.layouts("features")[0] if probe.layers.features else None
    by_size: dict[int, Tensor] = {}

    def add(planes: Tensor) -> None:
        # A layer that works window by window has no plane of the whole image.
        if len(planes) == len(images):
            side = planes.shape[-1]
            by_size[side] = by_size.get(side, 0) + unit_range(planes.abs_(), 1e-7).sum(1)

    def watched(x: Tensor) -> Tensor:
        with BiasGradients(add, features):
            return probe.network(x)

    add(encoded * input_gradient(partial(lean, watched), encoded, probe.targets))
    return torch.stack([as_maps(planes, images) for planes in by_size.values()]).sum(0)
