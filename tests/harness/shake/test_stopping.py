"""A run that is killed, interrupted or out of room goes on where it was."""

import os
import random
import signal

import pytest
from pandas.testing import assert_frame_equal

from reports import Run
from tests.harness.shake.mishaps import Mishap, attempt, litter

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and a file size limit")


def arguments(project, *settings):
    return ["run", project.suite, "--out", project.out, *(f"--set={setting}" for setting in settings)]


def assert_ends_as_if_unbroken(project, reference, outcomes):
    outcomes = [*outcomes, last := attempt(arguments(project), None)]
    assert last.status == 0
    assert "damaged" not in "".join(outcome.errors for outcome in outcomes)
    assert_frame_equal(Run(project.out).scores, reference.scores, rtol=1e-3, atol=1e-3)
    weights = "models/cnn.safetensors"
    assert (project.out / weights).read_bytes() == (reference.folder / weights).read_bytes()
    assert not litter(project.out)
    finished = [work for outcome in outcomes for work in outcome.finished]
    assert len(finished) == len(set(finished)) > len(reference.scores) - len(outcomes)


def test_twenty_kills_lose_nothing_that_was_finished(project, reference):
    draw = random.Random(0).randint
    mishaps = [
        Mishap("kill", phase, draw(1, writes), draw(0, calls))
        for phase, times, writes, calls in [
            ("decoding", 1, 200, 10),
            ("training", 7, 4, 300),
            ("scoring", 6, 10, 100_000),
            ("exporting", 3, 60, 100),
            ("reporting", 3, 24, 100),
        ]
        for _ in range(times)
    ]
    outcomes = [attempt(arguments(project), mishap) for mishap in mishaps]
    assert [outcome.status for outcome in outcomes] == [-signal.SIGKILL] * 20
    assert {outcome.struck_in for outcome in outcomes} == {mishap.phase for mishap in mishaps}
    assert_ends_as_if_unbroken(project, reference, outcomes)


def test_ctrl_c_in_any_phase_says_how_to_go_on(project, reference):
    outcomes = []
    for phase in ("decoding", "training", "scoring", "exporting", "reporting"):
        outcomes.append(outcome := attempt(arguments(project), Mishap("interrupt", phase, 4)))
        assert (outcome.status, outcome.struck_in) == (130, phase)
        assert outcome.errors.endswith("Stopped. What was finished is kept: run the same command to go on.\n")
        assert not list(project.out.rglob(".partial*"))
    assert_ends_as_if_unbroken(project, reference, outcomes)


def assert_asks_for_room(outcome, project, file):
    assert outcome.status == 1, outcome.errors
    assert "Traceback" not in outcome.errors
    assert str(project.out / file) in outcome.errors
    assert outcome.errors.endswith("make room on the disk, then run the same command.\n")
    assert not list(project.out.rglob(".partial*"))


def test_a_full_disk_is_named_whichever_library_meets_it(project, reference):
    outcomes = []
    for phase, writes, room, file in [
        ("decoding", 9, 1000, "cache"),
        ("training", 3, 1000, "checkpoints"),  # torch
        ("training", 10, 1000, "store/weights"),  # safetensors
        ("training", 2, 1000, "store/results.sqlite"),
        ("scoring", 1, 4200, "store/maps"),  # NumPy, within its last buffer
        ("scoring", 6, 0, "store/results.sqlite"),
        ("exporting", 1, 1000, ""),
        ("exporting", 17, 100, ""),  # Pillow
        ("exporting", 30, 1000, ""),
        ("reporting", 1, 100, ""),
    ]:
        outcomes.append(attempt(arguments(project), Mishap("fill", phase, writes, room)))
        assert_asks_for_room(outcomes[-1], project, file)
    assert_ends_as_if_unbroken(project, reference, outcomes)


def test_a_full_disk_is_named_when_a_figure_meets_it(finished):
    mishap = Mishap("fill", "reporting", 26, 1000)
    assert_asks_for_room(attempt(arguments(finished, "metrics=[focus]"), mishap, figures=True), finished, "")


def test_a_full_disk_stops_a_retraining_and_keeps_its_epochs(finished):
    roar = arguments(finished, "metrics=[{roar: {percents: [40], explainers: [gradient]}}]")
    stopped = attempt(roar, Mishap("fill", "retraining", 9, 1000))
    assert_asks_for_room(stopped, finished, "checkpoints")
    assert [epoch for _, epoch in attempt(roar, None).finished] == [5, 6, *range(1, 7)]
    assert not litter(finished.out)
