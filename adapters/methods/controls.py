"""Maps that ignore the model: what an explainer has to beat."""

from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from adapters.cost import FREE
from adapters.explainer import register
from adapters.maps import smoothed
from adapters.probe import Probe
from model_zoo.encoding import grey
from model_zoo.seeding import generator_for
from model_zoo.shapes import CONVOLUTIONS, on_own_axes, places, resized, second_side

CONTROLS = ("random", "edges", "centre")
HELD_OUT = ("control_colour", "control_contrast", "control_filters")
"""The controls of `added_faithfulness`, which regresses `edges` and `centre` out, and none of these."""
FILTERS, FILTER_LAYERS = 16, 3
AROUND_SHARE = 1 / 16
"""Of the side. It lies between the blurs of a region that `added_faithfulness` regresses out."""


@register(
    "random", title="Random control", kind="control", claims="positive", cost=FREE,
    meaning="Noise, made without the model or the image.",
)  # fmt: skip
def random(probe: Probe) -> Tensor:
    """Uniform noise."""
    return torch.stack(
        [torch.rand(probe.size, generator=generator) for generator in probe.generators("random")]
    )


@register(
    "edges", title="Edge control", kind="control", claims="positive", cost=FREE,
    meaning="The edges in the image, found without the model.",
)  # fmt: skip
def edges(probe: Probe) -> Tensor:
    """Sobel edge strength of the grey image."""
    padded = _with_rim(grey(probe.images))

    def shifted(x: Tensor, axis: int) -> list[Tensor]:
        return [x.narrow(axis, start, x.shape[axis] - 2) for start in range(3)]

    def slope(axis: int) -> Tensor:
        before, _, after = shifted(padded, axis)
        x = after - before
        for other in set(places(x)) - {axis}:
            before, own, after = shifted(x, other)
            x = before + 2 * own + after
        return x

    return reduce(torch.hypot, map(slope, reversed(places(padded))))[:, 0]


def _with_rim(planes: Tensor) -> Tensor:
    return functional.pad(planes, (1, 1) * (planes.ndim - 2), mode="replicate")


@register(
    "centre", title="Centre control", kind="control", claims="positive", cost=FREE,
    meaning="A blob in the middle, made without the model or the image.",
)  # fmt: skip
def centre(probe: Probe) -> Tensor:
    """A Gaussian in the middle, whose σ is a quarter of the side."""
    along = on_own_axes([torch.linspace(-2, 2, side, device=probe.model.device) for side in probe.size])
    return (-reduce(torch.add, (offsets**2 for offsets in along)) / 2).exp().expand(len(probe), *probe.size)


def _around_region(probe: Probe, maps: Tensor) -> Tensor:
    """In a segmentation, anyone can guess that what matters lies around the region, so a control does too."""
    if (region := probe.model.region) is None:
        return maps
    return maps * smoothed(region[None, None].to(maps), AROUND_SHARE * second_side(region.shape))[0]


@register(
    "control_colour", title="Colour control", tag="colour", kind="control", claims="positive", cost=FREE,
    meaning="What differs from the image's usual colour, found without the model.",
)  # fmt: skip
def control_colour(probe: Probe) -> Tensor:
    """How far each pixel is from the image's median colour, squared, which singles out a lesion."""
    images = probe.images
    usual = images.flatten(2).sort().values[..., images[0, 0].numel() // 2]
    return _around_region(probe, (images - usual.view(*usual.shape, *[1] * len(probe.size))).square().sum(1))


@register(
    "control_contrast", title="Contrast control", tag="contrast", kind="control", claims="magnitude",
    cost=FREE,
    meaning="What stands out from its surroundings, found without the model.",
)  # fmt: skip
def control_contrast(probe: Probe) -> Tensor:
    """How far each place's colour stands out from its surroundings, by a difference of Gaussians."""
    images = probe.images
    side = second_side(probe.size)
    return _around_region(probe, (smoothed(images, side / 48) - smoothed(images, side / 12)).abs().sum(1))


@register(
    "control_filters", title="Filter control", tag="filters", kind="control", claims="magnitude", cost=FREE,
    meaning="What a small untrained network responds to, found without the model.",
)  # fmt: skip
def control_filters(probe: Probe) -> Tensor:
    """The activity of three random convolutions with ReLUs, which are the same in every run."""
    images, generator = probe.images, generator_for("control_filters")
    planes = images - images.mean(places(images), keepdim=True)
    for _ in range(FILTER_LAYERS):
        filters = torch.randn(FILTERS, planes.shape[1], *[3] * len(probe.size), generator=generator).to(
            planes
        )
        planes = CONVOLUTIONS[len(probe.size)](_with_rim(planes), filters, stride=2).relu()
    return _around_region(probe, resized(planes.mean(1, keepdim=True), probe.size)[:, 0])
