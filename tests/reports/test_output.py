import subprocess
import sys

import pandas as pd
import pytest

from reports import Run, print_leaderboard, write_reports

CELL = ("plain", "gradient", "focus")


def test_reports_are_written_where_asked_and_repeat_exactly(make_study, tmp_path):
    run = make_study(["bcos"], ["gradient", "bcos"])
    first, second = write_reports([run], tmp_path / "a"), write_reports([Run(run.folder)], tmp_path / "b")
    assert [path.name for path in first] == ["summary.csv", "leaderboard.md", "leaderboard.tex"]
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]


def test_two_runs_of_one_data_set_stay_apart_in_the_summary(make_run, tmp_path):
    runs = [
        make_run({CELL: 0.25}, name="small"),
        make_run({CELL: 0.5}, name="large"),
        make_run({CELL: 1}, "Herlev"),
    ]
    summary = pd.read_csv(write_reports(runs, tmp_path, [])[0], index_col="dataset")
    assert summary["value"].to_dict() == {"isic (small)": 0.25, "isic (large)": 0.5, "herlev": 1}


def test_a_bad_request_is_refused_before_anything_is_written(make_run, tmp_path):
    with pytest.raises(ValueError, match=r'"pdf".*md, tex'):
        write_reports([make_run({CELL: 0.5})], tmp_path / "out", ["md", "pdf"])
    with pytest.raises(ValueError, match="at least one"):
        write_reports([], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_run_without_scores_still_reports_its_task(make_run, tmp_path, capsys):
    scores = make_run({CELL: 0.5}).folder / "scores.csv"
    scores.write_text(scores.read_text().splitlines(keepends=True)[0])
    runs = [Run(scores.parent)]
    print_leaderboard(runs)
    assert "76.7" in capsys.readouterr().out
    assert all("76.7" in path.read_text(encoding="utf-8") for path in write_reports(runs, tmp_path)[1:])


def test_importing_reports_loads_neither_torch_nor_scipy():
    code = "import reports, sys; print(sorted({'torch', 'scipy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
