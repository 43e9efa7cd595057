import numpy as np
import pandas as pd
import pytest
from scipy import stats

from reports import print_leaderboard, write_reports
from reports.anonymous import anonymised

ADDED = "added_faithfulness"
ADVICE, NEXT = "Recommendation for plain (ID 1)", "What to do next"
HIDING = {"explainers": {"occlusion": {"hides_pixels": True}}}


def scored(metric=ADDED, deviation=0.1, **levels):
    """64 scores of each explainer, with exactly this mean."""
    noise = stats.zscore(np.random.default_rng(0).normal(size=(len(levels), 64)), axis=1)
    rows = zip(levels.items(), noise, strict=True)
    return {("plain", label, metric): level + deviation * own for (label, level), own in rows}


def costs(**seconds):
    rows = [("isic", "plain", label, own, 3) for label, own in seconds.items()]
    return {"costs": pd.DataFrame(rows, columns=["dataset", "model", "explainer", "seconds", "images"])}


def said(run, topic=ADVICE):
    return " ".join(run.findings[topic])


def test_the_findings_start_with_one_recommendation_and_what_to_do_next(make_judged):
    run = make_judged(scored(gradient=0.2, gradcam=0.4, other=0.075, random=0))
    assert list(run.findings)[:3] == [ADVICE, NEXT, "What a verdict means"]
    best, close = run.verdict.iloc[1], run.verdict.iloc[2]
    assert said(run) == (
        f"Use gradcam. It is informative, with an added faithfulness of 0.400 ({best.low:.3f} to "
        f"{best.high:.3f}, from 64 images). It was chosen from 2 informative explainers. "
        "Shown to score lower: gradient."
    )
    assert f"a cohort.limit of about {close.images_needed} would decide other." in said(run, NEXT)
    assert "faithfulness" not in " ".join(run.findings.get("Model plain (ID 1)", []))


@pytest.mark.parametrize(
    ("further", "seconds", "chosen", "reason"),
    [
        ({}, {}, "a", "tie"),
        ({}, {"a": 1.5, "b": 1, "c": 1}, "a", "tie"),
        ({}, {"a": 9, "b": 1, "c": 0.1}, "b", "cost"),
        (scored("max_sensitivity", a=0.9, b=0.1, c=0), {"a": 1, "b": 9}, "b", "robustness"),
        (scored("max_sensitivity", a=0.1, b=0.9) | scored("planted", a=0.6, b=0.8, c=1), {}, "b", "planted"),
    ],
)
def test_equals_are_told_apart_by_planted_then_robustness_then_cost(
    make_judged, further, seconds, chosen, reason
):
    run = make_judged(scored(a=0.401, b=0.4, c=0.2) | further, tables=costs(**seconds))
    found = run.recommendations["plain"]
    assert (found.explainer, list(found.passed_over)) == (chosen, ["score", reason])


@pytest.mark.parametrize(("gradient", "chosen"), [(0.2, "gradient"), (0.07, "occlusion")])
def test_one_that_hides_pixels_is_marked_and_recommended_only_for_want_of_another(
    make_judged, tables, gradient, chosen
):
    run = make_judged(scored(occlusion=0.5, gradient=gradient), **HIDING)
    assert said(run).startswith(f"Use {chosen}.")
    assert "as the test does, which favours it" in said(run)
    verdicts, overview, *_ = tables(run)
    assert verdicts[0]["Explainer"].endswith("§")
    assert [f"<strong>{chosen}" in row["Explainer"] for row in verdicts].count(True) == 1
    assert "§" in overview[0]["Added ↑"]


@pytest.mark.parametrize(
    ("cells", "changes", "advice", "step"),
    [
        (scored(a=0, b=-0.1), {}, "every one is uninformative", "try other explainers"),
        (
            scored(deviation=0.15, a=0.075, b=0),
            {},
            "Undecided: a. Uninformative: b. The most promising is a",
            "set to auto",
        ),
        (
            scored(deviation=0.15, a=0.075),
            {"cohort": {"eligible": 64}},
            "yet",
            "Only 64 test images are eligible",
        ),
        (scored(a=0.3, edges=0.31), {}, "Undecided: a.", "a does no better than the control edges"),
        ({("plain", "a", ADDED): ["too_few_cells"] * 9}, {}, "status too_few_cells (", "Crop"),
        ({("plain", "a", ADDED): ["no_effect"] * 9}, {}, "status no_effect (", "more images will not help"),
    ],
)
def test_without_an_informative_explainer_it_says_why_and_what_to_do(
    make_judged, cells, changes, advice, step
):
    run = make_judged(cells, **changes)
    assert said(run).startswith("No explainer can be recommended")
    assert advice in said(run)
    assert step in said(run, NEXT)


