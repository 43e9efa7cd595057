"""Whole commands as the cohort grows, and on workers: ResNet-18 at 224 px."""

import re
import subprocess
import sys
import time

import psutil
import pytest
import yaml
from distributed import Client, LocalCluster

NETWORK = "import timm\ndef network():\n    return timm.create_model('resnet18', num_classes=3)\n"
SUITE = {
    "dataset": {"name": "phantoms", "size": 224, "images": 48},
    "cohort": {"select": "all"},
    "models": {"resnet": {"arch": "network.py:network"}},
    "explainers": ["gradient", "input_x_gradient", "gradcam", {"integrated_gradients": {"steps": 10}}],
    "controls": False,
    "metrics": [
        {"selectivity": {"patch_size": 56}}, {"faithfulness_correlation": {"runs": 8}},
        {"max_sensitivity": {"samples": 2}}, "sparseness", "attribution_localisation",
    ],
}  # fmt: skip
FEW, MANY = 4, 40


def measured(folder, name, images, *flags):
    """Seconds in all, seconds of scoring, and the driver's peak GiB."""
    (folder / "network.py").write_text(NETWORK)
    (folder / "suite.yaml").write_text(yaml.safe_dump(SUITE))
    command = [sys.executable, "-m", "harness", "run", "suite.yaml", f"--set=cohort.limit={images}"]
    start, peak = time.perf_counter(), 0
    with (folder / "log").open("w") as log:
        process = psutil.Popen([*command, f"--out={name}", *flags], cwd=folder, stdout=log, stderr=log)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    assert process.returncode == 0
    minutes, seconds = re.findall(r"Scoring: 100%.*?(\d+):(\d+) spent", (folder / "log").read_text())[-1]
    return time.perf_counter() - start, 60 * int(minutes) + int(seconds), peak / 2**30


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return measured(tmp_path_factory.mktemp("alone"), "many", MANY)


@pytest.fixture
def show(capsys):
    def show(title, figures, against):
        rows = zip(figures, against, ("s in all", "s scoring", "GiB"), strict=True)
        with capsys.disabled():
            print(f"\n{title}:", *(f"{a:.2f} {unit} ({a / b:.2f}×);" for a, b, unit in rows))

    return show


def test_ten_times_the_cohort(alone, tmp_path, show):
    show(f"{MANY} images against {FEW}", alone, measured(tmp_path, "few", FEW))


def test_two_workers(alone, tmp_path, show):
    show("Two workers against one process", measured(tmp_path, "two", MANY, "--workers=2"), alone)


def test_scheduling(alone, tmp_path, show):
    """One worker has all the cores, so scheduling is the only difference."""
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        address, local = cluster.scheduler_address, ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", "worker", address, "--no-nanny", *local]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as worker, Client(address) as client:
            client.wait_for_workers(1)
            figures = measured(tmp_path, "scheduled", MANY, f"--scheduler={address}")
            worker.kill()
    show("A scheduler with one worker against one process", figures, alone)
