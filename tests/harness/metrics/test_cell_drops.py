"""`added_faithfulness` and `single_deletion`, on models whose exact maps are known."""

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.stats import spearmanr
from torch.nn import functional

from adapters import EXPLAINERS, Probe, register
from adapters.methods.controls import HELD_OUT
from harness.metrics import METRICS, Case
from harness.metrics.case import ImageContext
from harness.metrics.faithfulness.cell_drops import cell_numbers, partial_correlation
from model_zoo.fast.incremental import SMALL_SIDE
from tests.networks import classifier_of, images, linear, small_cnn

SIZE, TARGET = 32, 1


def scene(seed):
    """A dark blob near the middle of a mottled ground, as a lesion is."""
    noise = images(2, SIZE, seed)
    mottled = functional.interpolate(noise[:1, :, :6, :6], SIZE, mode="bilinear")
    along = torch.linspace(-2, 2, SIZE)
    blob = (-((along[:, None] - noise[1, 0, 0, 0] + 0.5) ** 2 + along**2)).exp()
    return (0.4 + 0.3 * mottled + 0.3 * noise[1:]) * (1 - 0.6 * blob)


def context_of(model, seed=0, image=None):
    image = scene(seed) if image is None else image
    return ImageContext(Probe(model, image, torch.tensor([TARGET]), seeds=[seed], batch_size=32))


@pytest.fixture(scope="module")
def model():
    return classifier_of(linear(SIZE), size=SIZE)


def exact_map(context):
    """What each pixel gives the linear model's logit, and takes away when it turns black."""
    weights = context.probe.model.network.body[1].weight[TARGET].view(3, SIZE, SIZE)
    return (weights * context.probe.images[0]).sum(0)


@pytest.fixture
def scored(score):
    def scored(context, map_, metric="added_faithfulness", explainer="finished", sign="signed", **options):
        return score(metric, Case(context, explainer, {"sign": sign}, map_), **options)

    return scored


@pytest.mark.parametrize("metric", ["added_faithfulness", "single_deletion"])
def test_the_exact_map_scores_one_and_its_opposite_minus_one(model, scored, metric):
    context = context_of(model)
    for factor in (1e-20, 1, -3):
        found = scored(context, factor * exact_map(context), metric, baseline="black")
        assert found.value == approx(np.sign(factor), abs=1e-3)


def test_ever_more_noise_lowers_the_score_in_order(model, scored):
    def values(seed):
        context = context_of(model, seed)
        exact = context.probe.explain("integrated_gradients", steps=1, baseline="mean")[0]
        noise = torch.randn(SIZE, SIZE, generator=torch.Generator().manual_seed(seed)) * exact.std()
        return [scored(context, exact + amount * noise).value for amount in (0, 0.5, 1, 2, 4, 100)]

    means = np.mean([values(seed) for seed in range(16)], axis=0)
    assert means[0] > 0.9
    assert (np.diff(means) < -0.05).all(), means
    assert means[-1] == approx(0, abs=0.1)


@pytest.fixture
def mean_score(scored):
    def mean_score(contexts, name, metric="added_faithfulness"):
        return np.mean([scored(c, c.probe.explain(name)[0], metric, name).value for c in contexts])

    return mean_score


def test_blind_maps_score_about_zero(mean_score):
    """Each image has a model of its own, or one model's favourite places would not average out."""
    models = [classifier_of(linear(SIZE), size=SIZE) for _ in range(32)]
    for seed, model in enumerate(models):
        model.network.body[1].weight.data.normal_(generator=torch.Generator().manual_seed(100 + seed))
    contexts = [context_of(model, seed) for seed, model in enumerate(models)]
    for name in ("random", *HELD_OUT):
        assert mean_score(contexts, name) == approx(0, abs=0.08), name
    assert mean_score(contexts, "random", "single_deletion") == approx(0, abs=0.08)


def test_what_the_image_alone_tells_earns_nothing(mean_score):
    """The model likes the dark, and the middle is dark, so `centre` is faithful in the plain sense."""
    body = linear(SIZE)
    body[1].weight.data -= 0.01
    model = classifier_of(body, size=SIZE)
    contexts = [context_of(model, seed) for seed in range(8)]
    assert mean_score(contexts, "centre", "single_deletion") > 0.5
    assert mean_score(contexts, "centre") == mean_score(contexts, "edges") == 0


def test_partial_correlation_is_that_of_two_regressions_residuals():
    first, second, *features = np.random.default_rng(0).normal(size=(5, 40))
    design = np.stack([np.ones(40), *features], axis=1)
    residuals = [y - design @ np.linalg.lstsq(design, y)[0] for y in (first, second)]
    found = partial_correlation(*map(torch.tensor, (first, second, np.linalg.qr(design)[0])))
    assert found == approx(np.corrcoef(residuals)[0, 1])


@pytest.mark.parametrize("value", [0.0, 0.3])
def test_a_flat_map_is_a_measured_zero(model, scored, value):
    assert scored(context_of(model), torch.full((SIZE, SIZE), value))[:2] == (0, "ok")