def test_an_informative_explainer_is_not_marked_as_level_with_a_control(make_judged, tables):
    run = make_judged(scored(a=0.12, random=0.06, **{f"e{n}": 0 for n in range(3)}))
    against = run.comparisons.query("explainer_a == 'a' and explainer_b == 'random'")
    run.comparisons.loc[against.index, "p_adjusted"] = 0.06  # Holm's family is larger than the verdicts'.
    assert run.verdict["verdict"][0] == "informative"
    assert "°" not in tables(run, tested=True)[1][0]["Added ↑"]


def test_planted_is_said_to_be_of_twins_and_may_lack_values(make_judged):
    meaning = said(
        make_judged(scored(a=0.3) | {("plain", "a", "planted"): ["other"] * 9}), "What a verdict means"
    )
    assert "The twins are not your model" in meaning
    assert "no value on plain" in meaning


def test_every_report_has_the_verdicts_before_table_1(make_judged, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("reports.output.write_figures", lambda *_: [])
    cells = scored(gradient=0.3, gradcam=0, darkness=0) | scored("focus", gradient=0.5, gradcam=0.6)
    run = make_judged(cells, explainers={"darkness": {"kind": "control"}}, cohort={"looks": [32, 64]})
    files = {file.name: file.read_text(encoding="utf-8") for file in write_reports([run], tmp_path)}
    print_leaderboard([run])
    shown = [files[name] for name in ("leaderboard.md", "leaderboard.tex", "report.html")]
    for text in (*shown, run._repr_html_(), capsys.readouterr().out):
        assert text.index("Verdicts on ISIC") < text.index("Table 1:")
    assert "among 2 verdicts and 2 looks" in files["methods.md"]
    assert "gradient was informative; gradcam was uninformative" in files["methods.md"]
    assert pd.read_csv(tmp_path / "verdict.csv")["verdict"].tolist() == ["informative", "uninformative"]


def test_replicates_make_one_row_and_the_reports_say_what_is_covered(make_judged, tables, tmp_path):
    seeds = {cell: {"a": own, "b": own + 0.05, "c": own + 0.1} for cell, own in scored(gradient=0.3).items()}
    timed = costs(gradient=1)["costs"].iloc[[0, 0, 0]].assign(replicate=[*"abc"], seconds=[1, 2, 9])
    run = make_judged(seeds, tables={"costs": timed})
    [verdict], [overview], *_, [seconds] = tables(run)
    assert verdict["Interval"].count("[") == 2
    assert (overview["Model"], seconds["plain"]) == ("DN121<br>(3 trainings)", "2.00")
    assert "for these 3 trainings; over trainings too" in said(run)
    methods = (tmp_path / "out" / "methods.md").read_text(encoding="utf-8")
    assert "the choice of images and the randomness of training" in methods


@pytest.mark.parametrize(("rare", "is_shown"), [(2, False), (6, True)])
def test_an_anonymous_report_withholds_a_weighted_mean_that_would_isolate_a_rare_class(
    make_judged, markdown, rare, is_shown
):
    targets = ["sarcoma"] * rare + ["keratosis"] * 20 + ["naevus"] * (44 - rare)
    zeros = {("plain", "gradient", "focus"): ["zero_map"] * rare + [0.5] * (64 - rare)}
    alike = {("plain", label, "own"): [1] * rare + [n] * (64 - rare) for n, label in enumerate("ab")}
    run = make_judged(scored(gradient=0.4) | zeros | alike, targets=targets, cohort={"looks": [32, 64]})
    view = anonymised(run)
    assert view.verdict["verdict"].tolist() == ["informative"]
    assert view.verdict[["value", "low", "high"]].notna().to_numpy().tolist() == [[is_shown] * 3]
    assert said(view).startswith("Use gradient.")
    assert markdown(run).count("class sarcoma") == 2
    assert ("sarcoma" in markdown(view)) == is_shown
