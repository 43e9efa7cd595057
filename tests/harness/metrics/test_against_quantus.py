"""Each fast metric beside the public call of bare Quantus, on the same random draws."""

import numpy as np
import pytest
import quantus
from pytest import approx

from harness.metrics.case import Mosaic
from harness.metrics.noise import Uniform, noisy_probe
from tests.harness.metrics.bare import KeepMask, captum_map
from tests.networks import classifier_of, images, linear, small_cnn

QUIET = {"disable_warnings": True, "return_aggregate": False}
COSTLY = {
    "selectivity": {"patch_size": 3},
    "faithfulness_correlation": {"runs": 9, "pixels": 20},
    "max_sensitivity": {"samples": 7},
    "relative_representation_stability": {"samples": 7},
}


def arguments(case, image=None):
    body, x = case.model.network.body, (case.image if image is None else image)[None].numpy()
    return {
        "model": body,
        "x_batch": x,
        "y_batch": np.array([1]),
        "a_batch": captum_map(body, x, [1]),
        "device": "cpu",
    }


def replayed_noise(case, samples):
    copies = iter(noisy_probe(case, range(samples), Uniform(0.05)).images)
    return lambda arr, **_: next(copies).reshape(arr.shape).numpy()


@pytest.mark.parametrize("patch_size", [4, 5, 7])
def test_selectivity(make_case, score, patch_size):
    case = make_case()
    (curve,) = quantus.Selectivity(patch_size, perturb_baseline=0.0, **QUIET)(**arguments(case), softmax=True)
    expected = np.trapezoid(curve) / (len(curve) - 1)
    assert score("selectivity", case, patch_size=patch_size).value == approx(expected, rel=1e-4)


def test_faithfulness_correlation(make_case, score):
    case = make_case()
    given = arguments(case)
    given |= {"model": KeepMask(given["model"], case.image).eval(), "x_batch": np.ones_like(given["a_batch"])}
    np.random.seed(case.seed("pixel sets"))
    (expected,) = quantus.FaithfulnessCorrelation(nr_runs=12, subset_size=30, perturb_baseline=0.0, **QUIET)(
        **given
    )
    assert score("faithfulness_correlation", case, runs=12, pixels=30).value == approx(expected, abs=1e-4)


def test_max_sensitivity(make_case, score):
    case = make_case()
    metric = quantus.MaxSensitivity(nr_samples=12, perturb_func=replayed_noise(case, 12), **QUIET)
    (expected,) = metric(**arguments(case), explain_func=captum_map)
    assert score("max_sensitivity", case, samples=12).value == approx(expected, rel=1e-4)


def test_relative_representation_stability_without_a_floor(make_case, score):
    case = make_case()
    metric = quantus.RelativeRepresentationStability(
        12, perturb_func=replayed_noise(case, 12), layer_names=["5"], **QUIET
    )
    (expected,) = metric(**arguments(case), explain_func=captum_map)
    assert score("relative_representation_stability", case, samples=12, floor=0).value == approx(
        expected, rel=1e-2
    )


@pytest.mark.filterwarnings("ignore:divide by zero", "ignore:Ratio is smaller")
def test_the_bridged_metrics(make_case, score):
    mask, mosaic = images(1)[0, 0] > 0.6, Mosaic(images(1, 32)[0], (True, False, True, False))
    case = make_case(mask=mask, mosaic=lambda: mosaic)
    inside = quantus.AttributionLocalisation(positive_attributions=True, abs=False, **QUIET)
    expected = {
        "sparseness": quantus.Sparseness(**QUIET)(**arguments(case)),
        "complexity": quantus.Complexity(**QUIET)(**arguments(case)),
        "attribution_localisation": inside(**arguments(case), s_batch=mask[None, None].numpy()),
        "focus": quantus.Focus(**QUIET)(**arguments(case, mosaic.image), custom_batch=[mosaic.is_target]),
    }
    assert {name: score(name, case).value for name in expected} == approx(
        {k: v[0] for k, v in expected.items()}, abs=1e-5
    )


@pytest.mark.parametrize("link", ["softmax", "sigmoid"])
@pytest.mark.parametrize("explainer", ["gradcam", "random"])
@pytest.mark.parametrize("name", COSTLY)
def test_engine_quantus_gives_the_same_value(make_case, score, name, explainer, link):
    case = make_case(explainer, model=classifier_of(small_cnn(), link=link))
    fast, bridged = (score(name, case, engine=engine, **COSTLY[name]) for engine in ("harness", "quantus"))
    assert fast.status == bridged.status == "ok"
    assert fast.value == approx(bridged.value, rel=1e-3, abs=1e-5)


def test_bare_quantus_underrates_an_exact_map_and_we_do_not(make_case, score):
    case = make_case(model=classifier_of(linear()))
    np.random.seed(0)
    (bare,) = quantus.FaithfulnessCorrelation(subset_size=30, perturb_baseline=0.0, **QUIET)(
        **arguments(case)
    )
    assert bare < 0.8
    assert score("faithfulness_correlation", case, pixels=30).value == approx(1, abs=1e-4)


@pytest.mark.parametrize("name", ["selectivity", "faithfulness_correlation"])
def test_a_list_of_baselines_averages_the_scores_in_both_engines(make_case, score, name):
    case, baselines = make_case(), ["blur", "noisy_linear"]
    first, second = (score(name, case, baseline=baseline, **COSTLY[name]).value for baseline in baselines)
    assert first != approx(second, rel=1e-3)
    for engine in ("harness", "quantus"):
        both = score(name, case, engine=engine, baseline=baselines, **COSTLY[name])
        assert both.value == approx((first + second) / 2, rel=1e-3)
