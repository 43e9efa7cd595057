import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from harness.metrics import METRICS
from harness.metrics.case import Mosaic
from harness.metrics.noise import Uniform, noisy_probe
from harness.metrics.removal import patch_numbers, removal_steps
from harness.metrics.robustness import relative_change
from tests.networks import classifier_of, images, linear, small_cnn

LEFT = (torch.arange(16) < 4).expand(16, 16)
TABLE_1 = [
    "selectivity", "faithfulness_correlation", "max_sensitivity", "relative_representation_stability",
    "sparseness", "complexity", "attribution_localisation",
]  # fmt: skip


@pytest.mark.parametrize("name", TABLE_1)
def test_a_zero_map_is_empty_with_its_reason(make_case, score, name):
    assert score(name, make_case(map_=torch.zeros(16, 16), mask=LEFT))[:2] == (None, "zero_map")


@pytest.mark.parametrize("value", [1.0, -1e-12])
def test_constant_and_negative_maps_are_scored_where_the_formula_is_defined(make_case, score, value):
    case = make_case(map_=torch.full((16, 16), value), mask=LEFT)
    assert score("sparseness", case).value == approx(0, abs=1e-9)
    assert score("complexity", case).value == approx(math.log(256))
    assert score("selectivity", case).status == "ok"
    assert score("faithfulness_correlation", case, pixels=9).status == "constant_attribution"
    inside = score("attribution_localisation", case)
    assert inside[:2] == ((approx(0.25), "ok") if value > 0 else (None, "no_positive_attribution"))


def test_negative_evidence_does_not_count_inside_the_mask(make_case, score):
    case = make_case(map_=torch.where(LEFT, 1e-9, -5.0), mask=LEFT)
    assert score("attribution_localisation", case).value == approx(1)


def test_what_an_image_lacks_is_its_status(make_case, score):
    assert score("attribution_localisation", make_case()).status == "no_mask"
    assert score("focus", make_case()).status == "no_mosaic"
    fixed = make_case(model=classifier_of(linear()), mosaic=lambda: Mosaic(images(1, 32)[0], (True,) * 4))
    assert score("focus", fixed).status == "fixed_input_size"


def test_a_blind_map_focuses_by_chance(make_case, score):
    case = make_case("centre", mosaic=lambda: Mosaic(images(1, 32)[0], (True, True, False, False)))
    assert score("focus", case).value == approx(METRICS["focus"].chance)


def test_the_exact_map_is_more_selective_than_its_opposite(make_case, score):
    exact = make_case(model=classifier_of(linear(), link="sigmoid"))
    maps = (exact.map, exact.probe.explain("random")[0], -exact.map)
    values = [score("selectivity", make_case(model=exact.model, map_=m), patch_size=2).value for m in maps]
    assert values[0] < values[1] < values[2]


def test_selectivity_reads_the_classifiers_own_link(make_case, score):
    body = linear(logits=1)
    torch.nn.init.zeros_(body[1].weight)
    torch.nn.init.constant_(body[1].bias, 1.0)
    case = make_case("centre", model=classifier_of(body, classes=("no", "yes"), link="sigmoid"))
    assert score("selectivity", case).value == approx(1 / (1 + math.exp(-1)))


def test_tied_patches_go_in_no_raster_order(make_case):
    steps = removal_steps(torch.ones(16, 16), 1, seed=0).float()
    assert steps[:8].mean() == approx(steps[8:].mean(), rel=0.25)


@given(st.integers(8, 40), st.integers(1, 7))
def test_the_patch_grid_is_centred(side, patch_size):
    widths = patch_numbers((side, side), patch_size)[0].bincount().tolist()
    assert set(widths[1:-1]) <= {patch_size}
    assert widths[0] - widths[-1] in (0, 1)


def test_noise_is_symmetric_and_not_clipped(make_case):
    case = make_case()
    copies = noisy_probe(case, range(20), Uniform(0.05)).images
    assert ((copies - case.image).min(), (copies - case.image).max()) == approx((-0.05, 0.05), abs=1e-3)
    assert copies.min() < 0


def test_the_floor_keeps_a_tiny_value_from_deciding():
    clean, noisy = torch.tensor([1e-9, 2**0.5]), torch.tensor([[1e-3, 2**0.5]])
    assert relative_change(clean, noisy, floor=0.01) == approx(0.1, rel=1e-4)
    assert relative_change(clean, noisy, floor=0) == approx(1e6, rel=1e-4)


@pytest.mark.parametrize("engine", ["harness", "quantus"])
def test_samples_that_change_the_prediction_are_left_out_and_counted(make_case, score, engine):
    body = small_cnn()
    body[-1].bias.data -= body(images(1, seed=3))[0].detach() - torch.tensor([0, 0.002, -9])
    case = make_case(model=classifier_of(body))
    changed = int((body(noisy_probe(case, range(20), Uniform(0.05)).images).argmax(1) != 1).sum())
    result = score("relative_representation_stability", case, samples=20, engine=engine)
    assert 0 < changed < 20
    assert (result.status, result.left_out) == ("ok", changed)


@pytest.mark.parametrize("name", TABLE_1[:4])
def test_the_batch_size_moves_no_score(make_case, score, name):
    one, many = (score(name, make_case(batch_size=size)).value for size in (1, 64))
    assert one == approx(many, rel=1e-3)
