import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

from reports.statistics.intervals import (
    jackknife,
    mean_interval,
    median_interval,
    score_interval,
    share_interval,
)


@pytest.fixture
def coverage(clustered):
    """Over 200 layouts of patients, with 50 draws of scores for each."""

    def measure(interval, patients, most, change=lambda values: values, truth=0):
        generator = np.random.default_rng(0)
        draws = (clustered(generator, patients, 50, most) for _ in range(200))
        found = [interval(change(values), groups) for values, groups in draws]
        return np.mean([(low <= truth) & (truth <= high) for _, low, high in found])

    return measure


@pytest.mark.parametrize("interval", [score_interval, median_interval])
@pytest.mark.parametrize("patients", [6, 8, 10, 14, 40])
@pytest.mark.parametrize("most", [1, 4])
def test_intervals_cover_the_truth_93_to_97_times_in_100(coverage, interval, patients, most):
    assert 0.93 <= coverage(interval, patients, most) <= 0.97


SKEWED = {
    "log-normal": (lambda z: np.exp(0.7 * z), np.exp(0.7**2 * 1.09 / 2)),
    "near 0": (lambda z: stats.norm.cdf(z - 1.2), stats.norm.cdf(-1.2 / np.sqrt(2.09))),
    "near 1": (lambda z: stats.norm.cdf(z + 1.2), stats.norm.cdf(1.2 / np.sqrt(2.09))),
    "not skewed": (lambda z: z + 10, 10),
}


@pytest.mark.parametrize("shape", SKEWED)
@pytest.mark.parametrize("patients", [6, 14, 40])
def test_the_mean_of_bounded_scores_is_covered_as_often(coverage, shape, patients):
    assert 0.93 <= coverage(score_interval, patients, 4, *SKEWED[shape]) <= 0.97


@pytest.mark.parametrize("patients", [14, 40])
def test_a_share_of_hits_is_covered(coverage, patients):
    truth = stats.norm.cdf(0.8 / np.sqrt(1.09))
    assert 0.93 <= coverage(share_interval, patients, 4, lambda values: 1.0 * (values < 0.8), truth) <= 0.99


def test_symmetric_independent_scores_have_students_interval():
    values = np.array([1.0, 2, 4, 6, 8, 9])
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert np.ravel(mean_interval(values[None], np.arange(6))) == approx([5, *expected])


def test_the_error_is_that_of_leaving_each_patient_out(clustered):
    [values], groups = clustered(np.random.default_rng(1), 9)
    means = np.array([values[groups != patient].mean() for patient in range(9)])
    assert jackknife(values[None], groups).error == approx(np.sqrt(8 * np.mean((means - values.mean()) ** 2)))


def test_copies_of_a_patients_images_add_no_certainty(clustered):
    values, groups = clustered(np.random.default_rng(2), 20)
    copied = values.repeat(30, axis=1), groups.repeat(30)
    assert np.ravel(mean_interval(*copied)) == approx(np.ravel(mean_interval(values, groups)))
    assert np.ravel(median_interval(*copied)) == approx(np.ravel(median_interval(values, groups)), abs=0.15)


@pytest.mark.parametrize("interval", [mean_interval, median_interval, share_interval])
def test_an_interval_needs_five_groups_with_a_value_however_many_images(interval):
    values = np.tile(np.arange(100.0) % 2, (2, 1))
    values[0, :20] = np.nan
    assert np.isnan(interval(values, np.arange(100) // 20).low).tolist() == [True, False]


def test_symmetric_shares_have_students_interval_of_the_logit():
    values = np.array([0.01, 0.02, 0.5, 0.98, 0.99])
    reach = stats.t.ppf(0.975, 4) * stats.sem(values) / 0.5**2
    found = score_interval(values[None], np.arange(5))
    assert np.ravel(found) == approx([0.5, *special.expit([-reach, reach])])


def test_one_outlier_does_not_blow_the_interval_up_and_equal_scores_have_no_width():
    values = np.array([[0, 0, 0, 0, 0, 60], *(np.full(6, level) for level in (0, 0.5, 1, 3))])
    _, low, high = score_interval(values, np.arange(6))
    assert 0 < low[0] < 10
    assert high[0] == 120
    assert low[1:] == approx(values[1:, 0])
    assert high[1:] == approx(values[1:, 0])


def test_shares_near_one_have_the_mirrored_interval_of_those_near_zero():
    values = np.array([0, 0, 0, 0, 0.1])
    _, low, high = score_interval(np.array([values, 1 - values]), np.arange(5))
    assert (low[1], high[1]) == approx((1 - high[0], 1 - low[0]))
