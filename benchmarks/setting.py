"""ResNet-18 and some phantoms, for us and for a peer with the same frozen weights and channels-last."""

from copy import deepcopy
from functools import cache, partial
from timeit import repeat
from types import SimpleNamespace

import numpy as np
import torch
import torchvision

from adapters.passes import default_batch_size
from harness.data.loaders.phantoms import phantom
from model_zoo.seeding import CPU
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
    for batch in torch.arange(count).split(setting.batch) if count else ():
        _bare_pass(setting.peer, _full_batch(setting.size)[: len(batch)], backward)


def bare_seconds(network, size, count, *, backward=False):
    """Of so many passes, at the best rate of a full batch, or of one batch of them all if they are fewer."""
    together = min(count, len(_full_batch(size)))
    return count and count / together * _batch_seconds(network, size, together, backward)


@cache
def _batch_seconds(network, size, count, backward):
    return min(repeat(partial(_bare_pass, network, _full_batch(size)[:count], backward), number=1, repeat=5))


@cache
def _full_batch(size):
    return phantoms(default_batch_size(CPU, size), size).contiguous(memory_format=torch.channels_last)


def _bare_pass(network, images, backward):
    logits = network(images.detach().requires_grad_(backward))
    if backward:
        logits.sum().backward()
