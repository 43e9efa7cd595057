"""A device's arithmetic, and holding a classifier there to what it gives on the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from model_zoo.classifier import Classifier

ROUNDING = 0.05
"""Of a gradient's norm. Rounding tips a few ReLUs over."""


@contextmanager
def arithmetic(*, tf32: bool) -> Iterator[None]:
    """cuDNN's defaults, TF32 and kernels that sum in any order, would move scores and trained weights."""
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if tf32 else "highest")
    try:
        with torch.backends.cudnn.flags(torch.backends.cudnn.enabled, deterministic=True, allow_tf32=tf32):
            yield
    finally:
        torch.set_float32_matmul_precision(precision)


def on_device(model: Classifier, device: torch.device) -> Classifier:
    """The classifier, moved from the CPU. Raises `ValueError` if its gradient on a real image is wrong there.

    Before torch 2.14, CUDA's channels-last backward pass of a padded average pool is shifted by a cell.
    """
    if device.type == "cpu":
        return model
    expected = _gradient(model)
    model.to(device)
    for memory_format in dict.fromkeys([model.encode.memory_format, torch.contiguous_format]):
        model.use_memory_format(memory_format)
        if not (error := (_gradient(model) - expected).norm() / expected.norm()) > ROUNDING:
            return model
    raise ValueError(
        f"its gradient on {device} differs from that on the CPU by {error:.0%}, so its maps would be wrong. "
        "Upgrade torch, or use --device cpu."
    )


@torch.enable_grad()
@arithmetic(tf32=False)
def _gradient(model: Classifier) -> Tensor:
    encoded = model.example()[:1].requires_grad_()
    return torch.autograd.grad(model.network(encoded.clone())[0, -1], encoded)[0].cpu()
