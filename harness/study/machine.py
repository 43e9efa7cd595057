"""The device, and the settings that change speed but no number."""

import os
import platform
import shutil
from dataclasses import dataclass
from typing import Any

import torch

from adapters.passes import default_batch_size
from harness.refusal import Refusal
from model_zoo.shapes import Size

MOST_WORKERS = 256


@dataclass(frozen=True)
class MachineOptions:
    """What the command line says. Each worker chooses the rest for its own machine."""

    device: str | None = None
    batch_size: int | None = None
    workers: int | None = None
    scheduler: str | None = None


@dataclass(frozen=True)
class Machine:
    asked: MachineOptions
    device: torch.device
    batch_size: int
    """Images a pass, when predicting, explaining and scoring."""
    unused_gpu: str = ""
    """Why a GPU that is present is not used."""

    @classmethod
    def choose(cls, asked: MachineOptions, size: int | Size) -> "Machine":
        if asked.batch_size is not None and asked.batch_size < 1:
            raise Refusal(f"--batch-size {asked.batch_size}: give 1 or more.")
        if asked.workers is not None and not 1 <= asked.workers <= MOST_WORKERS:
            raise Refusal(f"--workers {asked.workers}: give 1 to {MOST_WORKERS}.")
        if asked.workers and asked.scheduler:
            raise Refusal(
                "--workers starts workers here, and --scheduler uses a cluster's. Give one of them."
            )
        # A cluster's GPUs need not be on the machine that drives it.
        name, unused_gpu = (
            ("cpu", "") if asked.scheduler else (asked.device, "") if asked.device else _default()
        )
        device = _usable(name)
        return cls(asked, device, asked.batch_size or default_batch_size(device, size), unused_gpu)

    @property
    def is_distributed(self) -> bool:
        return bool(self.asked.scheduler) or (self.asked.workers or 1) > 1

    @property
    def devices(self) -> int:
        """How many the local workers have among them."""
        return max(1, min(self.asked.workers or 1, len(self.gpus_to_share())))

    def gpus_to_share(self) -> list[str]:
        """Those that local workers take in turn, by the names that CUDA_VISIBLE_DEVICES knows."""
        if self.device.type != "cuda" or ":" in (self.asked.device or ""):
            return []
        count = torch.cuda.device_count()
        return os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")[:count]

    @property
    def notes(self) -> list[str]:
        return [f"The GPU is not used: {self.unused_gpu}"] if self.unused_gpu else []

    def describe(self) -> dict[str, Any]:
        is_gpu = self.device.type == "cuda"
        device = torch.cuda.get_device_name(self.device) if is_gpu else self.device.type
        return {
            "device": "a Dask cluster" if self.asked.scheduler else device,
            "system": f"{platform.system()} {platform.machine()}",
            "cores": os.cpu_count(),
            "threads": torch.get_num_threads(),
            "workers": self.asked.workers or 1,
            "batch_size": self.batch_size,
        }


def _default() -> tuple[str, str]:
    """CUDA where it works. Else the CPU, with the cause if the machine has an NVIDIA driver."""
    if not torch.cuda.is_available() and not shutil.which("nvidia-smi"):
        return "cpu", ""
    return ("cpu", cause) if (cause := _fault("cuda")) else ("cuda", "")


def _usable(name: str) -> torch.device:
    if cause := _fault(name):
        gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        raise Refusal(
            f"--device {name}: not usable here ({cause}). Choose from: {', '.join(['cpu', *gpus])}."
        )
    return torch.empty(0, device=name).device


def _fault(device: str) -> str:
    """Torch's reason. Only running a kernel shows that a card is too old for this build of torch."""
    try:
        torch.ones(1, device=device).add(1).cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        return str(error).strip().partition("\n")[0] or repr(error)
    return ""
