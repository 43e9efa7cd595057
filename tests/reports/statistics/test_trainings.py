from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from sklearn.metrics import roc_auc_score

from reports.statistics.comparisons import comparisons_of
from reports.statistics.intervals import mean_interval, median_interval
from reports.statistics.paired import compare_replicates
from reports.statistics.trainings import pooled, spread_of, widened

PATIENTS = 30
LAYOUTS = {
    "seeds": lambda groups: np.ones((3, len(groups)), bool),
    "folds": lambda groups: groups % 3 == np.c_[:3],
    "two seeds of three folds": lambda groups: groups % 3 == np.c_[:6] % 3,
}


def draw(generator, clustered, layout, between, rows):
    """Scores centred on zero. `between` is the deviation over trainings, and that over patients is 1."""
    by_patient, groups = clustered(generator, PATIENTS, rows)
    has = LAYOUTS[layout](groups)
    by_training = between * generator.normal(size=(rows, len(has), 1))
    noise = generator.normal(size=(rows, *has.shape))
    return np.where(has, by_patient[:, None] + by_training + noise, np.nan), groups


@pytest.mark.parametrize("summary", ["mean", "median"])
@pytest.mark.parametrize("between", [0, 0.3, 1, 5])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_intervals_cover_patients_and_trainings(clustered, layout, between, summary):
    replicates, groups = draw(np.random.default_rng(0), clustered, layout, between, 1500)
    interval = (mean_interval if summary == "mean" else median_interval)(pooled(replicates, summary), groups)
    _, low, high = widened(interval, spread_of(replicates, groups, summary))
    assert 0.93 <= np.mean((low < 0) & (high > 0)) < 1


@pytest.mark.parametrize("between", [0, 0.5, 5])
@pytest.mark.parametrize("layout", ["seeds", "folds"])
def test_equal_models_differ_at_most_5_times_in_100(clustered, layout, between):
    replicates, groups = draw(np.random.default_rng(0), clustered, layout, between, 1000)
    found = compare_replicates(0 * replicates[0], replicates, groups)
    assert np.mean(found.p < 0.05) <= 0.065
    assert np.mean((found.low > 0) | (found.high < 0)) <= 0.065


@pytest.mark.parametrize("between", [[1] * 5, [2, 0, 0, 0, 0]], ids=["all vary", "one varies"])
def test_among_equal_explainers_of_a_replicated_model_few_runs_declare_a_difference(
    make_judged, clustered, between
):
    run = make_judged({("plain", label, "focus"): by_seed(0, 0, 0) for label in "abcde"})
    generator, false = np.random.default_rng(0), 0
    for _ in range(100):
        replicates, groups = draw(generator, clustered, "seeds", np.reshape(between, (5, 1, 1)), 5)
        matrix = replace(run.matrices[0], values=pooled(replicates), replicates=replicates, groups=groups)
        matrix = replace(matrix, images=groups, targets=np.full(matrix.values.shape, "NV"))
        false += (comparisons_of([matrix], [], run.study)["p_adjusted"] < 0.05).any()
    assert false <= stats.binom.ppf(0.99, 100, 0.05)


def test_three_trainings_are_enough_to_show_a_plain_difference_among_many_explainers(make_judged):
    generator, levels = np.random.default_rng(0), {"random": 0, **{f"e{n}": 0.25 for n in range(9)}}
    cells = {
        ("plain", label, "own"): {seed: generator.normal(level, 0.2, 64) for seed in "abc"}
        for label, level in levels.items()
    }
    comparisons = make_judged(cells).comparisons
    assert (comparisons["p_adjusted"] < 0.05).tolist() == (comparisons["explainer_b"] == "random").tolist()


def by_seed(*levels):
    return {f"seed{number}": [level] * 12 for number, level in enumerate(levels)}


