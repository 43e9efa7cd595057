import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from reports.statistics.scores import Competitor, ScoreMatrix
from reports.statistics.verdict import verdicts_of

LOOKS = [32, 64, 128, 256]
ADDED = "added_faithfulness"


def around(level, images=64, deviation=0.1, seed=0):
    """Scores with exactly this mean and deviation."""
    return level + deviation * stats.zscore(np.random.default_rng(seed).normal(size=images), ddof=1)


def added(model="plain", **scores):
    return {(model, explainer, ADDED): values for explainer, values in scores.items()}


def verdicts(run):
    return dict(zip(run.verdict["explainer"], run.verdict["verdict"], strict=True))


def test_each_explainer_gets_one_of_three_verdicts_and_a_control_none(make_judged):
    cells = added(good=around(0.2), poor=around(0), close=around(0.075), random=around(0, seed=1))
    run = make_judged(cells)
    assert ",".join(run.verdict) == "dataset,model,explainer,verdict,value,low,high,images,images_needed"
    assert verdicts(run) == {"good": "informative", "poor": "uninformative", "close": "undecided"}
    assert run.verdict["images_needed"].notna().tolist() == [False, False, True]


def test_a_run_without_the_metric_has_an_empty_verdict(make_judged):
    empty = make_judged({("plain", "gradient", "focus"): around(0.5)}).verdict
    assert empty.empty
    assert empty.dtypes.equals(make_judged(added(gradient=around(0.5))).verdict.dtypes)


@pytest.mark.parametrize("looks", [[], LOOKS])
def test_the_interval_is_students_corrected_for_every_verdict_and_look(make_judged, looks):
    symmetric = 0.2 + np.linspace(-0.3, 0.3, 64)
    cells = added(a=symmetric, b=symmetric, random=0 * symmetric) | added("other", a=symmetric)
    row = make_judged(cells, cohort={"looks": looks}).verdict.iloc[0]
    expected = stats.ttest_1samp(symmetric, 0).confidence_interval(1 - 0.05 / 3 / (len(looks) or 1))
    assert row["low"] == approx(expected.low)
    assert expected.high < row["high"] < expected.high + 0.003


