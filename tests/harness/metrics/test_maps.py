import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.stats import spearmanr

from adapters import Undefined
from harness.metrics.maps import rank_profile, similarities
from tests.networks import images


def between(first, second):
    return similarities(rank_profile(first, [25, 10]), rank_profile(second, [25, 10]), [25, 10])


@given(st.integers(0, 999), st.integers(2, 40))
def test_spearman_is_scipys_with_ties(seed, levels):
    first, second, _ = (images(1, 20, seed)[0] * levels).floor()
    assert between(first, first + second)["spearman"] == approx(
        spearmanr(first.flatten(), (first + second).flatten()).statistic
    )


@given(st.integers(0, 999))
def test_overlap_without_ties_is_the_share_of_common_top_pixels(seed):
    first, second, _ = images(1, 20, seed)[0].double()
    tops = [set(map_.flatten().topk(100).indices.tolist()) for map_ in (first, first + second)]
    assert between(first, first + second)["top25"] == approx(len(tops[0] & tops[1]) / 100)


def test_empty_backgrounds_neither_agree_nor_hide_that_two_maps_are_the_same():
    left, right = torch.zeros(2, 40, 40)
    left[:4, :4], right[-4:, -4:] = images(1, 4)[0, :2]
    assert between(left, right)["top25"] == approx(0.25, abs=0.02)
    assert between(left, left) == approx({"spearman": 1, "top25": 1, "top10": 1})


def test_a_constant_map_has_no_ranks():
    with pytest.raises(Undefined, match="constant_map"):
        rank_profile(torch.tensor([[1.0, -1.0]]), signs="absolute")
