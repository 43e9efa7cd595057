"""A Dask scheduler with worker processes on this machine, on loopback and behind a key of their own."""

import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
import torch
from distributed import LocalCluster, Security

from harness.study.machine import Machine

LOOPBACK = "127.0.0.1"
QUIET = {"DASK_LOGGING__DISTRIBUTED": "critical", "PYTHONWARNINGS": "ignore"}
# Nobody reads Dask's measurements of itself here, and taking them costs a few per cent of a core.
UNWATCHED = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
}
STOP_SECONDS = 5
KEY_FILE = "key.pem"


@contextmanager
def local_scheduler(machine: Machine, security: Security) -> Iterator[tuple[str, Callable[[], bool]]]:
    """Its address, and whether any worker is left.

    Workers are commands of their own, so a user's script needs no `__main__` guard. They run whatever they
    are sent, so without TLS any other user of the machine could run code as this one.
    """
    with ExitStack() as stack:
        scratch = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        tls = security.get_tls_config_for_role("worker")
        Path(scratch, KEY_FILE).write_text(tls["key"] + tls["cert"], "ascii")
        stack.enter_context(dask.config.set(UNWATCHED))
        processes: list[subprocess.Popen[bytes]] = []
        stack.callback(_stop, processes)
        scheduler = LocalCluster(
            n_workers=0, host=LOOPBACK, dashboard_address=f"{LOOPBACK}:0", silence_logs=logging.CRITICAL,
            scheduler_kwargs={"dashboard": False}, security=security,
        )  # fmt: skip
        address = stack.enter_context(scheduler).scheduler_address
        processes += [_start(address, machine, index, scratch) for index in range(machine.asked.workers or 1)]
        yield address, lambda: any(process.poll() is None for process in processes)


def _start(address: str, machine: Machine, index: int, scratch: str) -> subprocess.Popen[bytes]:
    threads = str(max(1, torch.get_num_threads() // (machine.asked.workers or 1)))
    environment = os.environ | QUIET | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    environment |= {
        f"DASK_{key.upper().replace('.', '__').replace('-', '_')}": str(v) for key, v in UNWATCHED.items()
    }
    if gpus := machine.gpus_to_share():
        environment["CUDA_VISIBLE_DEVICES"] = gpus[index % len(gpus)]
    options = {
        "host": LOOPBACK, "dashboard-address": f"{LOOPBACK}:0", "nthreads": threads, "memory-limit": "0",
        "local-directory": scratch, "death-timeout": "30",
    }  # fmt: skip
    options |= dict.fromkeys(("tls-ca-file", "tls-cert", "tls-key"), str(Path(scratch, KEY_FILE)))
    flags = [f"--{name}={value}" for name, value in options.items()]
    command = [sys.executable, "-m", "dask", "worker", address, "--no-dashboard", *flags]
    environment |= {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
    # In a session of its own, or on Windows a group, so that Ctrl-C reaches the driver alone.
    group = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
    return subprocess.Popen(command, env=environment, start_new_session=True, creationflags=group)


def _stop(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.terminate()
    for process in processes:
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
