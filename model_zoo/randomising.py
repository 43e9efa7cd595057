"""Copies of a classifier that have forgotten their training, block after block from the head down."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from model_zoo.architectures.bcos import UncentredNorm
from model_zoo.classifier import Classifier
from model_zoo.copying import copy_of
from model_zoo.seeding import derive_seed, seeded_globally

RESETTABLE = (nn.Linear, nn.Conv2d, nn.Conv3d, nn.LayerNorm, nn.GroupNorm, _NormBase, UncentredNorm)
LEAST_SPREAD = 0.02
PIXELS_THAT_REPAY_FUSING = 200 * 224**2
CALIBRATION_IMAGES, CALIBRATION_SIZE = 4, 64


def cascade(model: Classifier, seed: int, repeat: int = 0) -> list[Classifier]:
    """Entry k has the first k + 1 blocks drawn anew. What belongs to no block goes with the last.

    The entries share their parameters with the model and each other, so all take the memory of one copy.
    """
    own = derive_seed(seed, "randomised weights", repeat)
    return model.derived(f"cascade {own}", lambda: list(_stages(model, own)))


@contextmanager
def in_use(stage: Classifier, pixels: int) -> Iterator[None]:
    """For passes over this many pixels. What is derived from the stage, a whole copy, goes after."""
    stage.is_short_lived = pixels < PIXELS_THAT_REPAY_FUSING
    try:
        yield
    finally:
        stage.is_short_lived = True
        stage.forget_derived()


def _stages(model: Classifier, seed: int) -> Iterator[Classifier]:
    donor = _forgetful(model, seed)
    blocks = [*model.layers.blocks[:-1], ""]
    shared: dict[int, Tensor] = {id(parameter): parameter for parameter in model.parameters()}
    for count, block in enumerate(blocks, 1):
        trained, drawn = model.module(block), donor.module(block)
        shared |= dict(zip(map(id, trained.parameters()), drawn.parameters(), strict=True))
        shared |= dict(zip(map(id, trained.buffers()), map(torch.clone, drawn.buffers()), strict=True))
        stage = copy_of(model, {key: _unless_buffer(tensor) for key, tensor in shared.items()})
        stage.is_short_lived = True
        _calibrate(stage, blocks[:count])
        if not block and torch.equal(*(one.network(model.example()[:1]) for one in (stage, model))):
            raise ValueError("the model runs a network that it does not hold, so it cannot be randomised")
        yield stage


def _unless_buffer(tensor: Tensor) -> Tensor:
    """Calibration writes to the statistics, so each stage has its own."""
    return tensor if isinstance(tensor, nn.Parameter) else tensor.clone()


@torch.no_grad()
def _forgetful(model: Classifier, seed: int) -> Classifier:
    """torch's own layers start as they do when new; any other parameter is noise as large as it was."""
    donor = copy_of(model).cpu()  # The same draws for every device.
    with seeded_globally(seed):
        for module in donor.network.body.modules():
            for parameter in module.parameters(recurse=False):
                spread = float(parameter.square().mean().sqrt()) or LEAST_SPREAD
                parameter.copy_(spread * torch.randn(parameter.shape))
            if isinstance(module, RESETTABLE):
                module.reset_parameters()
    return donor.to(model.device)


@torch.no_grad()
def _calibrate(stage: Classifier, blocks: list[str]) -> None:
    """A random B-cos layer shrinks its signal many times. With unit variances, a few leave nothing."""
    norms = {m for block in blocks for m in stage.module(block).modules() if isinstance(m, UncentredNorm)}
    if norms:
        for norm in norms:
            norm.train()
        size = [min(side, CALIBRATION_SIZE) for side in stage.size] if stage.resizable else stage.size
        noise = torch.rand(
            CALIBRATION_IMAGES, stage.channels, *size, generator=torch.Generator().manual_seed(0)
        )
        stage(noise.to(stage.encode.mean))
        stage.eval()
