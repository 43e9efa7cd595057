import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from reports import Run, print_leaderboard, write_reports

CELL = ("plain", "gradient", "focus")


def test_reports_are_written_where_asked_and_repeat_exactly(make_run, tmp_path):
    run = make_run({CELL: [0.1, 0.2, 0.4, 0.3, 0.9]})
    first, second = write_reports([run], tmp_path / "a"), write_reports([Run(run.folder)], tmp_path / "b")
    assert " ".join(path.relative_to(tmp_path / "a").as_posix() for path in first) == (
        "summary.csv comparisons.csv task_summary.csv subgroups.csv shortcuts.csv patches.csv regions.csv "
        "verdict.csv "
        "leaderboard.md methods.md "
        "leaderboard.tex table1.tex tables/scores-plain.tex methods.tex references.bib report.html "
        "figures/scores.pdf figures/scores.png figures/scores.txt figures/scores.tex"
    )
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]


@pytest.mark.parametrize(
    ("cells", "changes"),
    [
        ({CELL: [0.5]}, {"dataset": {"multilabel": True}}),
        ({CELL: "no_mask", ("bcos", "bcos", "rrs"): "error: x"}, {}),
        ({("bcos", "random", "rrs"): 0.0, ("plain", "random", "selectivity"): 1e300}, {}),
        (
            {CELL: [0.5], ("plain", "gradcam", "focus"): [1]},
            {"images": [""], "metrics": {"focus": {"per": "cell"}}},
        ),
    ],
    ids=["one image", "no value", "only controls", "a value a cell"],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_degenerate_run_gets_every_report_and_no_advice(make_run, add_maps, tmp_path, cells, changes):
    run = add_maps(make_run(cells, **changes), lambda *_: np.zeros((40, 40)), masks=False)
    assert all(path.stat().st_size for path in write_reports([run], tmp_path / "out"))
    assert not re.search(r"\bnan\b|, use ", (tmp_path / "out" / "leaderboard.md").read_text(encoding="utf-8"))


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
    write_reports(runs, tmp_path)
    for file in ("leaderboard.md", "leaderboard.tex", "table1.tex", "report.html"):
        assert "76.7" in (tmp_path / file).read_text(encoding="utf-8")


def test_importing_reports_loads_no_heavy_library():
    code = "import reports, sys; print(sorted({'torch', 'scipy', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_writing_every_report_loads_no_torch(make_run, tmp_path):
    code = "import sys, reports as r; r.write_reports([r.Run(o := sys.argv[1])], o); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, make_run({CELL: 0.5}).folder], text=True)
    assert {"torch", "matplotlib"} & set(modules.split()) == {"matplotlib"}


@pytest.mark.parametrize("name", ["references.bib", "summary.csv", "figures/scores.png"])
@pytest.mark.parametrize("was_ours", [False, True])
def test_an_authors_file_is_never_overwritten(make_run, tmp_path, name, was_ours):
    run, paper = make_run({CELL: 0.5}), tmp_path / "paper"
    if was_ours:
        write_reports([run], paper)
    (paper / name).parent.mkdir(parents=True, exist_ok=True)
    (paper / name).write_text("my own")
    before = {file: file.read_bytes() for file in paper.rglob("*") if file.is_file()}
    with pytest.raises(ValueError, match=f"{name} would be overwritten"):
        write_reports([make_run({CELL: 0.6})], str(paper))
    assert {file: file.read_bytes() for file in paper.rglob("*") if file.is_file()} == before


def test_in_a_runs_folder_an_edited_report_is_set_aside_and_another_runs_folder_is_refused(make_run):
    run, other = make_run({CELL: 0.5}), make_run({CELL: 0.6})
    (run.folder / "methods.md").write_text("my own")
    write_reports([run], run.folder, ["md"])
    assert (run.folder / "set-aside/1/methods.md").read_text() == "my own"
    with pytest.raises(ValueError, match="holds another run"):
        write_reports([other], run.folder, ["md"])


def everything_said(runs, out, capsys, **options):
    files = write_reports(runs, out, **options)
    print_leaderboard(runs)
    texts = [file.read_text(encoding="utf-8") for file in files if file.parent == out]
    return " ".join(" ".join([*texts, capsys.readouterr().out, runs[0]._repr_html_()]).split())


@pytest.mark.parametrize("anonymous", [False, True])
@pytest.mark.parametrize(
    ("grouped_by", "group", "has_patients"),
    [([], "p", False), (["patient_id"], "scan_", True), (None, "scan_", False), (None, "p", True)],
)
def test_only_a_run_with_groups_speaks_of_patients(
    make_thesis, tmp_path, capsys, monkeypatch, grouped_by, group, has_patients, anonymous
):
    monkeypatch.setattr("reports.output.write_figures", lambda *_: [])
    run = make_thesis()
    run.info["dataset"]["grouped_by"] = grouped_by
    images = run.images.assign(group=[f"{group}{i}" for i in range(8)])
    run = Run.in_memory(
        run.info, run.tables | {"images": images}, maps={("plain", "gradient", "scan_0"): np.eye(4)}
    )
    assert (
        "patient" in everything_said([run], tmp_path / "out", capsys, anonymous=anonymous)
    ) == has_patients


@pytest.mark.parametrize("anonymous", [False, True])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_run_of_maps_only_has_its_gallery_and_task_scores(make_bare, tmp_path, capsys, anonymous):
    said = everything_said([make_bare(metrics=False)], tmp_path / "out", capsys, anonymous=anonymous)
    assert "The run has no metrics" in said
    assert "76.7" in said
    assert not re.search("Missing values|We report means|metric's cell|scores come from", said)
    assert (tmp_path / "out/figures/gallery-plain.png").exists() != anonymous


@pytest.mark.parametrize("anonymous", [False, True])
@pytest.mark.parametrize("metrics", [False, True])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_run_without_a_model_claims_nothing_about_one(make_bare, tmp_path, capsys, metrics, anonymous):
    run = make_bare(model=False, metrics=metrics)
    said = everything_said([run], tmp_path / "out", capsys, anonymous=anonymous)
    assert ("For localisation, use gradcam" in said) == metrics
    assert not re.search(
        r"AUC|Pretraining|The models were|got them right|1 classes|ID 1\)|ordinary model", said
    )
    assert (tmp_path / "out/figures/gallery-plain.png").exists() != anonymous
