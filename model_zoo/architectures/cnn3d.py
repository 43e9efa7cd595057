"""A small network for volumes. It has only plain layers, so that every explainer for CNNs applies."""

from collections import OrderedDict

from torch import nn

WIDTHS = (16, 32, 64)


def _unit(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    return [nn.Conv3d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm3d(outputs), nn.ReLU()]


def cnn3d(logits: int, channels: int) -> nn.Module:
    """Five convolutions, three of which halve every side, and a linear head on their mean."""
    narrow, middle, wide = WIDTHS
    return nn.Sequential(
        OrderedDict(
            stem=nn.Sequential(*_unit(channels, narrow, 2)),
            stage1=nn.Sequential(*_unit(narrow, middle, 2), *_unit(middle, middle, 1)),
            stage2=nn.Sequential(*_unit(middle, wide, 2), *_unit(wide, wide, 1)),
            pool=nn.AdaptiveAvgPool3d(1),
            flatten=nn.Flatten(),
            head=nn.Linear(wide, logits),
        )
    )
