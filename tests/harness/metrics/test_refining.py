import numpy as np
import pytest
import torch

from harness.metrics import METRICS
from harness.metrics.faithfulness.selectivity import FIRST_POINTS, refined

PLACES = list(range(1, 785))


def sampled(curve):
    """The error of the mean height, and the places that were asked for."""
    asked = []
    known = refined(
        PLACES, lambda places: asked.extend(places) or torch.tensor(curve[np.array(places) - 1]), 0.01
    )
    return abs(np.trapezoid(list(known.values()), list(known)) - np.trapezoid(curve)) / 783, asked


def test_a_smooth_curve_takes_only_the_first_points():
    error, asked = sampled(np.exp(-np.linspace(0, 5, 784)))
    assert (error < 1e-3, len(asked)) == (True, FIRST_POINTS)


@pytest.mark.parametrize("place", [30, 400, 700])
def test_a_sudden_fall_is_found(place):
    assert sampled(1.0 * (np.arange(784) < place))[0] < 0.01


def test_jagged_curves_mostly_keep_the_tolerance_and_no_place_is_computed_twice():
    generator = np.random.default_rng(0)
    results = [sampled(0.5 + 0.1 * generator.normal(size=784)) for _ in range(100)]
    assert sum(error < 0.01 for error, _ in results) >= 93
    assert all(FIRST_POINTS < len(set(asked)) == len(asked) < 600 for _, asked in results)


@pytest.mark.parametrize(
    ("points", "tolerance", "screened"),
    [(None, None, 0.01), (None, 0.05, 0.05), (None, 0.001, 0.01), (500, None, 0.01), (65, None, None)],
)
def test_screening_never_asks_for_more_than_the_suite_does(points, tolerance, screened):
    options = METRICS["selectivity"].screened({"points": points, "tolerance": tolerance})
    assert options == {"points": points, "tolerance": screened}
