"""The device, and the settings that change speed but no number."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from adapters.passes import default_batch_size
from harness.refusal import Refusal


@dataclass(frozen=True)
class Machine:
    device: torch.device
    batch_size: int
    """Images a pass, when predicting, explaining and scoring."""

    @classmethod
    def choose(cls, device: str | None, batch_size: int | None, size: int) -> "Machine":
        if batch_size is not None and batch_size < 1:
            raise Refusal(f"--batch-size {batch_size}: give 1 or more.")
        chosen = _usable(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        return cls(chosen, batch_size or default_batch_size(chosen, size))

    def describe(self) -> dict[str, Any]:
        is_gpu = self.device.type == "cuda"
        return {
            "device": torch.cuda.get_device_name(self.device) if is_gpu else "cpu",
            "system": f"{platform.system()} {platform.machine()}",
            "cores": os.cpu_count(),
            "threads": torch.get_num_threads(),
            "batch_size": self.batch_size,
        }


def _usable(name: str) -> torch.device:
    try:
        # Scores are summed in double precision, which not every accelerator has.
        return torch.ones(1, dtype=torch.float64, device=name).cpu().to(name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        raise Refusal(
            f"--device {name}: not usable here. Choose from: {', '.join(['cpu', *gpus])}."
        ) from error


@contextmanager
def exact_arithmetic() -> Iterator[None]:
    """cuDNN's defaults, TF32 and kernels that sum in any order, would move scores and trained weights."""
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.backends.cudnn.flags(torch.backends.cudnn.enabled, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_float32_matmul_precision(precision)


@contextmanager
def refusing_when_full(remedy: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise Refusal(f"The GPU ran out of memory. Lower {remedy}; what was finished is kept.") from error
