"""A device's arithmetic, and holding a classifier there to what it gives on the CPU."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from model_zoo.classifier import Classifier

ROUNDING = 0.05
"""Of a gradient's norm. Rounding tips a few ReLUs over."""
BFLOAT16_ROUNDING = 0.05
"""Of the largest logit."""
LEAST_PARAMETERS = 1_000_000
"""A smaller network spends its time outside the multiplications."""
WITHOUT_DOUBLE = {"mps"}


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """On the device. An ordinary copy to a GPU would make the host wait until all earlier work is done."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def in_double(tensor: Tensor) -> Tensor:
    """In double precision: on the CPU, if its device has none."""
    return (tensor.cpu() if tensor.device.type in WITHOUT_DOUBLE else tensor).double()


def finished_at(device: torch.device) -> float:
    """The time, once the device has done all that it was given."""
    if device.type in ("cuda", "mps"):
        torch.accelerator.synchronize(device)
    return time.perf_counter()


def memory_of(device: torch.device) -> int | None:
    """A GPU's, in bytes."""
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None


def is_large(model: Classifier) -> bool:
    return sum(parameter.numel() for parameter in model.parameters()) >= LEAST_PARAMETERS


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Elsewhere torch emulates it, which is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@torch.no_grad()
def gains_from_bfloat16(model: Classifier) -> bool:
    """Whether it is faster in bfloat16 on its device, and gives nearly the same logits for real images."""
    # On a CPU, depthwise convolutions take twice as long in bfloat16.
    is_slower = model.device.type == "cpu" and any(getattr(m, "groups", 1) != 1 for m in model.modules())
    if is_slower or not has_bfloat16(model.device) or not is_large(model):
        return False
    exact = model.network(model.example())
    try:
        with torch.autocast(model.device.type, torch.bfloat16):
            rounded = model.network(model.example())
    except (RuntimeError, TypeError):  # One of its operations has no such form.
        return False
    return bool((rounded - exact).abs().max() <= BFLOAT16_ROUNDING * exact.abs().max())


@contextmanager
def arithmetic(*, tf32: bool) -> Iterator[None]:
    """Float32 or a GPU's TF32, and kernels that sum in one order, whatever the caller has set."""
    backends, precision = torch.backends, "tf32" if tf32 else "ieee"
    on_gpu: Any = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn  # type: ignore[attr-defined]
    on_cpu: Any = backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn  # type: ignore[attr-defined]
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


def on_device(model: Classifier, device: torch.device, timed_batch: int = 0) -> Classifier:
    """The classifier, moved from the CPU. Raises `ValueError` if its gradient on a real image is wrong there.

    Before torch 2.14, CUDA's channels-last backward pass of a padded average pool is shifted by a cell. Of
    the memory formats that are right it takes the first, or the faster on a `timed_batch` of so many images.
    """
    if device.type == "cpu":
        return model
    expected, seconds = _exact_gradient(model), {}
    model.to(device)
    for memory_format in dict.fromkeys([model.encode.memory_format, torch.contiguous_format]):
        model.use_memory_format(memory_format)
        if not (error := (_exact_gradient(model) - expected).norm() / expected.norm()) > ROUNDING:
            if not timed_batch or not is_large(model):
                return model
            seconds[memory_format] = _seconds(model, timed_batch)
    if not seconds:
        raise ValueError(
            f"its gradient on {device} differs from that on the CPU by {error:.0%}, so its maps would be "
            "wrong. Upgrade torch, or use --device cpu."
        )
    model.use_memory_format(min(seconds, key=seconds.__getitem__))
    return model


@torch.enable_grad()
def _gradient(model: Classifier, count: int) -> Tensor:
    image = model.trial_images[:1].to(model.encode.mean)
    encoded = model.encode(image.expand(count, *image.shape[1:])).requires_grad_()
    return torch.autograd.grad(model.network(encoded.clone())[:, -1].sum(), encoded)[0]


@arithmetic(tf32=False)
def _exact_gradient(model: Classifier) -> Tensor:
    return _gradient(model, 1).cpu()


def _seconds(model: Classifier, count: int) -> float:
    try:
        _gradient(model, count)  # The first pass also chooses kernels.
        start = finished_at(model.device)
        _gradient(model, count)
        return finished_at(model.device) - start
    except torch.OutOfMemoryError:
        return math.inf
