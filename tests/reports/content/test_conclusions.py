import pandas as pd
import pytest

from reports import Run
from reports.content.cases import cases_of
from reports.content.conclusions import conclusions

FAVOURED = {"explainers": {"gradient": {"hides_pixels": True}}}


@pytest.mark.parametrize(
    ("scores", "changes", "advice", "reason", "step"),
    [
        ([0.1, 0.2] * 30, {}, "Use gradient.", "weakly: score 0.15", "medically sound"),
        ([0.5, 0.7] * 30, FAVOURED, "Use gradient, with caution.", "flatters it", "medically sound"),
        ([-0.1, 0.3] * 6, {}, "No explainer can be recommended yet.", "most promising", "cohort.limit"),
        ([0.3] * 3, {}, "No explainer can be recommended yet.", "Nothing can be tested on 3", "cohort.limit"),
        (
            ["no_effect"] * 9,
            {},
            "No explainer can be recommended yet.",
            "than rounding",
            "depends on the image",
        ),
        ([-0.02, 0.02] * 30, {}, "Use none of these explainers.", "next to nothing", "other explainers"),
    ],
)
def test_a_conclusion_says_what_to_use_how_sure_that_is_and_what_to_do(
    make_judged, scores, changes, advice, reason, step
):
    [conclusion] = conclusions(make_judged({("plain", "gradient", "added_faithfulness"): scores}, **changes))
    assert conclusion.advice == advice
    assert reason in " ".join(conclusion.certainty)
    assert step in conclusion.steps[0]


@pytest.mark.parametrize(
    ("row", "lines"),
    [
        (
            {"label": "NV", "predicted": "MEL", "correct": False, "p_MEL": 0.7, "p_NV": 0.3},
            ["Truth: NV", "Predicted: MEL (70%), wrong", "Explained: NV (30%)"],
        ),
        (
            {"label": "MEL|NV", "predicted": "MEL|NV", "correct": True, "p_MEL": 0.6, "p_NV": 0.9999},
            ["Truth: MEL and NV", "Predicted: MEL (60%) and NV (>99%)", "Explained: NV"],
        ),
        (
            {"label": "NV", "predicted": "", "correct": False, "p_MEL": 0.1, "p_NV": 0.001},
            ["Truth: NV", "Predicted: no finding, wrong", "Explained: NV (<1%)"],
        ),
    ],
)
def test_a_case_tells_truth_from_prediction_and_from_what_is_explained(make_judged, row, lines):
    run = make_judged({("plain", "gradient", "focus"): [0.5]})
    predictions = pd.DataFrame([{"dataset": "isic", "model": "plain", "image": "image0", "group": ""} | row])
    assert (
        cases_of(Run.in_memory(run.info, run.tables | {"predictions": predictions}), "plain")["image0"].lines
        == lines
    )


def test_a_recommendation_below_the_top_score_says_why_it_was_preferred(make_judged):
    cells = {
        ("plain", "gradient", "added_faithfulness"): [0.2, 0.41] * 20,
        ("plain", "gradcam", "added_faithfulness"): [0.4, 0.2] * 20,
        ("plain", "gradient", "max_sensitivity"): [0.8, 0.9] * 20,
        ("plain", "gradcam", "max_sensitivity"): [0.2, 0.1] * 20,
    }
    [conclusion] = conclusions(make_judged(cells))
    assert (conclusion.advice, conclusion.verdicts[0].explainer) == ("Use gradcam.", "gradient")
    assert conclusion.certainty[1] == "gradient may follow it as well, but gradcam is less shaken by noise."


def test_an_explainer_that_clears_the_margin_but_not_a_control_is_told_so(make_judged):
    scores = {"gradient": [0.2, 0.4] * 10, "edges": [0.4, 0.1] * 10}
    [conclusion] = conclusions(
        make_judged({("plain", e, "added_faithfulness"): s for e, s in scores.items()})
    )
    assert conclusion.verdicts[0].low > 0.2
    assert "not shown to beat a map made without the model" in conclusion.certainty[0]


def test_a_model_that_guesses_is_the_first_warning_and_the_first_step(make_judged):
    run = make_judged({("plain", "gradient", "added_faithfulness"): [0.3, 0.4] * 10})
    run.task_summary = pd.DataFrame([{"model": "plain", "score": "auc", "value": 0.52, "low": 0.45}])
    [conclusion] = conclusions(run)
    assert "chance" in conclusion.warnings[0]
    assert conclusion.steps[0].startswith("First improve the model")


@pytest.mark.parametrize(("level", "is_named"), [(0.6, True), (0.2, False)])
def test_an_explainer_that_hides_pixels_is_named_only_where_it_scores_higher(make_judged, level, is_named):
    scores = {"gradient": [level, level + 0.1] * 15, "gradcam": [0.4, 0.5] * 15}
    run = make_judged({("plain", e, "added_faithfulness"): own for e, own in scores.items()}, **FAVOURED)
    [conclusion] = conclusions(run)
    assert conclusion.advice == "Use gradcam."
    assert ("higher score of gradient is flattered" in " ".join(conclusion.certainty)) == is_named