def test_patients_are_the_units(make_judged):
    cells = added(gradient=around(0.12, images=8).repeat(8))
    assert verdicts(make_judged(cells)) == {"gradient": "informative"}
    assert verdicts(make_judged(cells, groups=np.arange(64) // 8)) == {"gradient": "undecided"}


def test_an_explainer_must_be_above_each_control_on_the_same_images(make_judged):
    own = around(0.3, deviation=0.3)
    cells = added(gradient=own, random=0 * own)
    assert verdicts(make_judged(cells | added(edges=own - around(0.02, deviation=0.01, seed=1)))) == {
        "gradient": "informative"
    }
    [found] = make_judged(cells | added(edges=own + around(0.02, deviation=0.01, seed=1))).verdicts
    assert (found.verdict, found.rival_control, found.images_needed) == ("undecided", "edges", None)


def test_a_map_that_is_always_zero_is_uninformative(make_judged):
    assert verdicts(make_judged(added(gradcam=[0.0] * 32))) == {"gradcam": "uninformative"}


@pytest.mark.parametrize(
    ("lacking", "verdict", "cause"), [(32, "informative", ""), (33, "undecided", "no_effect")]
)
def test_where_most_images_have_no_value_the_cause_is_named(make_judged, lacking, verdict, cause):
    scores = ["too_few_cells"] + ["no_effect"] * (lacking - 1) + [*around(0.5, 64 - lacking)]
    [found] = make_judged(added(gradient=scores)).verdicts
    assert (found.verdict, found.cause, found.images, found.images_needed) == (
        verdict,
        cause,
        64 - lacking,
        None,
    )


def test_without_any_value_or_with_four_patients_nothing_is_decided(make_judged):
    nothing, few = make_judged(added(a=["no_effect"] * 4, b=around(0.5, 4))).verdicts
    assert (nothing.verdict, nothing.cause, few.verdict) == ("undecided", "no_effect", "undecided")
    assert 4 < few.images_needed < 32


def test_a_growing_cohort_keeps_the_classes_weights_when_a_rare_class_runs_out(make_judged):
    for common in (15, 31, 127):
        targets = ["rare"] * 2 + ["a", "b"] * common
        cells = added(gradient=[0.8] * 2 + [0.1, 0.3] * common)
        growing = make_judged(cells, targets=targets, cohort={"looks": LOOKS})
        assert growing.verdict["value"].item() == approx((2 * 0.8 + 15 * 0.1 + 15 * 0.3) / 32)
    fixed = make_judged(cells, targets=targets)
    assert fixed.verdict["value"].item() == approx(fixed.summary["value"].item())


def test_an_explainer_that_stopped_early_keeps_its_verdict_whatever_the_order_of_rows(make_judged):
    full = added(good=around(0.2, 128), poor=around(-0.1, 32), random=around(0, 128, seed=1))
    options = {"groups": np.arange(128) // 2, "targets": [*"aaaabbcc"] * 16, "cohort": {"looks": LOOKS}}
    early = make_judged({cell: values[:32] for cell, values in full.items()}, **options)
    late = make_judged(full, **options)
    pd.testing.assert_series_equal(early.verdict.iloc[1], late.verdict.iloc[1])
    shuffled = make_judged(full, tables={"scores": late.scores.sample(frac=1, random_state=0)}, **options)
    pd.testing.assert_frame_equal(shuffled.verdict, late.verdict)


def test_with_replicates_the_verdict_is_about_these_trainings(make_judged):
    seeds = {f"seed{n}": around(level, seed=n) for n, level in enumerate([0.1, 0.2, 0.3])}
    [found] = make_judged(added(gradient=seeds)).verdicts
    assert (found.verdict, found.value, found.images) == ("informative", approx(0.2), 64)
    assert found.over_trainings == approx(stats.t.interval(0.95, 2, 0.2, 0.1 / 3**0.5), abs=0.005)


def draw_cohort(generator, images, rare=(6, 14)):
    """Whole patients of 1 to 12 images, each from the class that has the fewest, until rare ones run out."""
    supply, held, classes, groups = np.array([np.inf, np.inf, *rare]), np.zeros(2 + len(rare)), [], []
    while len(groups) < images:
        chosen = np.where(held < supply, held, np.inf).argmin()
        size = int(min(generator.zipf(2.2), 12, supply[chosen] - held[chosen]))
        held[chosen] += size
        classes, groups = classes + [chosen] * size, groups + [len(groups)] * size
    return np.array(classes), np.array(groups)


def draw_scores(generator, means, groups, skewed=False):
    """A row for each mean, with a deviation of 0.2, of which half the variance is the patient's."""
    shape = len(means), groups.max() + 1
    noise = generator.gamma(4, 0.5, (2, *shape)) - 2 if skewed else generator.normal(size=(2, *shape))
    own = generator.normal(size=(len(means), len(groups)))
    return means + 0.2 * (noise[0][:, groups] + own) / 2**0.5


def judge(run, values, classes, groups):
    """The verdicts on these scores of the run's explainers, without the cost of building its tables."""
    targets = np.where(np.isnan(values), None, classes)
    competitors = [Competitor("plain", label) for label in run.study.explainers]
    matrix = ScoreMatrix(ADDED, run.study.metrics[ADDED], competitors, groups, groups, values, targets, False)
    return verdicts_of(run.scores[:0], matrix, run.study)


def grow(run, generator, truths, skewed=False, by_class=(0, 0, 0, 0)):
    """The last verdicts of a growing run. Its last explainer is a control that adds nothing."""
    classes, groups = draw_cohort(generator, LOOKS[-1])
    # The true mean gives the classes the shares of an even first look.
    offsets = np.array(by_class) - np.average(by_class, weights=[26 / 3, 26 / 3, 6, 26 / 3])
    values = draw_scores(generator, np.c_[[*truths, 0]] + offsets[classes], groups, skewed)
    for look in LOOKS:
        size = np.searchsorted(groups, groups[look - 1], "right")
        found = judge(run, values[:, :size], classes[:size], groups[:size])
        values[[*(v.verdict == "uninformative" for v in found), False], size:] = np.nan
        if all(v.verdict != "undecided" for v in found):
            break
    return found


def is_wrong(verdict, truth):
    return (verdict == "informative" and truth <= 0.05) or (verdict == "uninformative" and truth >= 0.1)


@pytest.mark.parametrize(("skewed", "by_class"), [(False, (0, 0, 0, 0)), (True, (0.1, 0.1, -0.1, -0.1))])
def test_at_most_5_growing_runs_in_100_have_a_wrong_verdict(make_judged, skewed, by_class):
    truths, generator = [0.05, 0.1, 0.05, 0.1, 0.45], np.random.default_rng(0)
    run = make_judged(added(**{label: [0.0] for label in [*"abcde", "random"]}), cohort={"looks": LOOKS})
    runs = [[v.verdict for v in grow(run, generator, truths, skewed, by_class)] for _ in range(120)]
    assert np.mean([any(map(is_wrong, found, truths)) for found in runs]) <= 0.05
    assert np.mean([found[-1] == "informative" for found in runs]) > 0.9


def test_a_map_that_is_zero_for_most_patients_is_not_dismissed_for_a_run_of_zeros(make_judged):
    few = make_judged(added(gradcam=[0.0] * 32), groups=np.arange(32) // 4, cohort={"looks": LOOKS})
    assert verdicts(few) == {"gradcam": "undecided"}


@pytest.mark.parametrize("truth", [0, 0.075, 0.14])
def test_half_the_cohorts_of_about_the_size_needed_are_decided(make_judged, truth):
    run, generator = make_judged(added(a=[0.0], random=[0.0])), np.random.default_rng(0)

    def trials(images):
        for _ in range(60):
            classes, groups = draw_cohort(generator, images, rare=())
            yield judge(run, draw_scores(generator, np.c_[[truth, 0]], groups), classes, groups)[0]

    needed = np.median([found.images_needed for found in trials(32) if found.images_needed])
    half, twice = (np.mean([v.verdict != "undecided" for v in trials(needed * k)]) for k in (0.5, 2))
    assert half < 0.5 < twice
