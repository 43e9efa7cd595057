"""Each command in a process of its own, beside the same call from Python with the libraries loaded."""

import subprocess
import sys
from itertools import count

import pytest

import harness
from reports import Run, write_reports
from tests.conftest import Project

COHORTS = {"small": 6, "large": 60}


@pytest.fixture(scope="module")
def project(tmp_path_factory, scale):
    project = Project(tmp_path_factory.mktemp(scale)).create()
    project.settings = [f"cohort.limit={COHORTS[scale]}", "dataset.images=360"]
    project.run(project.settings)
    return project


def command(*arguments):
    subprocess.run([sys.executable, "-m", "harness", *map(str, arguments)], check=True, capture_output=True)


@pytest.fixture
def folders(tmp_path):
    return (tmp_path / str(n) for n in count())


@pytest.mark.parametrize("name", ["run", "plan"])
def test_study(race, project, folders, name):
    flags = [f"--set={setting}" for setting in project.settings]
    race(
        f"`harness {name}` (`harness.{name}`)",
        ours=lambda: command(name, project.suite, "--out", next(folders), *flags),
        peer=lambda: getattr(harness, name)(project.suite, out=next(folders), set=project.settings),
        rounds=1,
        warm_up=False,
    )


@pytest.mark.parametrize("kind", ["md", "tex", "html"])
def test_report(race, project, folders, kind):
    race(
        f"`harness report --format {kind}` (`write_reports`)",
        ours=lambda: command("report", project.out, "--format", kind, "--out", next(folders)),
        peer=lambda: write_reports([Run(project.out)], next(folders), [kind]),
        rounds=1,
        warm_up=False,
    )
