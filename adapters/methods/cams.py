"""Class activation maps, from the probe's shared pass."""

from functools import partial

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from adapters.baselines import Baseline, Imputer, averaged, draws_of
from adapters.cost import SHARED, Cost
from adapters.explainer import register
from adapters.maps import unit_range
from adapters.probe import Probe
from model_zoo.inspection.traits import layer_needs
from model_zoo.shapes import places, resized

_cam = partial(register, claims="positive", needs=layer_needs, cost=SHARED)


def _weighted(activation: Tensor, weights: Tensor) -> Tensor:
    return (weights * activation).sum(1).relu()


def _over_places(values: Tensor) -> Tensor:
    return values.sum(places(values), keepdim=True)


def _total(activation: Tensor) -> Tensor:
    """The formulas assume a rectified layer. A signed one's sum can be near zero, and they divide by it."""
    return _over_places(activation.abs())


@_cam(
    "gradcam", title="Grad-CAM", tag="GC", reference="Selvaraju et al. 2017",
    meaning="A coarse map of where the network found the features that support its answer.",
)  # fmt: skip
def gradcam(probe: Probe, *, layer: str = "features") -> Tensor:
    """The positive part of a layer's feature maps, each weighted by its mean gradient."""
    gradient = probe.activation_gradient(layer)
    return _weighted(probe.activation(layer), gradient.mean(places(gradient), keepdim=True))


@_cam(
    "gradcam_plus_plus", title="Grad-CAM++", tag="GC++", reference="Chattopadhay et al. 2018", revision=2,
    meaning="A coarse map like Grad-CAM's, meant to show every place where a finding occurs.",
)  # fmt: skip
def gradcam_plus_plus(probe: Probe, *, layer: str = "features", epsilon: NonNegativeFloat = 0) -> Tensor:
    """Grad-CAM on positive gradients, each place weighted by the second and third derivatives."""
    activation, gradient = probe.activation(layer), probe.activation_gradient(layer)
    # The paper's g² / (2g² + Σa·g³) without the powers, which underflow.
    shares = 1 / (2 + _total(activation) * gradient + (epsilon / gradient**2 if epsilon else 0))
    return _weighted(activation, _over_places(torch.where(gradient > 0, shares * gradient, 0)))


@_cam(
    "hirescam", title="HiResCAM", tag="HiRes", reference="Draelos and Carin 2020",
    meaning="A coarse map of how much the features at each place add to the answer.",
)  # fmt: skip
def hirescam(probe: Probe, *, layer: str = "features") -> Tensor:
    """The positive part of a layer's activations times their gradients, place by place."""
    return _weighted(probe.activation(layer), probe.activation_gradient(layer))


@_cam(
    "layercam", title="LayerCAM", tag="LC", reference="Jiang et al. 2021",
    meaning="Shows where one layer of the network found features that support the answer.",
)  # fmt: skip
def layercam(probe: Probe, *, layer: str = "features") -> Tensor:
    """The positive part of a layer's activations times their positive gradients, place by place."""
    return _weighted(probe.activation(layer), probe.activation_gradient(layer).relu())


@_cam(
    "xgradcam", title="XGrad-CAM", tag="XGC", reference="Fu et al. 2020",
    meaning="A coarse map like Grad-CAM's, which gives more weight to the most active features.",
)  # fmt: skip
def xgradcam(probe: Probe, *, layer: str = "features") -> Tensor:
    """Grad-CAM with each channel's gradients averaged by its own activation."""
    activation = probe.activation(layer)
    shares = activation.abs() / (_total(activation) + 1e-7)
    return _weighted(activation, _over_places(shares * probe.activation_gradient(layer)))


@register(
    "scorecam",
    title="Score-CAM",
    meaning="A coarse map, made by showing the model only the places where each feature is active.",
    tag="SC",
    claims="positive",
    hides_pixels=True,
    # Its softmax over the channels is made for logits: it would depend on a value's unit, or a region's size.
    needs=lambda layer, **_: layer_needs(layer) | {"classes"},
    one_image=True,
    cost=lambda probe, layer, baseline: Cost(1 + probe.activation(layer).shape[1] * draws_of(baseline)),
    reference="Wang et al. 2020",
)
def scorecam(probe: Probe, *, layer: str = "features", baseline: Baseline = "neutral") -> Tensor:
    """A layer's feature maps, each weighted by the logit that the image gets when it is used as a mask."""
    activation, size = probe.activation(layer), probe.size

    def masks(channels: Tensor) -> Tensor:
        enlarged = resized(activation[:, channels], size, align_corners=True)
        return unit_range(enlarged, 1e-8)[0]

    def weights(imputer: Imputer) -> Tensor:
        return probe.target_logits(
            activation.shape[1], lambda channels: imputer.blend(masks(channels))
        ).softmax(0)

    return _weighted(activation, averaged(probe, baseline, weights).view(1, -1, *[1] * len(size)))
