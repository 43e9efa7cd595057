"""Where bare Quantus gives a wrong value or none: first its fault, then the right value."""

import gc
import weakref

import numpy as np
import pytest
import quantus
import torch
from pytest import approx
from torch import nn

from adapters.options import defaults
from harness.metrics import METRICS
from tests.harness.metrics.bare import bare
from tests.networks import classifier_of, images, linear, small_cnn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LEFT = (torch.arange(16) < 4).expand(16, 16)
OF_THE_IMAGES_MAP = [
    name for name in METRICS.names() if METRICS[name].is_builtin and METRICS[name].per == "image"
]
OF_THE_IMAGES_MAP.remove("focus")
OF_THE_IMAGES_MAP.remove("planted")


@pytest.fixture
def exact(make_case):
    return make_case(model=classifier_of(linear(), link="sigmoid"))


def few(name):
    return {option: 3 for option in ("samples", "runs") if option in defaults(METRICS[name].function)}


@pytest.mark.parametrize("name", OF_THE_IMAGES_MAP)
def test_a_zero_map_has_a_status_and_no_odd_map_fails(make_case, score, name):
    def status(map_):
        return score(name, make_case(map_=map_, mask=LEFT), **few(name)).status

    assert status(torch.zeros(16, 16)) == ("ok" if name == "added_faithfulness" else "zero_map")
    reasons = {"ok", "constant_attribution", "constant_map", "no_positive_attribution", "one_segment"}
    assert {status(torch.ones(16, 16)), status(-1e-20 * images(1)[0, 0])} <= reasons


@pytest.mark.parametrize("name", ["faithfulness_estimate", "sensitivity_n", "monotonicity_correlation"])
def test_a_correlation_with_a_constant_has_no_value(make_case, score, name):
    deaf = linear()
    nn.init.zeros_(deaf[1].weight)
    assert (
        score(name, make_case("random", model=classifier_of(deaf)), **few(name)).status == "constant_output"
    )
    assert score(name, make_case(map_=torch.ones(16, 16)), **few(name)).status == "constant_attribution"


def test_whole_pixels_make_an_exact_map_perfect(exact, score):
    assert bare("FaithfulnessEstimate", exact, features_in_step=2, perturb_baseline=0.0) < 0.9
    assert score("faithfulness_estimate", exact, features_in_step=2).value == approx(1, abs=1e-4)


def test_sensitivity_n_needs_no_other_image(exact, score):
    with pytest.raises(ValueError, match="length at least 2"):
        bare("SensitivityN", exact, features_in_step=16)
    (curve,) = score("sensitivity_n", exact, features_in_step=64, runs=5).curves
    assert (curve.x, curve.y) == ([0.25, 0.5, 0.75], approx([1, 1, 1], abs=1e-4))


def test_an_exact_map_has_no_infidelity_in_any_unit(exact, make_case, score):
    assert bare("Infidelity", exact, n_perturb_samples=1, perturb_baseline=0.0) > 1e-3
    power = float(exact.map.view(4, 4, 4, 4).sum((1, 3)).square().mean())

    def value(factor, **options):
        case = make_case(model=exact.model, map_=factor * exact.map)
        return score("infidelity", case, patch_size=[4], **options).value / power

    assert [value(1), value(3), value(-1), value(3, rescale=False)] == approx([0, 0, 1, 4], abs=1e-4)


def test_monotonicity_brings_pixels_back(exact, make_case, score):
    assert bare("Monotonicity", make_case("random"), features_in_step=16)
    # The first step back only sets the start.
    helpful = (exact.map.flatten()[exact.map.abs().flatten().argsort()[:-1]] > -4e-6).double().mean()
    assert score("monotonicity", exact, features_in_step=1).value == approx(float(helpful), abs=0.005)


def test_region_perturbation_is_higher_for_the_exact_map(exact, make_case, score):
    assert quantus.RegionPerturbation.score_direction.value == "lower"
    for order in ("most_first", "least_first"):
        cases = (exact, make_case("random", model=exact.model))
        best, chance = (score("region_perturbation", case, patch_size=2, order=order).value for case in cases)
        assert best > chance


def test_completeness_allows_for_rounding(exact, make_case, score):
    assert not bare("Completeness", exact, perturb_baseline=0.0)
    values = [
        score("completeness", make_case(model=exact.model, map_=k * exact.map)).value for k in (1, 3, -1)
    ]
    assert values == approx([1, 0.5, 0], abs=1e-4)


