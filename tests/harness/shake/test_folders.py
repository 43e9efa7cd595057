"""Whose folder and whose files: nothing of the user's is lost, and nothing of an earlier suite stays."""

import shutil

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import harness
from harness import runner
from reports import Run, write_reports


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")


@pytest.mark.parametrize("name", ["out", "out/scores.csv", "out/store/results.sqlite"])
def test_a_run_refuses_a_folder_with_other_files(project, name):
    put(project.folder, name)
    before = contents(project.folder)
    assert "Choose a new or empty folder" in project.refusal(out=project.folder / "out")
    assert contents(project.folder) == before


def test_a_run_refuses_another_studys_folder(finished):
    before = contents(finished.out)
    assert 'holds the study "tiny"' in finished.refusal({"name": "other"})
    assert contents(finished.out) == before


def test_beside_a_run_a_second_run_and_a_report_are_refused_and_plan_works(finished, command, monkeypatch):
    export, seen = runner.export, []

    def meanwhile(*arguments):
        seen.extend([command("run", finished.suite, "--out", finished.out), command("report", finished.out)])
        assert not harness.plan(finished.suite, set={"metrics": ["deletion"]}, out=finished.out).steps
        export(*arguments)

    monkeypatch.setattr(runner, "export", meanwhile)
    assert finished.run({"metrics": ["deletion"]}).failures.empty
    assert [(status, "in use" in errors) for status, _, errors in seen] == [(2, True)] * 2


def test_what_left_the_suite_leaves_the_folder_and_the_users_files_stay(finished):
    own = ["notes.txt", "figures/mine.png", "maps/cnn/gradient/mine.npy", "models/mine.safetensors"]
    put(finished.out, *own)
    renamed = {"cnn": False, "new": {"arch": f"{finished.folder}/tiny.py:tiny", "init": "scratch"}}
    finished.run({"models": renamed, "metrics": ["sparseness"]})
    assert [(finished.out / name).read_text() for name in own] == ["mine"] * 4
    assert {file.stem for file in finished.out.glob("models/*")} == {"mine", "new"}
    assert [path.name for path in (finished.out / "maps/cnn").rglob("*")] == ["gradient", "mine.npy"]
    assert not (finished.out / "set-aside").exists()


def test_at_no_moment_do_old_files_lie_beside_new_ones(finished, monkeypatch):
    names = ["run.json", "scores.csv", "images.csv", "summary.csv", "leaderboard.md", "report.html"]
    moments, move = [], shutil.move

    def look():
        return {(name, file.read_bytes()) for name in names if (file := finished.out / name).exists()}

    old = look()
    monkeypatch.setattr(shutil, "move", lambda *paths: moments.append(look()) or move(*paths))
    finished.run({"cohort.limit": 2})
    assert len(moments) > len(names)
    assert not any(moment & old for moment in moments)
    assert all("run.json" not in dict(m) or {"scores.csv", "images.csv"} <= dict(m).keys() for m in moments)


def test_a_users_file_in_the_way_of_a_run_is_set_aside(finished, reference, capsys):
    own = ["table1.tex", "models/new.safetensors"]
    put(finished.out, *own)
    finished.run({"models.new": {"arch": f"{finished.folder}/tiny.py:tiny", "init": "scratch"}})
    assert list(contents(finished.out / "set-aside").values()) == [b"mine"] * 2
    assert "Moved table1.tex to" in capsys.readouterr().err
    assert all((finished.out / name).stat().st_size > len("mine") for name in own)


def test_editing_an_exported_map_does_not_reach_the_store(finished, reference):
    for file in (finished.out / "maps/cnn/gradient").iterdir():
        np.save(file, np.ones((32, 32), "float32"))
    assert_frame_equal(finished.run().scores, reference.scores)
    assert contents(finished.out / "maps") == contents(reference.folder / "maps")


def test_an_exported_file_that_the_suite_reads_stays(finished):
    weights, maps = finished.out / "models/cnn.safetensors", finished.out / "maps/cnn/gradient"
    settings = {"explainers": [{"precomputed": {"folder": maps}}], "metrics": ["sparseness"]}
    finished.run(settings | {"models.cnn": {"init": False, "weights": weights}})
    assert weights.exists()
    assert len(contents(maps)) == 3
    assert "Name a copy of the file" in finished.refusal({"models.cnn.init": weights})


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_report_does_not_overwrite_the_users_file(finished, command, is_edited):
    report = "report", finished.out, "--out", (paper := finished.folder / "paper")
    put(paper, "article.tex")
    if is_edited:
        assert command(*report)[0] == 0
    put(paper, "references.bib")
    before = contents(paper)
    status, _, errors = command(*report)
    assert (status, "references.bib would be overwritten" in errors) == (2, True)
    assert contents(paper) == before


def test_a_report_replaces_its_own_earlier_files(finished, command):
    report = "report", finished.out, "--out", (paper := finished.folder / "paper")
    command(*report)
    finished.run({"cohort.limit": 2})
    assert command(*report)[0] == 0
    assert (paper / "summary.csv").read_bytes() == (finished.out / "summary.csv").read_bytes()
    assert command(*report, "--anonymous", "--format", "md")[0] == 0
    assert not (paper / "report.html").exists()


def test_an_anonymous_report_leaves_nothing_that_shows_patients(finished, command):
    write_reports([Run(finished.out)], paper := finished.folder / "paper")
    put(paper, "report.html", "figures/gallery-cnn.png", "figures/mine.png")
    (paper / "figures/.drawn.json").write_text('{"gallery-cnn": ""}')
    report, before = ("report", finished.out, "--out", paper, "--anonymous", "--format=md"), contents(paper)
    status, _, errors = command(*report)
    assert (status, "report.html" in errors, contents(paper)) == (2, True, before)
    assert "gallery-cnn.png" in errors
    for name in ("report.html", "figures/gallery-cnn.png", "figures/.drawn.json"):
        (paper / name).unlink()
    assert command(*report)[0] == 0
    assert [file.name for file in (paper / "figures").iterdir()] == ["mine.png"]


def test_a_report_refuses_another_runs_folder(finished, command):
    other = shutil.copytree(finished.out, finished.folder / "other")
    status, _, errors = command("report", finished.out, "--out", other)
    assert (status, "holds another run" in errors) == (2, True)
