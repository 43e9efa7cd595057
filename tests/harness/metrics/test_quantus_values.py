"""Each further metric of Quantus beside bare Quantus where that is right, or else beside its formula."""

import numpy as np
import pytest
import quantus
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.stats import entropy, spearmanr
from skimage.metrics import structural_similarity

from adapters import Probe
from adapters.baselines import imputers
from harness.metrics import Case
from harness.metrics.case import ImageContext
from harness.metrics.maps import highest, ranks
from harness.metrics.noise import Gaussian, Uniform, noisy_probe
from harness.metrics.removal import pixel_steps
from model_zoo.randomising import cascade
from tests.harness.metrics.bare import bare, captum_map
from tests.networks import classifier_of, images, linear, small_cnn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MASK = images(1)[0, 0] > 0.6


def mean_height(curve):
    return np.trapezoid(curve) / (len(curve) - 1)


@pytest.mark.parametrize("abs", [False, True])
@pytest.mark.parametrize(
    ("name", "theirs", "options"),
    [
        ("pointing_game", "PointingGame", {}),
        ("top_k_intersection", "TopKIntersection", {"k": 30}),
        ("top_k_intersection", "TopKIntersection", {"k": 30, "concept_influence": True}),
        ("relevance_rank_accuracy", "RelevanceRankAccuracy", {}),
        ("auc", "AUC", {}),
    ],
)
def test_localisation(make_case, score, name, theirs, options, abs):
    case = make_case(mask=MASK)
    assert score(name, case, abs=abs, **options).value == approx(
        float(bare(theirs, case, abs=abs, **options))
    )


def test_auc_counts_a_tie_as_half(make_case, score):
    case = make_case(map_=(3 * images(1)[0, :2].sum(0)).floor(), mask=MASK)
    assert score("auc", case).value == approx(bare("AUC", case))


@given(st.integers(0, 999), st.integers(1, 500), st.integers(1, 256))
def test_the_highest_pixels_are_the_first_of_the_whole_order(seed, levels, count):
    map_ = (images(1, seed=seed)[0, 0] * levels).floor()
    assert highest(map_, count, seed).equal(ranks(map_, seed) < count)


def test_sensitivity_n_is_faithfulness_correlation_at_each_size(make_case, score):
    case, expected = make_case(), []
    for size in (64, 128, 192):
        np.random.seed(case.seed("regions"))
        expected.append(bare("FaithfulnessCorrelation", case, whole_pixels=True, nr_runs=7, subset_size=size))
    (curve,) = score("sensitivity_n", case, features_in_step=64, runs=7).curves
    assert curve.y == approx(expected, abs=1e-4)


def test_effective_complexity(make_case, score):
    expected = bare("EffectiveComplexity", make_case(), eps=0.2)
    assert 0 < score("effective_complexity", make_case(), eps=0.2).value == expected < 256


def test_iou(make_case, score):
    columns = torch.arange(16.0).expand(16, 16)
    case = make_case(map_=columns, mask=(columns >= 10) & (columns < 14))
    assert score("iou", case).value == approx(2 / 6)
    assert score("iou", case, threshold=0.5).value == approx(4 / 8)
    assert (
        score("iou", make_case(map_=-columns, mask=MASK), threshold=0.5).status == "no_positive_attribution"
    )


@pytest.mark.parametrize(
    ("name", "theirs", "options", "reduce"),
    [
        ("pixel_flipping", "PixelFlipping", {"features_in_step": 16}, mean_height),
        ("pixel_flipping", "PixelFlipping", {"features_in_step": 8, "abs": True}, mean_height),
        ("region_perturbation", "RegionPerturbation", {"patch_size": 5, "regions_evaluation": 7}, np.mean),
        (
            "region_perturbation",
            "RegionPerturbation",
            {"patch_size": 4, "order": "lerf"},
            lambda y: -y.mean(),
        ),
        ("faithfulness_estimate", "FaithfulnessEstimate", {"features_in_step": 8}, float),
        (
            "monotonicity_correlation",
            "MonotonicityCorrelation",
            {"features_in_step": 16, "nr_samples": 2},
            float,
        ),
        ("non_sensitivity", "NonSensitivity", {"features_in_step": 1, "eps": 1e-3}, float),
    ],
)
def test_hiding(make_case, score, name, theirs, options, reduce):
    case = make_case()
    expected = reduce(bare(theirs, case, whole_pixels=True, **options))
    ours = {key.replace("nr_", ""): "least_first" if x == "lerf" else x for key, x in options.items()}
    assert score(name, case, baseline="black", **ours).value == approx(expected, rel=1e-4)


def test_monotonicity_correlation_averages_its_draws_before_it_ranks(make_case, score):
    case = make_case()
    groups = pixel_steps(case, case.map.abs(), 16) == torch.arange(16).view(-1, 1, 1)
    clean = case.model(case.image[None]).softmax(1)[0, 1]
    draws = imputers(case.probe, {"name": "uniform", "draws": 3})
    changes = sum((case.model(imputer(groups)).softmax(1)[:, 1] - clean) ** 2 for _, imputer in draws)
    expected = spearmanr((groups * case.map.abs()).sum((1, 2)), changes).statistic
    assert score("monotonicity_correlation", case, features_in_step=16, samples=3).value == approx(expected)