def test_a_map_is_held_to_what_it_claims(scored):
    """The model reads pixels so far apart that no cell has two, so a cell's sum keeps its sign."""
    body, read = linear(SIZE), torch.zeros(3, SIZE, SIZE)
    read[:, 1::6, 1::6] = 1
    body[1].weight.data *= read.flatten()
    context = context_of(classifier_of(body, size=SIZE))
    exact = exact_map(context)

    def value(map_, **declared):
        return scored(context, map_, baseline="black", **declared).value

    assert value(exact.relu()) == value(exact.relu(), explainer="gradcam") == approx(1, abs=1e-3)
    assert (
        value(exact.abs(), sign="absolute") == value(exact.abs(), explainer="gradient") == approx(1, abs=1e-3)
    )
    assert value(exact.abs(), explainer="gradcam") < 0.8
    assert value(exact.abs(), explainer="input_x_gradient") < 0.5


def test_a_claim_that_the_values_contradict_is_an_error(model, scored):
    context = context_of(model)
    with EXPLAINERS.forgetting(__name__):
        register("mine", claims="magnitude")(lambda probe: probe.gradient)
        assert "negative values" in scored(context, exact_map(context), explainer="mine").status


def test_black_cells_are_left_out_and_too_few_give_no_value(model, scored):
    image, junk = scene(0), torch.zeros(SIZE, SIZE)
    image[..., :10, :], junk[:6] = 0, 100 * images(1, SIZE)[0, 0, :6]
    context = context_of(model, image=image)
    assert scored(context, exact_map(context) + junk).value == approx(
        scored(context, exact_map(context)).value
    )
    image[..., :26, :] = 0
    for map_ in (junk, 0 * junk):
        assert scored(context_of(model, image=image), map_)[:2] == (None, "too_few_cells")


def test_a_model_that_ignores_the_image_gives_no_value(scored):
    body = linear(SIZE)
    body[1].weight.data[TARGET] *= 1e-7
    context = context_of(classifier_of(body, size=SIZE))
    for map_ in (exact_map(context), torch.zeros(SIZE, SIZE)):
        assert scored(context, map_)[:2] == (None, "no_effect")


def test_a_grey_image_has_a_value(model, scored):
    context = context_of(model, image=scene(0)[:, :1].repeat(1, 3, 1, 1))
    assert scored(context, exact_map(context), baseline="black").value == approx(1, abs=1e-3)


def test_all_explainers_and_both_metrics_share_129_passes(scored, monkeypatch):
    context, counts, logits_of = context_of(classifier_of(small_cnn(), size=SIZE)), [], Probe.logits_of
    monkeypatch.setattr(
        Probe, "logits_of", lambda self, n, make: counts.append(n) or logits_of(self, n, make)
    )
    for metric in ("added_faithfulness", "single_deletion"):
        assert {scored(context, map_, metric).status for map_ in images(1, SIZE)[0]} == {"ok"}
    workload = METRICS["added_faithfulness"].workload({"baseline": None}, (SIZE, SIZE))
    assert sum(counts) == 129 == workload.forward_once


@pytest.mark.parametrize("shifts", [(-0.5, 0.49), (0, 0), (0.49, -0.5)])
def test_each_cell_lies_so_near_the_last_that_the_incremental_pass_applies(shifts):
    numbers = cell_numbers((128, 128), 8, torch.tensor(shifts))
    assert numbers.unique().tolist() == list(range(64))
    for cell in range(63):
        places = ((numbers == cell) | (numbers == cell + 1)).nonzero()
        assert (places.amax(0) - places.amin(0) < SMALL_SIDE * 128).all()


def test_the_published_single_deletion_is_spearman_over_sixteen_zeroed_patches(scored):
    model = classifier_of(small_cnn(), size=SIZE, mean=0.4, std=0.2)
    context, map_, drops = context_of(model), images(1, SIZE, 5)[0, 0], []
    encoded = context.probe.encoded
    for row, column in np.ndindex(4, 4):
        zeroed = encoded.clone()
        zeroed[..., 8 * row : 8 * row + 8, 8 * column : 8 * column + 8] = 0
        drops.append(float((model.network(encoded) - model.network(zeroed))[0, TARGET]))
    expected = spearmanr(map_.view(4, 8, 4, 8).sum((1, 3)).flatten(), drops).statistic
    assert scored(context, map_, "single_deletion", published=True).value == approx(expected)


def test_symmetric_relevance_gain_is_the_area_between_two_deletion_curves(model, scored):
    context = context_of(model)
    exact, options = exact_map(context), {"patch_size": 4, "steps": 16, "baseline": "black"}
    most_first, least_first = (scored(context, m, "deletion", **options).value for m in (exact, -exact))
    gain = scored(context, exact, "symmetric_relevance_gain", **options).value
    assert 0 < gain == approx(least_first - most_first)
