import numpy as np
import pytest
from pytest import approx
from scipy import stats

from reports.statistics.paired import compare, holm


def test_independent_images_get_the_paired_t_test_on_those_that_both_have():
    one, other = np.random.default_rng(0).normal(size=(2, 12))
    one[0] = other[1] = np.nan
    found = compare(one, other[None], np.arange(12))
    assert found.p == approx(stats.ttest_rel(one[2:], other[2:]).pvalue)
    assert found.difference == approx(np.mean(one[2:] - other[2:]))


def test_medians_are_tested_on_logarithms_so_that_an_outlier_hides_nothing():
    other = np.exp(np.random.default_rng(0).normal(size=12))
    one = other * np.array([*np.linspace(2, 4, 11), 1000])
    found = compare(one, other[None], np.arange(12), "median")
    assert found.p == approx(stats.ttest_rel(np.log(one), np.log(other)).pvalue)
    assert found.difference == approx(np.median(one - other))
    assert found.p < 0.01 < compare(one, other[None], np.arange(12)).p


@pytest.mark.parametrize("summary", ["mean", "median"])
def test_a_constant_difference_is_only_as_sure_as_its_signs_and_rounding_is_none(summary):
    values = np.full(6, 0.3)
    found = compare(values, np.array([values - 0.1, values, values * (1 + 1e-7)]), np.arange(6), summary)
    assert found.p == approx([stats.binomtest(6, 6).pvalue, 1, 1])


def test_holm_by_hand():
    adjusted = holm(np.array([0.04, np.nan, 0.01, 0.03, 0.005, 0.9]))
    assert adjusted == approx([0.09, np.nan, 0.04, 0.09, 0.025, 0.9], nan_ok=True)
