from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from reports.statistics.comparisons import comparisons_of

EXPLAINERS = ["gradient", "gradcam", "integrated_gradients", "random"]
SHAPES = {"normal": lambda z: z, "skewed": np.exp, "hits": lambda z: 1.0 * (z > 0)}
RUNS = 400
NOISE = np.random.default_rng(0).normal(0, 0.01, (8, 12))


def across(run):
    return run.comparisons.query("model_a != model_b and explainer_a != ''")


@pytest.mark.parametrize(
    ("metric", "shape", "patients"),
    [
        *[("focus", "normal", 6), ("focus", "normal", 30), ("selectivity", "skewed", 14)],
        *[("rrs", "skewed", 8), ("focus", "hits", 10)],
    ],
)
def test_among_equal_explainers_at_most_5_runs_in_100_declare_any_difference(
    make_run, clustered, metric, shape, patients
):
    run = make_run({(model, e, metric): 0.5 for model in ("plain", "other") for e in EXPLAINERS})
    generator, false = np.random.default_rng(0), 0
    for _ in range(RUNS):
        values, groups = clustered(generator, patients, rows=9)
        matrix = replace(
            run.matrices[0], values=SHAPES[shape](values[1:] + values[0]), groups=groups, images=groups
        )
        matrix = replace(matrix, targets=np.full(matrix.values.shape, "NV"))
        false += (comparisons_of([matrix], [], run.study)["p_adjusted"] < 0.05).any()
    assert false <= stats.binom.ppf(0.99, RUNS, 0.05)


def test_each_metric_is_one_family_of_all_pairs_but_those_of_two_controls(make_run):
    scores = dict(
        zip(["gradient", "gradcam", "random", "edges"], NOISE[:4] + np.c_[[0.05, 0.01, 0, 0]], strict=True)
    )
    run = make_run(
        {("plain", e, metric): list(v) for e, v in scores.items() for metric in ("focus", "sparseness")}
    )
    assert ",".join(run.comparisons) == (
        "dataset,metric,model_a,explainer_a,model_b,explainer_b,difference,low,high,p_adjusted"
    )
    assert run.comparisons["metric"].value_counts().to_dict() == {"focus": 5, "sparseness": 1}
    for _, family in run.comparisons.groupby("metric"):
        best = family.sort_values("p_adjusted").iloc[0]
        raw = stats.ttest_rel(scores[best["explainer_a"]], scores[best["explainer_b"]]).pvalue
        assert best["p_adjusted"] == approx(len(family) * raw, rel=1e-6, abs=0)


def test_a_model_pays_for_having_more_explainers_to_pick_its_best_from(make_run):
    def p_with(count):
        cells = {("plain", f"e{i}", "focus"): list(NOISE[i] - i) for i in range(count)}
        run = make_run(cells | {("other", "e0", "focus"): list(NOISE[7] - 0.02)})
        return across(run)["p_adjusted"].item()

    assert p_with(4) == approx(4 * p_with(1))  # Last in Holm's order both times.


def test_a_model_must_beat_every_explainer_of_the_other(make_run):
    cells = {("plain", "gradient"): 1 + NOISE[0], ("other", "gradient"): 0.9 + NOISE[1]}
    cells["other", "gradcam"] = 0.8 + 100 * (NOISE[2] - NOISE[2].mean())
    assert (
        across(make_run({(*key, "focus"): list(v) for key, v in cells.items()}))["p_adjusted"].item() > 0.05
    )


def test_across_models_selectivity_is_the_gain_over_random_and_rrs_is_left_alone(make_run):
    levels = {("plain", "gradient"): 0.1, ("plain", "random"): 0.15, ("other", "gradient"): 0.5}
    levels["other", "random"] = 0.9
    values = {key: list(level + noise) for (key, level), noise in zip(levels.items(), NOISE, strict=False)}
    [row] = across(
        make_run({(*k, m): v for k, v in values.items() for m in ("selectivity", "rrs")})
    ).itertuples()
    assert (row.metric, row.model_a, row.difference) == ("selectivity", "other", approx(-0.35, abs=0.02))
    del values["other", "random"]
    assert across(make_run({(*key, "selectivity"): v for key, v in values.items()})).empty
