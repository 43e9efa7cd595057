from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import hypergeom

from reports.statistics.falls import subgroup_falls

STUDY = SimpleNamespace(models=["m"], dataset=SimpleNamespace(task="classification"))


def falls(correct, sites, groups=None):
    ids = [f"i{number}" for number in range(len(correct))]
    images = pd.DataFrame(
        {"image": ids, "split": "test", "group": groups or ids, "label": "a", "in_cohort": False}
    )
    predictions = images.assign(model="m", correct=np.array(correct, bool))
    return {fall.level: fall for fall in subgroup_falls(images.assign(site=sites), predictions, STUDY)}


def test_a_fall_between_sites_is_fishers_test_corrected_for_the_sites():
    found = falls([1] * 49 + [0] + [1] * 15 + [0] * 15, ["north"] * 50 + ["south"] * 30)
    assert found["south"][3:6] == (0.5, 0.98, 30)
    assert found["south"].p_adjusted == pytest.approx(2 * hypergeom.cdf(15, 80, 64, 30))
    assert (found["south"].is_shown, found["north"].is_shown) == (True, False)


def test_copies_of_a_patients_image_add_no_certainty():
    correct, sites = [1] * 9 + [0] + [1] * 6 + [0] * 4, ["north"] * 10 + ["south"] * 10
    copied = falls(correct * 10, sites * 10, [f"p{number}" for number in range(20)] * 10)
    assert copied["south"].p_adjusted == pytest.approx(falls(correct, sites)["south"].p_adjusted)
    assert falls(correct * 10, sites * 10)["south"].is_shown
    assert not copied["south"].is_shown