def test_non_sensitivity_takes_steps_of_many_pixels(make_case, score):
    body = linear()
    body[1].weight.data.view(3, 3, 16, 16)[..., :4, :] = 0
    exact = make_case(model=classifier_of(body))
    with pytest.raises(ValueError, match="broadcast"):
        bare("NonSensitivity", exact, features_in_step=16)
    assert score("non_sensitivity", exact, features_in_step=16).value == 0
    assert score("non_sensitivity", make_case("random", model=exact.model), features_in_step=16).value == 4


def test_input_invariance_needs_no_bias_in_the_first_layer(make_case, score):
    body = small_cnn()
    body[0].bias = None
    model = classifier_of(body)
    with pytest.raises(TypeError, match="NoneType"):
        bare("InputInvariance", make_case(model=model))
    assert score("input_invariance", make_case("gradient", model=model)).value == approx(1, abs=1e-3)
    assert score("input_invariance", make_case(model=model)).value < 0.9
    assert score("input_invariance", make_case("lrp", model=model)).status == "rewritten_network"
    assert not model.network._forward_pre_hooks


def test_continuity_is_not_decided_by_the_shift_that_moves_nothing(make_case, score):
    def unsteady(inputs, **_):
        return 1 + 1e-6 * np.random.rand(1, 1, *inputs.shape[2:])

    assert bare("Continuity", make_case(), nr_steps=8, call={"explain_func": unsteady}) > 1e4
    assert score("continuity", make_case("random"), steps=8).value < 100


def test_a_constant_map_points_and_ranks_by_chance(make_case, score):
    top = LEFT.T
    assert bare("PointingGame", make_case(map_=(~top | (torch.arange(16) == 0)).float(), mask=top))
    cases = [make_case(map_=torch.ones(16, 16), mask=top) for _ in range(60)]
    for seed, case in enumerate(cases):
        case.probe.seeds = (seed,)
    for name in ("pointing_game", "top_k_intersection", "relevance_rank_accuracy"):
        assert np.mean([score(name, case).value for case in cases]) == approx(0.25, abs=0.12)


def test_a_weighted_hit_is_worth_less_in_a_large_mask(make_case, score):
    case = make_case(map_=LEFT.float(), mask=LEFT)
    with pytest.raises(TypeError, match="boolean array"):
        bare("PointingGame", case, weighted=True)
    assert score("pointing_game", case, weighted=True).value == 0.75


@pytest.mark.parametrize("options", [{"concept_influence": False}, {"concept_influence": True}])
def test_chance_follows_the_options(make_case, score, options):
    chance = METRICS["top_k_intersection"].chance_with(options)
    found = score("top_k_intersection", make_case("random", mask=LEFT), k=200, **options).value
    assert found == approx(0.25 if chance == "mask_share" else chance, rel=0.15)


def test_relevance_mass_accuracy_is_a_share(make_case, score):
    case = make_case(map_=torch.where(LEFT, 4.0, -1.0), mask=LEFT)
    assert bare("RelevanceMassAccuracy", case) == approx(4)
    assert score("relevance_mass_accuracy", case).value == approx(1)
    assert score("relevance_mass_accuracy", case, abs=True).value == approx(4 / 7)


def test_a_mask_of_everything_has_no_roc_curve(make_case, score):
    assert score("auc", make_case(mask=torch.ones(16, 16, dtype=torch.bool))).status == "full_mask"


def test_hiding_reads_the_classifiers_own_link(make_case, score):
    body = linear(logits=1)
    nn.init.zeros_(body[1].weight)
    nn.init.constant_(body[1].bias, 1.0)
    case = make_case("centre", model=classifier_of(body, classes=("no", "yes"), link="sigmoid"))
    assert score("pixel_flipping", case).value == approx(1 / (1 + np.exp(-1)))


def test_a_randomised_map_that_turns_constant_is_counted_not_scored(make_case, score, monkeypatch):
    case = make_case()
    maps = iter([images(1)[:, 0], *[torch.zeros(1, 16, 16)] * 9])
    monkeypatch.setattr(type(case), "explain", lambda *_: next(maps))
    some = score("mprt", case)
    assert some.left_out == len(case.model.layers.blocks) - 1 > 0
    assert some.value == some.curves[0].y[0]
    assert score("mprt", case).status == "constant_when_randomised"
    assert score("efficient_mprt", case).status == "constant_when_randomised"


def test_a_scored_image_is_freed(make_case, score):
    def is_kept(action):
        case = make_case()
        action(case)
        body = weakref.ref(case.model.network.body)
        del case
        gc.collect()
        return body() is not None

    assert is_kept(lambda case: bare("PixelFlipping", case, features_in_step=128))
    assert not is_kept(lambda case: score("selectivity", case, engine="quantus"))
