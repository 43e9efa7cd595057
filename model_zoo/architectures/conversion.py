"""One conversion from an ordinary convolutional network to a B-cos network."""

from collections.abc import Collection

import torch
from timm.layers import BatchNormAct2d, SelectAdaptivePool2d
from torch import Tensor, nn

from model_zoo.architectures.bcos import BcosConv, BcosHead, PaddedAverage, UncentredNorm


def convert(network: nn.Module, heads: Collection[str], *, native: bool, prefix: str = "") -> None:
    """Replace the layers in place, keeping their names and weights.

    The native architecture (Böhle et al.) has unit-norm filters and no activation. A trained network
    keeps its filters' norms and its ReLUs (Arya et al.), so that what it has learnt survives.
    """
    for name, layer in list(network.named_children()):
        path = prefix + name
        if replacement := _counterpart(layer, head=path in heads, native=native):
            network.register_module(name, replacement)
        else:
            convert(layer, heads, native=native, prefix=f"{path}.")


def _counterpart(layer: nn.Module, *, head: bool, native: bool) -> nn.Module | None:
    match layer:
        case nn.Conv2d(stride=(stride, _), padding=(int(padding), _)):
            return BcosConv(_filters(layer), stride=stride, padding=padding, unit_norm=native)
        case nn.Linear() if head:
            return BcosHead(layer.weight[..., None, None], unit_norm=native)
        case nn.Linear():
            # Each B-cos layer shrinks its signal by a squared cosine: without a norm between two, rare
            # classes get no gradient.
            norm = UncentredNorm(nn.BatchNorm2d(layer.out_features), rectify=False)
            return nn.Sequential(BcosConv(layer.weight[..., None, None], unit_norm=native), norm)
        case nn.BatchNorm2d():
            return UncentredNorm(layer, rectify=isinstance(layer, BatchNormAct2d) and not native)
        case nn.MaxPool2d():
            return PaddedAverage(layer.kernel_size, layer.stride, layer.padding)
        case SelectAdaptivePool2d():
            return nn.Identity()
        case nn.ReLU() | nn.LeakyReLU() if native:
            return nn.Identity()
    return None


def _filters(convolution: nn.Conv2d) -> Tensor:
    """The first layer reads the image and its negative: [W/2, −W/2] gives the same sums as W did."""
    weight = convolution.weight
    return torch.cat([weight / 2, -weight / 2], dim=1) if convolution.in_channels <= 3 else weight
