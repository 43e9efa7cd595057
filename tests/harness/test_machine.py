"""Which device a run takes, what fits it, and file systems without locks."""

import subprocess
import sys
from contextlib import ExitStack
from itertools import count

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import harness
from harness.planning import Plan, PlannedWork
from harness.refusal import Refusal
from harness.store.database import open_database
from harness.study.machine import Machine, MachineOptions
from model_zoo.training.loop import Training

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


def test_a_training_too_large_for_the_gpu_is_announced_and_gives_the_same_weights(
    project, monkeypatch, capsys
):
    settings = {"training.epochs": 2, "explainers": ["gradient"], "metrics": [], "cohort.select": "all"}
    expected, step, steps = project.run(settings, out=project.folder / "roomy"), Training.step, count()

    def fails_in_the_second_epoch(training, *given):
        if next(steps) == training.batches + 1:
            raise torch.OutOfMemoryError
        return step(training, *given)

    monkeypatch.setattr("harness.planning.memory_of", lambda _: 2**10)
    assert "of main memory, slowly" in str(harness.plan(project.suite, set=settings, out=project.out))
    monkeypatch.setattr(Training, "step", fails_in_the_second_epoch)
    runs = project.run(settings), expected
    assert "keeps its activations in main memory" in capsys.readouterr().err
    assert_close(*(load_file(run.folder / "models/cnn.safetensors") for run in runs), rtol=0, atol=0)


@pytest.mark.parametrize(("workers", "gpus", "devices"), [(None, 4, 1), (2, 4, 2), (8, 4, 4), (8, 0, 1)])
def test_plan_counts_the_workers_that_have_a_gpu_of_their_own(monkeypatch, workers, gpus, devices):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    machine = Machine(MachineOptions(workers=workers), torch.device("cuda" if gpus else "cpu"), 8)
    assert Plan([], [PlannedWork("Score", 80)], [], machine.devices).seconds == 80 / devices
