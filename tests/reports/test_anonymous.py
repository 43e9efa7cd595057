import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.cli import app
from reports import write_reports
from reports.anonymous import _classes_to_hide, anonymised

SECRETS = ["scan_", "Graz", "/home/smith", "data:image"]


@pytest.fixture
def run(make_thesis, amend, monkeypatch):
    """With a patient's traces wherever they could be. A figure is its chart as text."""

    def save(chart, paths):
        for path in paths:
            path.write_text(repr(chart).replace("PIL.Image", "data:image"))

    monkeypatch.setattr("reports.render.drawing.save", save)
    run = make_thesis()
    run.info["suite"]["dataset"] = {"root": "/home/smith"}
    run.info["explainers"]["gradcam"]["options"] = {
        "file": "/home/smith/x.npy",
        "steps": 77,
        "layer": "features",
    }
    run.info["models"]["plain"] |= {
        "weights": "ema of /home/smith/best",
        "preprocessing": "x/255, as in /home/smith/config",
        "inapplicable": {"rollout": "no attention in /home/smith/net.py"},
        "output": "logits/2",
        "layers": {"features": "features.norm5 (7×7)"},
    }
    (run.folder / "run.json").write_text(json.dumps(run.info))
    run.scores.loc[0, ["value", "status"]] = None, "error: cannot read scan_0.dcm"
    run.scores.loc[1, ["value", "status"]] = None, "scan_"
    return amend(run, scores=run.scores)


def leaks(folder):
    text = "".join(path.read_text(encoding="utf-8") for path in folder.rglob("*.*"))
    return [secret for secret in SECRETS if secret in text]


def test_an_anonymous_report_leaves_nothing_of_the_full_one_before_it(run, tmp_path):
    out = tmp_path / "out"
    write_reports([run], out)
    assert leaks(out) == SECRETS
    assert "holds the data set's images" in (out / "report.html").read_text(encoding="utf-8")
    summary = (out / "summary.csv").read_bytes()
    write_reports([run], out, ["md"], anonymous=True)
    assert leaks(out) == []
    assert (out / "summary.csv").read_bytes() == summary
    for kept in ("steps = 77", "logits/2", "features.norm5"):
        assert kept in (out / "methods.md").read_text(encoding="utf-8")


def test_in_a_runs_folder_it_gets_a_folder_to_itself_and_changes_nothing_else(run):
    paths = write_reports([run], run.folder, anonymous=True)
    assert all(path.is_relative_to(run.folder / "anonymous") for path in paths)
    assert leaks(run.folder / "anonymous") == []
    assert run.failures["status"].tolist() == ["error: cannot read scan_0.dcm"]


def test_the_command_prints_the_anonymous_leaderboard(run, capsys):
    app(["report", str(run.folder), "--anonymous", "--format", "md"])
    printed = "".join(capsys.readouterr())
    assert "Table 1" in printed
    assert [secret for secret in SECRETS if secret in printed] == []


@pytest.fixture
def clinic(make_run, amend, add_maps):
    """A run with these many patients in each class, of two images each, all in the cohort."""

    def make(patients, change=lambda scores: scores):
        labels = [name for name, count in patients.items() for _ in range(2 * count)]
        ids, groups = [f"i{i}" for i in range(len(labels))], [f"p{i // 2}" for i in range(len(labels))]
        generator = np.random.default_rng(0)
        cells = {("plain", e, "focus"): list(generator.random(len(ids))) for e in ("gradient", "gradcam")}
        counts = {name: 2 * count for name, count in patients.items()}
        run = make_run(cells, images=ids, groups=groups, dataset={"classes": [*patients]})
        run.info["cohort"]["classes"] = counts
        (run.folder / "run.json").write_text(json.dumps(run.info))
        rows = pd.DataFrame({"image": ids, "group": groups, "label": labels})
        run = amend(
            run,
            scores=change(run.scores.assign(target=labels * 2)),
            images=rows.assign(split="test", in_cohort=True),
            predictions=rows.assign(model="plain", predicted=labels, correct=True),
        )
        return add_maps(run, lambda _, number: np.random.default_rng(number).random((8, 8)))

    return make


