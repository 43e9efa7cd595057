import subprocess
import sys

import pytest

from reports import Run


def test_run_prints_the_leaderboard(command, finished):
    status, out, said = command(
        "run", finished.suite, "--out", finished.out, "--set", "cohort.limit=2", "--set", "seed=0"
    )
    assert status == 0
    assert "Selectivity ↓" in out
    about_models = [line for line in said.splitlines() if line.startswith("  ")]
    assert about_models
    assert max(map(len, out.splitlines() + about_models)) <= 100
    assert Run(finished.out).info["cohort"]["images"] == 2


def test_a_refusal_is_one_line_and_status_2(command, project):
    assert command("run", project.suite, "--set", "cohort.limt=2") == (
        2, "", f'{project.suite}: cohort.limt: unknown key. Did you mean "limit"?\n'
    )  # fmt: skip


@pytest.mark.parametrize(
    "arguments",
    [
        ["run"],
        ["run", "demo", "--quik"],
        ["run", "demo", "--device", "gpu"],
        ["report", "absent"],
        ["fetch", "isic"],
    ],
)
def test_bad_arguments_are_status_2(command, arguments):
    assert command(*arguments)[0] == 2


def test_failed_cells_are_status_1(command, finished):
    file = finished.write("bad.py", "from adapters import register\nregister('bad')(lambda probe: 1 / 0)")
    settings = ["--set", f"plugins=[{file}]", "--set", "explainers.bad={}"]
    status, out, _ = command("run", finished.suite, "--out", finished.out, *settings)
    assert status == 1
    assert "ZeroDivisionError" in out


def test_report_writes_the_same_leaderboard_again(command, finished):
    before = (finished.out / "leaderboard.tex").read_bytes()
    assert command("report", finished.out, "--format", "tex", "--out", finished.folder / "paper")[0] == 0
    assert (finished.folder / "paper/leaderboard.tex").read_bytes() == before


@pytest.mark.parametrize(
    ("what", "expected"),
    [
        ("explainers", "steps: 50"),
        ("metrics", "patch_size: 8"),
        ("models", "bcos_densenet121"),
        ("datasets", "isic2018"),
        ("suites", "demo"),
    ],
)
def test_list_gives_names_and_defaults(command, what, expected):
    assert expected in command("list", what)[1]


def test_help_and_report_import_no_torch_or_nibabel(finished):
    for arguments in (["--help"], ["report", finished.out]):
        command = [sys.executable, "-X", "importtime", "-m", "harness", *arguments]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert " cyclopts\n" in imports
        assert " torch\n" not in imports and " nibabel\n" not in imports


def test_the_readers_of_images_import_those_of_scans_only_for_a_scan():
    code = "import sys, harness.data.loaders.folder, harness.data.pixels.images; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"nibabel", "pydicom", "scipy.ndimage"} & set(modules)
