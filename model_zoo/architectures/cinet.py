"""CI-Net (Liu et al., IEEE TMI 2023) as its authors released it, without the article's zoom-and-crop."""

from typing import ClassVar

import timm
import torch
from timm.layers import SelectAdaptivePool2d
from torch import Tensor, nn

from model_zoo.architectures.bcos import Dynamic

WIDTH = 512


def _unit(inputs: int, outputs: int, window: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, window, padding=window // 2)
    return nn.Sequential(convolution, nn.LeakyReLU(), nn.BatchNorm2d(outputs))


def _trunk() -> nn.Module:
    return timm.create_model("resnet18", num_classes=0, global_pool="")


def _head(logits: int) -> nn.Module:
    pool = SelectAdaptivePool2d(pool_type="avg", flatten=True)
    return nn.Sequential(pool, nn.Linear(WIDTH, 64), nn.ReLU(), nn.Dropout(), nn.Linear(64, logits))


class Gate(nn.Module):
    """Weights for places when it pools over the channels, and for channels when it pools over places."""

    def __init__(self, pooled: tuple[int, ...]) -> None:
        super().__init__()
        self.pooled = pooled
        self.body = nn.Sequential(_unit(WIDTH, 256, 1), _unit(256, 256, 3), _unit(256, WIDTH, 3))
        self.for_mean, self.for_max = nn.Conv2d(WIDTH, WIDTH, 1), nn.Conv2d(WIDTH, WIDTH, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.body(x)
        mean = self.for_mean(x).mean(self.pooled, keepdim=True)
        return mean.sigmoid() + self.for_max(x).amax(self.pooled, keepdim=True).sigmoid()


class Attention(Dynamic):
    def __init__(self) -> None:
        super().__init__()
        self.spatial, self.channel = Gate(pooled=(1,)), Gate(pooled=(2, 3))
        self.alpha, self.beta = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        factor = 1 + self.alpha * self.spatial(x) + self.beta * self.channel(x)
        return x * (factor.detach() if self.explaining else factor)


class Distinguish(nn.Module):
    """Tells from two images' features whether they show the same class."""

    def __init__(self) -> None:
        super().__init__()
        self.join = nn.Conv2d(2 * WIDTH, WIDTH, 1)
        self.channel_gain, self.spatial_gain = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.zeros(1))
        self.pool = SelectAdaptivePool2d(pool_type="avg", flatten=True)
        self.same = nn.Linear(WIDTH, 2)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        joined = self.join(torch.cat([first, second], dim=1))
        a, b, values = first.flatten(2), second.flatten(2), joined.flatten(2)
        by_channel = nn.functional.scaled_dot_product_attention(a, b, values)
        by_place = nn.functional.scaled_dot_product_attention(a.mT, b.mT, values.mT).mT
        attended = values + self.channel_gain * by_channel + self.spatial_gain * by_place
        return self.same(self.pool(attended.reshape(joined.shape)))


class CINet(nn.Module):
    """Two branches that train on pairs. A single image is classified by the first."""

    HEADS = ("head.4", "partner_head.4", "distinguish.same")
    LAYERS: ClassVar = {
        "features": "attention",
        "middle": "trunk.layer2",
        "pooled": "attention",
        "blocks": (
            "head",
            "attention",
            *(f"trunk.layer{i}" for i in (4, 3, 2, 1)),
            "trunk.bn1",
            "trunk.conv1",
        ),
    }

    def __init__(self, logits: int) -> None:
        super().__init__()
        self.trunk, self.partner_trunk = _trunk(), _trunk()
        self.attention = Attention()
        self.head, self.partner_head = _head(logits), _head(logits)
        self.distinguish = Distinguish()

    def forward(self, x: Tensor, partners: Tensor | None = None) -> Tensor | tuple[Tensor, Tensor, Tensor]:
        """The logits; with partners, also theirs and those of "another class" and "the same class"."""
        first = self.attention(self.trunk(x))
        if partners is None:
            return self.head(first)
        second = self.attention(self.partner_trunk(partners))
        return self.head(first), self.partner_head(second), self.distinguish(first, second)
