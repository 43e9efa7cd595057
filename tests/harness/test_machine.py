"""Which device a run takes, and file systems without locks."""

import subprocess
import sys
from contextlib import ExitStack

import pytest
import torch

from harness.refusal import Refusal
from harness.store.database import open_database
from harness.study.machine import Machine, MachineOptions

TOO_OLD = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def old_card(monkeypatch):
    def ones(*sides, device, ones=torch.ones, **options):
        if device == "cuda":
            raise RuntimeError(f"{TOO_OLD}\nCUDA kernel errors might be asynchronously reported")
        return ones(*sides, device=device, **options)

    monkeypatch.setattr(torch, "ones", ones)


@pytest.mark.parametrize(("torch_sees_it", "has_driver"), [(True, False), (False, True), (False, False)])
def test_a_gpu_that_is_present_and_not_used_is_explained(old_card, monkeypatch, torch_sees_it, has_driver):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: torch_sees_it)
    monkeypatch.setattr("shutil.which", lambda _: has_driver)
    machine = Machine.choose(MachineOptions(), 64)
    assert machine.device.type == "cpu"
    assert machine.notes == [f"The GPU is not used: {TOO_OLD}"] * (torch_sees_it or has_driver)


def test_a_gpu_that_was_asked_for_is_refused_with_torchs_reason(old_card):
    with pytest.raises(Refusal, match="no kernel image"):
        Machine.choose(MachineOptions("cuda"), 64)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fcntl")
def test_the_database_asks_the_file_system_for_no_lock(tmp_path):
    file = tmp_path / "odd ?#% name.sqlite"
    lock_it = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+b'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    with ExitStack() as stack:
        stack.enter_context(open_database(file)).put("key", b"value")
        assert subprocess.run([sys.executable, "-c", lock_it, file]).returncode == 0
    with open_database(file) as database:
        assert database.get("key") == b"value"
