import numpy as np
import pytest
from pytest import approx

from reports.intervals import _weighted_medians, interval


def clustered(generator, patients):
    """Scores centred on zero, with one to four similar images a patient."""
    groups = np.repeat(np.arange(patients), generator.integers(1, 5, patients))
    return generator.normal(size=patients)[groups] + 0.3 * generator.normal(size=len(groups)), groups


@pytest.mark.parametrize(("summary", "patients"), [("mean", 10), ("mean", 40), ("median", 16)])
def test_intervals_cover_the_truth_about_95_times_in_100(summary, patients):
    generator = np.random.default_rng(0)
    intervals = [interval(*clustered(generator, patients), summary, seed=0) for _ in range(1000)]
    assert 0.93 <= np.mean([low <= 0 <= high for low, high in intervals]) <= 0.97


@pytest.mark.parametrize("images", [200, 3000])
def test_a_mean_of_many_independent_images_has_the_textbook_interval(images):
    values = np.random.default_rng(1).normal(5, 2, images)
    low, high = interval(values, np.arange(images), "mean", seed=0)
    assert high - low == approx(2 * 1.96 * values.std() / np.sqrt(images), rel=0.1)
    assert (high + low) / 2 == approx(values.mean(), abs=0.03)


@pytest.mark.parametrize("summary", ["mean", "median"])
def test_copies_of_a_patients_images_add_no_certainty(summary):
    values, groups = clustered(np.random.default_rng(2), 20)
    copied = interval(np.tile(values, 30), np.tile(groups, 30), summary, seed=0)
    assert copied == approx(interval(values, groups, summary, seed=0))


def test_an_interval_needs_five_groups_however_many_images():
    values = np.arange(100.0)
    assert np.isnan(interval(values, np.arange(100) % 4, "mean", seed=0)).all()
    assert np.isfinite(interval(values, np.arange(100) % 5, "mean", seed=0)).all()


def test_a_weighted_median_is_the_median_of_the_repeated_values():
    generator = np.random.default_rng(3)
    values, weights = np.sort(generator.normal(size=12)), generator.integers(0, 4, (200, 12))
    assert _weighted_medians(values, weights) == approx([np.median(np.repeat(values, w)) for w in weights])
