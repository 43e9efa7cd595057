import re

import pytest

from reports import Run

CELL = ("3", "gradient", "focus")


def test_text_stays_text_and_numbers_keep_every_digit(make_run):
    ids, values = ["007", "123456789e10", "NA", "-1"], [0.1 + 0.2, 1 / 3, 5e-324, -2.5]
    run = make_run({CELL: values}, images=ids)
    assert run.scores["image"].tolist() == run.scores["group"].tolist() == ids
    assert run.scores["value"].tolist() == values
    assert run.summary["model"].tolist() == run.task["model"].tolist() == ["3"]
    assert run.images.iloc[0].tolist() == ["007", "test", "NA", "1", True, "045"]
    assert run.predictions.iloc[0].tolist() == ["isic", "3", "007", "NA", "1", "0", False, 0.75, 0.25]


def test_only_errors_are_failures(make_run):
    run = make_run({CELL: [0.5, "zero_map", "error: out of\nmemory", "own_error"]})
    assert run.failures["status"].tolist() == ["error: out of\nmemory"]


def test_a_folder_that_is_no_finished_run_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"not a finished run.*no run\.json.*harness run"):
        Run(tmp_path)
    with pytest.raises(ValueError, match=r"typo: .*no such folder"):
        Run(tmp_path / "typo")


def test_a_newer_format_is_refused_before_anything_else_is_read(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 2}')
    with pytest.raises(ValueError, match=r"version 2 is newer.*Upgrade"):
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
