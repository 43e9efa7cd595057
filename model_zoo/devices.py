"""A device's arithmetic, and holding a classifier there to what it gives on the CPU."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch
from torch import Tensor

from model_zoo.classifier import Classifier

ROUNDING = 0.05
"""Of a gradient's norm. Rounding tips a few ReLUs over."""


@contextmanager
def arithmetic(*, tf32: bool) -> Iterator[None]:
    """Float32 or a GPU's TF32, and kernels that sum in one order, whatever the caller has set."""
    backends, precision = torch.backends, "tf32" if tf32 else "ieee"
    on_gpu = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn  # type: ignore[attr-defined]
    on_cpu = backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn  # type: ignore[attr-defined]
    with ExitStack() as undo:

        def set_flag(owner: object, flag: str, value: object) -> None:
            undo.callback(setattr, owner, flag, getattr(owner, flag))
            setattr(owner, flag, value)

        # These go first, or an operation that only inherits from them would be left with their value.
        for family in (backends, backends.cudnn):
            set_flag(family, "fp32_precision", "none")
        for operation in (*on_gpu, *on_cpu):
            undo.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
        # A network may read torch's older flags, which raise unless they agree with the newer ones.
        with suppress(RuntimeError):
            set_flag(backends.cudnn, "allow_tf32", tf32)
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("high" if tf32 else "highest")
        for operation in (*on_gpu, *on_cpu):
            operation.fp32_precision = precision if operation in on_gpu else "ieee"
        set_flag(backends.cudnn, "deterministic", True)
        set_flag(backends.cudnn, "benchmark", False)
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                undo.enter_context(torch.autocast(device, enabled=False))
        yield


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
