"""FullGrad: the input's gradient, and that of every bias."""

from collections.abc import Callable
from functools import partial
from math import ceil, floor, prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from adapters.cost import Cost
from adapters.explainer import register
from adapters.maps import as_maps, can_cover, unit_range
from adapters.passes import input_gradient
from adapters.probe import Probe
from model_zoo.fast import lean
from model_zoo.inspection.layouts import Layout, patch_grids
from model_zoo.shapes import CONVOLUTIONS, Size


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
    **dict.fromkeys(CONVOLUTIONS.values(), _third),
    functional.linear: _third,
    functional.layer_norm: _of_norm,
    functional.group_norm: _of_norm,
    functional.batch_norm: _of_batch_norm,
}
CHANNELS_LAST = (functional.linear, functional.layer_norm)


class BiasGradients(TorchFunctionMode):
    """Hands bias × gradient, (N, C, *grid), to `take` for each biased step, before any ReLU fused with it."""

    def __init__(self, take: Callable[[Tensor], None], size: Size, features: Layout | None) -> None:
        """`features` tells where tokens have their batch's axis, and how many follow the patches."""
        super().__init__()
        self.take, self.size, self.features = take, size, features or Layout()
        self.grids: set[Size] = set()
        """Those that a map of the image may have: a convolution's, or that halved any number of times."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **kwargs or {})
        if func in BIASES and output.ndim in (3, 2 + len(self.size)) and output.requires_grad:
            if func in CONVOLUTIONS.values():
                grid = output.shape[2:]
                self.grids |= {
                    tuple(whole(side / 2**k) for side in grid)
                    for k in range(max(grid).bit_length())
                    for whole in (floor, ceil)
                }
            bias = BIASES[func](*args, **kwargs or {})
            if bias is not None and bias.ndim == 1:
                output = output.clone() if output._is_view() else output  # A view loses its hook in place.
                output.register_hook(partial(self._seen, bias, func in CHANNELS_LAST))
        return output

    def _seen(self, bias: Tensor, channels_last: bool, gradient: Tensor) -> None:
        term = (gradient if channels_last else gradient.movedim(1, -1)) * bias
        planes = self._of_tokens(term) if term.ndim == 3 else term.movedim(-1, 1)
        grid = tuple(planes.shape[2:])
        # A linear layer may also run across places (MLP-Mixer), or over a padded window (Swin).
        if can_cover(grid, self.size) and (not channels_last or not self.grids or grid in self.grids):
            self.take(planes)

    def _of_tokens(self, term: Tensor) -> Tensor:
        batch_axis, after = min(self.features.batch_axis, 1), self.features.after
        tokens = term.shape[1 - batch_axis] - after
        if not (grids := patch_grids(tokens, self.size)):
            return term.new_empty(0, 0, *[0] * len(self.size))
        return Layout(batch_axis, 2, tokens - prod(grids[0]), after, self.size).as_map(term)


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
    by_size: dict[Size, Tensor] = {}

    def add(planes: Tensor) -> None:
        # A layer that works window by window has no plane of the whole image.
        if len(planes) == len(images):
            grid = planes.shape[2:]
            by_size[grid] = by_size.get(grid, 0) + unit_range(planes.abs_(), 1e-7).sum(1)

    def watched(x: Tensor) -> Tensor:
        with BiasGradients(add, probe.size, features):
            return probe.network(x)

    add(encoded * input_gradient(partial(lean, watched), encoded, probe.targets))
    return torch.stack([as_maps(planes, images) for planes in by_size.values()]).sum(0)