def without(explainer, images):
    def change(scores):
        lost = (scores["explainer"] == explainer) & scores["image"].isin([f"i{i}" for i in images])
        return scores.assign(value=scores["value"].mask(lost), status=scores["status"].mask(lost, "zero_map"))

    return change


def test_a_rare_class_is_pooled_with_the_next_rarest_so_that_no_total_gives_it_away(clinic, tmp_path):
    run = clinic({"naevus": 9, "keratosis": 6, "sarcoma": 2})
    files = write_reports([run], tmp_path / "out", ["md", "tex"], anonymous=True)
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    assert not re.search("sarcoma|keratosis", text)
    assert "naevus (18), other classes (16)" in text
    view = anonymised(run)
    pd.testing.assert_frame_equal(view.summary, run.summary)
    assert set(view.subgroups["level"]) == {"naevus"}
    assert set(view.shortcuts.table["class"]) == {"", "naevus"}
    assert view.task_summary.dropna(subset="value")["score"].tolist() == ["accuracy"]


def test_classes_of_five_patients_lose_nothing(clinic):
    run = clinic({"naevus": 5, "sarcoma": 5})
    view = anonymised(run)
    for name in ("summary", "subgroups", "comparisons", "task_summary"):
        pd.testing.assert_frame_equal(getattr(view, name), getattr(run, name))
    pd.testing.assert_frame_equal(view.shortcuts.table, run.shortcuts.table.query("region != 'outside_mask'"))


def test_a_class_is_also_rare_where_few_of_its_patients_have_a_value(clinic):
    rows = anonymised(clinic({"a": 5, "b": 6, "c": 7}, without("gradcam", range(8)))).subgroups
    assert rows.groupby("explainer")["level"].sum().to_dict() == {
        "": "abc",
        "gradient": "abc",
        "gradcam": "c",
    }


def test_a_value_of_four_patients_is_withheld(clinic, tmp_path):
    run = clinic({"a": 10}, without("gradcam", range(12)))
    summary = pd.read_csv(
        write_reports([run], tmp_path / "out", [], anonymous=True)[0], index_col="explainer"
    )
    assert summary["value"].isna().to_dict() == {"gradient": False, "gradcam": True}


def test_no_paired_difference_isolates_the_image_that_one_explainer_lacks(clinic):
    run = clinic({"a": 10}, without("gradcam", [3]))
    (one, other), (difference,) = run.summary["value"], run.comparisons["difference"]
    assert 20 * one - 19 * (other + difference) == pytest.approx(run.scores["value"][3])
    rows = anonymised(run).comparisons
    assert rows[["difference", "low", "high"]].isna().all(axis=None)
    assert rows["p_adjusted"].equals(run.comparisons["p_adjusted"])


def test_only_curves_of_the_whole_cohort_are_kept(clinic, amend):
    run = clinic({"a": 5}, without("gradcam", [3]))
    run = amend(run, curves=run.scores.dropna().assign(curve="map", repeat=0, x=0))
    assert set(anonymised(run).curves["explainer"]) == {"gradient"}


def test_a_test_split_of_two_patients_shows_no_number(clinic, tmp_path):
    write_reports([clinic({"a": 1, "b": 1})], tmp_path, anonymous=True)
    for name in ("summary", "comparisons", "task_summary", "subgroups", "shortcuts"):
        assert pd.read_csv(tmp_path / f"{name}.csv").select_dtypes("number").isna().all(axis=None)
    assert "too small to describe" in (tmp_path / "leaderboard.md").read_text(encoding="utf-8")


@given(st.dictionaries(st.sampled_from("abcdef"), st.sets(st.integers(0, 20), min_size=1), min_size=1))
def test_what_is_shown_and_what_is_left_over_both_have_five_patients(population):
    hidden = _classes_to_hide([population])
    assert all(len(groups) >= 5 for name, groups in population.items() if name not in hidden)
    if hidden and hidden != population.keys():
        assert len(set().union(*(population[name] for name in hidden))) >= 5
