"""ResNet-18 and some phantoms, for us and for a peer with the same frozen weights and channels-last."""

from copy import deepcopy
from functools import cache
from types import SimpleNamespace

import numpy as np
import torch
import torchvision

from adapters.passes import default_batch_size
from harness.data.loaders.phantoms import phantom
from tests.networks import classifier_of

SIZES = {"small": 64, "large": 224}
COUNT = 2


def phantoms(count, size):
    pixels = np.stack([phantom(n, n % 3, size)[0] for n in range(count)])
    return (torch.tensor(pixels).permute(0, 3, 1, 2) / 255).contiguous()


@cache
def setting_of(scale):
    size = SIZES[scale]
    torch.manual_seed(0)
    body = torchvision.models.resnet18(num_classes=3).eval().requires_grad_(False)
    peer, pool = deepcopy(body).to(memory_format=torch.channels_last), phantoms(COUNT + 32, size)
    return SimpleNamespace(
        size=size, batch=default_batch_size(pool.device, size), ours=classifier_of(body, size=size),
        peer=peer, images=pool[:COUNT], others=pool[COUNT:],
    )  # fmt: skip


def bare_passes(setting, count, *, backward=False):
    images = setting.others.repeat(4, 1, 1, 1)[: setting.batch].contiguous(memory_format=torch.channels_last)
    for batch in torch.arange(count).split(setting.batch) if count else ():
        logits = setting.peer(images[: len(batch)].detach().requires_grad_(backward))
        if backward:
            logits.sum().backward()
