import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_1samp

from reports.statistics.patches import clusters_of


def pasted(flipped, chance=0.0, groups=None, cluster=1, model="m"):
    images = [f"i{number}" for number in range(len(flipped))]
    return pd.DataFrame(
        {"dataset": "d", "model": model, "class": "a", "cluster": cluster, "image": images, "hosts": 16}
        | {"group": groups or images, "flipped": flipped, "flipped_by_chance": chance}
    )


def test_the_test_is_students_of_flips_less_chance_against_a_fifth():
    flipped, chance = np.array([0.1, 0.9, 0.6, 0.8, 0.3, 1.0, 0.7]), np.array([0, 0.1, 0.2, 0, 0, 0.1, 0.3])
    expected = ttest_1samp(flipped - chance, 0.2, alternative="greater").pvalue
    assert clusters_of(pasted(flipped, chance))["p_adjusted"].item() == pytest.approx(expected)
    both = pd.concat(
        [pasted(flipped, chance), pasted(flipped, 1.0, cluster=2), pasted(flipped, chance, model="n")]
    )
    assert clusters_of(both)["p_adjusted"][[0, 2]].tolist() == pytest.approx([2 * expected, expected])


def test_many_patches_of_a_few_patients_are_not_tested():
    row = clusters_of(pasted([1.0] * 40, groups=list("abcd") * 10)).iloc[0]
    assert np.isnan(row["p_adjusted"])
    assert not row["suspect"]


def test_patches_that_all_flip_alike_are_suspect_only_well_above_a_fifth():
    assert [clusters_of(pasted([share] * 6))["suspect"].item() for share in (0.25, 1.0)] == [False, True]
