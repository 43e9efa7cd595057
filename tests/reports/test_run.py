import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from reports import Run, write_reports

CELL = ("3", "gradient", "focus")


def test_text_stays_text_and_numbers_keep_every_digit(make_run):
    ids, values = ["007", "123456789e10", "NA", "-1"], [0.1 + 0.2, 1 / 3, 5e-324, -2.5]
    run = make_run({CELL: values}, images=ids)
    assert run.scores["image"].tolist() == run.scores["group"].tolist() == ids
    assert run.scores["value"].tolist() == values
    assert run.summary["model"].tolist() == run.task["model"].tolist() == ["3"]
    assert run.images.iloc[0].tolist() == ["007", "test", "NA", "1", True, "045"]
    assert run.predictions.iloc[0].tolist() == ["isic", "3", "", "007", "NA", "1", "0", False, 0.75, 0.25]


def test_only_errors_are_failures(make_run):
    run = make_run({CELL: [0.5, "zero_map", "error: out of\nmemory", "own_error"]})
    assert run.failures["status"].tolist() == ["error: out of\nmemory"]


def test_a_folder_that_is_no_finished_run_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"not a finished run.*no run\.json.*harness run"):
        Run(tmp_path)
    with pytest.raises(ValueError, match=r"typo: .*no such folder"):
        Run(tmp_path / "typo")


def test_a_newer_format_is_refused_before_anything_else_is_read(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(ValueError, match=r"version 99 is newer.*Upgrade"):
        Run(tmp_path)


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("run.json", lambda b: b[:40], "line 1"),
        ("run.json", lambda b: b"[]", "no format_version"),
        ("run.json", lambda b: b.replace(b"higher", b"up"), "metrics.focus.better"),
        ("scores.csv", lambda b: b[:-2], "cut short"),
        ("scores.csv", lambda b: b.replace(b"0.5", b"half"), "half"),
        ("scores.csv", lambda b: b.replace(b",ok", b""), "no status"),
        ("scores.csv", lambda b: b.replace(b",ok", b",ok,more"), "line 2"),
        ("scores.csv", lambda b: b.replace(b"gradient", b"other"), 'explainer "other"'),
        ("scores.csv", lambda b: b.replace(b"image1", b"image0"), "two rows"),
        ("task.csv", lambda b: b.replace(b"auc", b"roc"), 'no column "auc"'),
        ("images.csv", lambda b: b.replace(b"True", b"maybe"), "True or False"),
        ("images.csv", lambda b: b"\xff\xfe" + b, "utf-8"),
        ("left_out.csv", None, "No such file"),
    ],
)
def test_a_damaged_file_is_refused_with_its_name_the_cause_and_the_way_out(make_run, file, damage, cause):
    path = make_run({CELL: 0.5}).folder / file
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(ValueError, match=f"{re.escape(str(path))}: .*{cause}.*Run the suite again"):
        Run(path.parent)


def test_curves_pairs_and_costs_are_empty_where_a_run_has_none(make_run, make_thesis):
    bare, full = make_run({CELL: 0.5}), make_thesis()
    for name in ("curves", "pairs", "costs"):
        assert getattr(bare, name).empty
        assert dict(getattr(bare, name).dtypes) == dict(getattr(full, name).dtypes)


def test_an_error_in_a_pair_is_a_failure(make_thesis, amend):
    run = make_thesis()
    assert amend(run, pairs=run.pairs.replace("zero_map", "error: x")).failures["metric"].tolist() == [
        "alike"
    ]


@pytest.mark.parametrize(
    ("method", "stated", "rule"),
    [
        *[("deletion", None, "gain"), ("road", None, "never"), ("focus", None, "value")],
        *[("deletion", "value", "value"), ("own", "never", "never")],
    ],
)
def test_how_a_metric_compares_across_models_is_read_or_else_migrated(make_run, method, stated, rule):
    run = make_run(
        {CELL: 0.5}, metrics={"focus": {"method": method} | ({"across_models": stated} if stated else {})}
    )
    assert run.study.metrics["focus"].across_models == rule


def in_memory(run):
    """The same run from arrays, and from tables without their types."""
    keys, ids = run.scores[["model", "explainer", "image"]].values.tolist(), run.scores["image"].unique()
    return Run.in_memory(
        run.info,
        {name: table.astype(object).replace({"": None}) for name, table in run.tables.items() if len(table)},
        maps={tuple(key): run.maps.map(*key) for key in keys},
        cascades={("plain", "randomisation", "gradcam", "scan_0"): np.ones((3, 40, 40), np.float16)},
        thumbnails={image: np.array(run.maps.thumbnail(image)) for image in ids},
        masks={image: np.array(run.maps.mask(image)) > 0 for image in ids},
    )


def test_a_run_in_memory_has_the_tables_and_reports_of_the_stored_one(make_thesis, tmp_path, monkeypatch):
    monkeypatch.setattr("reports.output.write_figures", lambda *_: [])
    stored = make_thesis()
    run = in_memory(stored)
    assert run.folder is None
    for name, table in stored.tables.items():
        assert_frame_equal(run.tables[name], table)
    first, second = write_reports([stored], tmp_path / "a"), write_reports([run], tmp_path / "b")
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]
    assert pd.read_csv(write_reports([run, run], tmp_path / "c", [])[0])["dataset"].nunique() == 2


def test_a_table_in_memory_that_does_not_fit_is_refused_by_its_name(make_run):
    run = make_run({CELL: 0.5})
    with pytest.raises(ValueError, match=r'"scores".*no column "status"'):
        Run.in_memory(run.info, {"scores": run.scores.drop(columns="status")})
    with pytest.raises(ValueError, match='no table "score"'):
        Run.in_memory(run.info, {"score": run.scores})


def test_in_a_notebook_it_shows_findings_and_tables_and_names_stay_text(make_named, odd_name):
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(make_named(odd_name)._repr_html_())
    assert {odd_name, f"Findings on {odd_name}", "0.250"} <= set(texts)
    assert "table" in tags
    assert not tags & {"style", "script", "link", "html", "a", "img"}


def test_findings_and_figures_are_at_hand(make_bare):
    run = make_bare()
    assert "use gradcam" in run.findings["Model plain (ID 1)"][0]
    assert set(run.figures) == {"scores", "gallery-plain", "mean-maps"}
    assert run.figures["scores"]._repr_png_().startswith(b"\x89PNG")


def test_a_metric_of_the_whole_split_is_known_by_its_earlier_name(make_run):
    assert make_run({CELL: 0.5}, metrics={"focus": {"per": "cell"}}).study.metrics["focus"].per == "split"
