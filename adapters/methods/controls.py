"""Maps that ignore the model: what an explainer has to beat."""

import torch
from torch import Tensor
from torch.nn import functional

from adapters.cost import FREE
from adapters.explainer import register
from adapters.maps import smoothed
from adapters.probe import Probe
from model_zoo.encoding import grey
from model_zoo.seeding import generator_for

CONTROLS = ("random", "edges", "centre")
HELD_OUT = ("control_colour", "control_contrast", "control_filters")
"""The controls of `added_faithfulness`, which regresses `edges` and `centre` out, and none of these."""
FILTERS, FILTER_LAYERS = 16, 3


@register(
    "random", title="Random control", kind="control", claims="positive", cost=FREE,
    meaning="Noise, made without the model or the image.",
)  # fmt: skip
def random(probe: Probe) -> Tensor:
    """Uniform noise."""
    size = probe.images.shape[2:]
    return torch.stack([torch.rand(size, generator=generator) for generator in probe.generators("random")])


@register(
    "edges", title="Edge control", kind="control", claims="positive", cost=FREE,
    meaning="The edges in the image, found without the model.",
)  # fmt: skip
def edges(probe: Probe) -> Tensor:
    """Sobel edge strength of the grey image."""
    x = functional.pad(grey(probe.images), (1, 1, 1, 1), mode="replicate")[:, 0]
    across, down = x[:, :, 2:] - x[:, :, :-2], x[:, 2:] - x[:, :-2]
    return torch.hypot(
        across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:],
        down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:],
    )


@register(
    "centre", title="Centre control", kind="control", claims="positive", cost=FREE,
    meaning="A blob in the middle, made without the model or the image.",
)  # fmt: skip
def centre(probe: Probe) -> Tensor:
    """A Gaussian in the middle, whose σ is a quarter of the side."""
    images = probe.images
    rows, columns = (torch.linspace(-2, 2, side, device=images.device) for side in images.shape[2:])
    return (-(rows[:, None] ** 2 + columns**2) / 2).exp().expand(len(probe), -1, -1)


@register(
    "control_colour", title="Colour control", tag="colour", kind="control", claims="positive", cost=FREE,
    meaning="What differs from the image's usual colour, found without the model.",
)  # fmt: skip
def control_colour(probe: Probe) -> Tensor:
    """How far each pixel is from the image's median colour, squared, which singles out a lesion."""
    images = probe.images
    usual = images.flatten(2).sort().values[..., images[0, 0].numel() // 2]
    return (images - usual[..., None, None]).square().sum(1)


@register(
    "control_contrast", title="Contrast control", tag="contrast", kind="control", claims="magnitude",
    cost=FREE,
    meaning="What stands out from its surroundings, found without the model.",
)  # fmt: skip
def control_contrast(probe: Probe) -> Tensor:
    """How far each place's colour stands out from its surroundings, by a difference of Gaussians."""
    images = probe.images
    side = min(images.shape[2:])
    return (smoothed(images, side / 48) - smoothed(images, side / 12)).abs().sum(1)


@register(
    "control_filters", title="Filter control", tag="filters", kind="control", claims="magnitude", cost=FREE,
    meaning="What a small untrained network responds to, found without the model.",
)  # fmt: skip
def control_filters(probe: Probe) -> Tensor:
    """The activity of three random convolutions with ReLUs, which are the same in every run."""
    images, generator = probe.images, generator_for("control_filters")
    planes = images - images.mean((2, 3), keepdim=True)
    for _ in range(FILTER_LAYERS):
        filters = torch.randn(FILTERS, planes.shape[1], 3, 3, generator=generator).to(planes)
        padded = functional.pad(planes, (1, 1, 1, 1), mode="replicate")
        planes = functional.conv2d(padded, filters, stride=2).relu()
    return functional.interpolate(planes.mean(1, keepdim=True), images.shape[2:], mode="bilinear")
