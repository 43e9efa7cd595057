"""Maps that ignore the model: what an explainer has to beat."""

import torch
from torch import Tensor
from torch.nn import functional

from adapters.cost import FREE
from adapters.explainer import register
from adapters.probe import Probe
from model_zoo.encoding import grey

CONTROLS = ("random", "edges", "centre")


@register("random", kind="control", cost=FREE)
def random(probe: Probe) -> Tensor:
    """Uniform noise."""
    size = probe.images.shape[2:]
    return torch.stack([torch.rand(size, generator=generator) for generator in probe.generators("random")])


@register("edges", kind="control", cost=FREE)
def edges(probe: Probe) -> Tensor:
    """Sobel edge strength of the grey image."""
    x = functional.pad(grey(probe.images), (1, 1, 1, 1), mode="replicate")[:, 0]
    across, down = x[:, :, 2:] - x[:, :, :-2], x[:, 2:] - x[:, :-2]
    return torch.hypot(
        across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:],
        down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:],
    )


@register("centre", kind="control", cost=FREE)
def centre(probe: Probe) -> Tensor:
    """A Gaussian in the middle, whose σ is a quarter of the side."""
    images = probe.images
    rows, columns = (torch.linspace(-2, 2, side, device=images.device) for side in images.shape[2:])
    return (-(rows[:, None] ** 2 + columns**2) / 2).exp().expand(len(probe), -1, -1)