@pytest.mark.parametrize("method", ["slic", "felzenszwalb"])
def test_irof(score, monkeypatch, method):
    image = torch.nn.functional.interpolate(images(1, 4), 32)
    probe = Probe(classifier_of(small_cnn()), image, torch.tensor([1]))
    case = Case(ImageContext(probe), "input_x_gradient", {}, probe.explain("input_x_gradient")[0])
    with pytest.raises(AssertionError, match="shape"):
        bare("IROF", case)
    ours, colour = score("irof", case, segmentation_method=method), image.mean((2, 3), keepdim=True).numpy()
    options = {
        "segmentation_method": method,
        "perturb_func": lambda arr, mask, **_: np.where(mask, colour, arr),
    }
    with pytest.raises(AttributeError, match="trapz"):
        bare("IROF", case, **options)
    monkeypatch.setattr(np, "trapz", np.trapezoid, raising=False)
    count = (
        quantus.helpers.utils.get_superpixel_segments(
            image[0].permute(1, 2, 0).double().numpy(), method
        ).max()
        + 1
    )
    assert ours.value == approx(1 - (count - bare("IROF", case, **options)) / (count - 1), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "theirs", "options"),
    [
        ("avg_sensitivity", "AvgSensitivity", {}),
        ("avg_sensitivity", "AvgSensitivity", {"abs": True, "normalise": True}),
        ("local_lipschitz_estimate", "LocalLipschitzEstimate", {}),
        ("relative_input_stability", "RelativeInputStability", {"floor": 0}),
        ("relative_output_stability", "RelativeOutputStability", {"floor": 0}),
    ],
)
def test_robustness_on_the_same_draws(make_case, score, name, theirs, options):
    case = make_case()
    copies = iter(
        noisy_probe(case, range(7), Gaussian(0, 0.025) if "lipschitz" in name else Uniform(0.05)).images
    )
    shared = {key: value for key, value in options.items() if key != "floor"}
    expected = bare(theirs, case, nr_samples=7, perturb_func=lambda **_: next(copies).numpy(), **shared)
    assert score(name, case, samples=7, **options).value == approx(
        expected, rel=1e-2 if "floor" in options else 1e-4
    )


def test_gaussian_noise_has_the_mean_and_deviation_asked_for(make_case):
    case = make_case()
    noise = noisy_probe(case, range(20), Gaussian(0.1, 0.02)).images - case.image
    assert (noise.mean(), noise.std(), (noise > 0.14).double().mean()) == approx((0.1, 0.02, 0.023), rel=0.15)


def test_continuity(score):
    probe = Probe(classifier_of(small_cnn()), (images(1) - 0.1).relu(), torch.tensor([1]))
    case = Case(ImageContext(probe), "input_x_gradient", {}, probe.explain("input_x_gradient")[0])
    assert score("continuity", case, steps=6).value == approx(bare("Continuity", case, nr_steps=6), rel=1e-4)


def test_random_logit_is_the_two_dimensional_ssim_with_another_class(make_case, score):
    case = make_case(model=classifier_of(small_cnn(2), classes=("no", "yes")))
    with pytest.raises(IndexError, match="out of bounds"):
        bare("RandomLogit", case)
    maps = captum_map(case.model, case.image.expand(2, -1, -1, -1).numpy(), [0, 1])[:, 0]
    maps /= np.abs(maps).max((1, 2), keepdims=True)
    expected = structural_similarity(*maps, data_range=np.ptp(maps))
    assert bare("RandomLogit", case, num_classes=2) != approx(expected, abs=0.01)
    assert score("random_logit", case).value == approx(expected, abs=1e-4)


def randomised_maps(case, copies):
    """(models, copies, H, W), the trained model first."""
    models = [case.model, *cascade(case.model, case.probe.suite_seed)]
    return np.stack([captum_map(model, copies.numpy(), [1] * len(copies))[:, 0] for model in models])


def correlations(maps):
    return [spearmanr(maps[0], other, axis=None).statistic for other in maps[1:]]


def test_mprt_leaves_the_trained_model_out_of_its_mean(make_case, score):
    case, one_layer = make_case(), make_case(model=classifier_of(linear()))
    last, mean = (
        bare("MPRT", one_layer, **{f"return_{way}_correlation": True}) for way in ("last", "average")
    )
    assert mean == approx((1 + last) / 2)
    maps = randomised_maps(case, case.image[None])[:, 0]
    result = score("mprt", case)
    assert result.curves[0].y == approx(correlations(np.abs(maps)), abs=1e-3)
    assert result.value == approx(np.mean(correlations(np.abs(maps))), abs=1e-3)
    assert score("mprt", case, abs=False, skip_layers=True).value == approx(correlations(maps)[-1], abs=1e-3)


def test_smooth_mprt_smooths_the_explainer_that_was_asked_for(make_case, score):
    case, asked = make_case(), []
    bare("SmoothMPRT", case, nr_samples=1, return_last_correlation=True, call={"explain_func": asked.append})
    assert not asked
    spread = 0.1 * float(np.ptp(case.image.numpy()))
    copies = noisy_probe(case, range(7), Gaussian(0, spread), "smoothing").images
    maps = randomised_maps(case, torch.cat([case.image[None], copies])).mean(1)
    assert score("smooth_mprt", case, samples=8).value == approx(
        np.mean(correlations(np.abs(maps))), abs=1e-3
    )
    assert score("smooth_mprt", case, samples=1).value == approx(score("mprt", case).value)


def test_efficient_mprt(make_case, score):
    case = make_case()
    before, *_, after = (entropy(np.histogram(m, 100)[0]) for m in randomised_maps(case, case.image[None]))
    assert score("efficient_mprt", case).value == approx((after - before) / before, abs=1e-3)