def test_where_only_the_trainings_vary_it_is_students_test_of_them(make_judged):
    first, second = (-5, 2, 4), (-9, -1, -2)
    run = make_judged({("plain", "a", "own"): by_seed(*first), ("plain", "b", "own"): by_seed(*second)})
    assert run.summary.loc[0, ["value", "low", "high", "images"]].tolist() == approx(
        [np.mean(first), *stats.ttest_1samp(first, 0).confidence_interval(), 12]
    )
    expected = stats.ttest_rel(first, second)
    assert run.comparisons.loc[0, ["low", "high", "p_adjusted"]].tolist() == approx(
        [*expected.confidence_interval(), expected.pvalue]
    )


@pytest.mark.parametrize(("metric", "rule"), [("focus", "value"), ("focus", "gain"), ("rrs", "value")])
def test_a_lucky_training_makes_no_model_the_winner(make_judged, metric, rule):
    def p_value(seeds):
        cells = {("plain", "gradient", metric): seeds, ("other", "gradient", metric): [0.5] * 12}
        cells |= {(model, "random", metric): [0.1] * 12 for model in ("plain", "other")}
        run = make_judged(cells, metrics={metric: {"across_models": rule}})
        return run.comparisons.query("model_a != model_b")["p_adjusted"].item()

    assert p_value(by_seed(0.7, 0.701, 0.702)) < 0.05 < p_value(by_seed(0.9, 0.5, 0.7))


def test_a_model_without_replicates_is_as_in_a_run_of_its_own(make_judged):
    scores = np.random.default_rng(0).random((2, 12))
    cells = {("plain", "a", "focus"): scores[0], ("plain", "b", "focus"): scores[1]}
    alone, beside = make_judged(cells), make_judged(cells | {("other", "a", "own"): by_seed(1, 2, 3)})
    pd.testing.assert_frame_equal(beside.summary[:2], alone.summary)
    pd.testing.assert_frame_equal(beside.comparisons, alone.comparisons)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_model_has_one_task_score_whose_interval_covers_its_trainings(make_judged, layout):
    generator, ids = np.random.default_rng(0), np.arange(600)
    has, sick = LAYOUTS[layout](ids), ids % 2 == 0
    predictions, task = [], []
    for number, own in enumerate(has):
        output = (number % 3 * (sick - 0.5) + generator.normal(size=600))[own]
        names = {"dataset": "isic", "model": "plain", "replicate": str(number)}
        label, said = (np.where(flags, "MEL", "NV") for flags in (sick[own], output > 0))
        columns = {
            "image": ids[own],
            "group": "",
            "label": label,
            "predicted": said,
            "correct": label == said,
        }
        predictions.append(pd.DataFrame(names | columns | {"p_MEL": output, "p_NV": -output}))
        scores = {"accuracy": np.mean(label == said), "auc": roc_auc_score(sick[own], output)}
        task.append(names | scores | {"balanced_accuracy": None, "f1": None, "images": own.sum()})
    tables = {"predictions": pd.concat(predictions), "task": pd.DataFrame(task)}
    cells = {("plain", "gradient", "focus"): {str(number): [0.5] for number in range(len(has))}}
    run = make_judged(cells, tables=tables, dataset={"classes": ["MEL", "NV"]})
    for score in ("accuracy", "auc"):
        [(value, low, high)] = run.task_summary.query("score == @score")[["value", "low", "high"]].values
        assert value == approx(tables["task"][score].mean())
        assert low == approx(stats.ttest_1samp(tables["task"][score], 0).confidence_interval().low, abs=0.01)
        assert value < high <= 1
    by_class = run.subgroups.query("metric == 'accuracy'")
    assert by_class["images"].tolist() == [300, 300]
    assert by_class["value"].mean() == approx(run.task_scores("accuracy").item())


def test_a_replicate_that_the_description_lacks_is_refused(make_judged):
    with pytest.raises(ValueError, match='replicate "seed1" of its model "plain" is not in run'):
        make_judged({("plain", "a", "own"): by_seed(1, 2)}, models={"plain": {"replicates": ["seed0"]}})
