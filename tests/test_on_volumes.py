"""What is particular to volumes: their cells, defaults and imputer, and training on them."""

import numpy as np
import pytest
import quantus
import torch
from pytest import approx
from scipy.ndimage import gaussian_filter, sobel
from torch.testing import assert_close

import harness
from adapters import EXPLAINERS, Probe
from adapters.imputing import linear_fill
from adapters.maps import blurred
from adapters.options import suited_to
from harness.evaluation.selection import look_up_metric
from harness.metrics import METRICS
from harness.metrics.faithfulness.cell_drops import cell_numbers
from harness.metrics.planted.marks import MARKS, with_marks
from tests.networks import fresh, images
from tests.test_any_input import VOLUME, cnn, noise

SIZES = [(32, 48, 32), (128, 128, 128), (16, 256, 256)]


def test_the_cells_of_a_volume_are_64_boxes_each_beside_the_one_before():
    numbers = cell_numbers((8, 12, 16), 4, torch.zeros(3))
    assert numbers.flatten().bincount().tolist() == [2 * 3 * 4] * 64
    corners = torch.stack([(numbers == cell).nonzero()[0] for cell in range(64)]) // torch.tensor([2, 3, 4])
    assert corners.diff(dim=0).abs().sum(1).tolist() == [1] * 63


@pytest.mark.parametrize("size", SIZES)
def test_no_default_takes_more_passes_on_a_volume_than_on_an_image(size):
    for metric in METRICS.loaded():
        if metric.is_builtin and metric.workload:
            on_volume, on_image = (
                sum(metric.workload(look_up_metric(metric.name, {}, s)[1], s)) for s in (size, (224, 224))
            )
            assert on_image / 2 <= on_volume <= 1.5 * on_image, metric.name
    model = fresh("cnn3d", size=(8, 8, 8))
    for name in ("occlusion", "shapley_sampling", "kernel_shap", "rise", "lime", "partition_shap"):
        entry = EXPLAINERS[name]
        on_volume, on_image = (
            entry.cost_of(
                Probe(model, torch.zeros(1, 1, *s), torch.tensor([0])),
                entry.resolve(suited_to(s, entry.function, {})),
            ).forward
            for s in (size, (224, 224))
        )
        assert 300 <= on_volume <= on_image, name


def test_an_option_that_is_given_holds_on_a_volume_and_images_keep_their_defaults():
    assert look_up_metric("selectivity", {}, (128, 128, 128))[1]["patch_size"] == 16
    assert look_up_metric("selectivity", {"patch_size": 8}, (128, 128, 128))[1]["patch_size"] == 8
    assert look_up_metric("selectivity", {}, (512, 256))[1]["patch_size"] == 8


def test_what_is_only_2d_says_so():
    model, volume = cnn(VOLUME, 1), noise(1, VOLUME, 1)
    with pytest.raises(harness.Refusal, match="needs 2D images"):
        harness.explain("lime", model, volume, segments="quickshift")
    with pytest.raises(harness.Refusal, match="only 2D images"):
        harness.score("irof", volume, model=model, images=volume, segmentation_method="felzenszwalb")
    with pytest.raises(ValueError, match=r"B-cos RN18 reads only 2D images.*cnn3d"):
        fresh("bcos_resnet18", size=VOLUME)
    with pytest.raises(harness.Refusal, match="reads 2D images"):
        harness.explain("gradient", cnn(VOLUME[1:], 1), volume)


@pytest.mark.parametrize("size", [(5, 8, 7), (6, 15)])
@pytest.mark.parametrize("share", [0.3, 0.95])
def test_linear_filling_solves_the_system_as_a_dense_solver_does(size, share):
    image, hidden = images(1, size).double(), images(1, size, seed=1)[0, 0] < share
    points = torch.ones(size).nonzero()
    apart = (points[:, None] - points).abs()
    weights = (2.0 - apart).clamp(min=0).prod(-1).double().fill_diagonal_(0)
    system, unknown = (weights.sum(1).diag() - weights)[hidden.flatten()], hidden.flatten()
    exact = torch.linalg.solve(system[:, unknown], -system[:, ~unknown] @ image[0, 0][~hidden])
    assert_close(linear_fill(image, hidden[None, None])[0, 0][hidden], exact, atol=2e-3, rtol=0)


def test_blur_and_edges_of_a_volume_are_scipys():
    volume = noise(1, VOLUME, 1)
    values = volume[0, 0].numpy()
    expected = gaussian_filter(values, 2, mode="mirror", radius=[7, 9, 9])
    assert blurred(volume, 19, 2)[0, 0].numpy() == approx(expected, abs=1e-5)
    expected = np.linalg.norm([sobel(values, axis, mode="nearest") for axis in range(3)], axis=0)
    assert harness.explain("edges", cnn(VOLUME, 1), volume)[0].numpy() == approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", MARKS)
@pytest.mark.parametrize("size", [(32, 48, 32), (40, 40, 8)])
def test_a_mark_changes_only_its_box_and_shows_its_form(kind, size):
    volume, other = torch.full((1, *size), 0.3), next(name for name in MARKS if name != kind)
    first, second = (
        with_marks(volume, (kind, other), (form, 0), torch.Generator().manual_seed(0)) for form in (0, 1)
    )
    differs, inside = (first.image != second.image)[0], torch.zeros(size, dtype=torch.bool)
    inside[first.boxes[0]] = True
    assert differs[inside].float().mean() > 0.2
    assert not differs[~inside].any() and not inside[first.boxes[1]].any()


def test_quantus_gives_its_own_numbers_for_a_volume_in_both_directions():
    model, volumes = cnn(VOLUME, 1), noise(2, VOLUME, 1)
    arrays = {"model": model, "x_batch": volumes.numpy(), "y_batch": np.array([0, 1]), "channel_first": True}
    maps = harness.quantus.explain_func("input_x_gradient")(model, volumes.numpy(), arrays["y_batch"])
    given = {"model": model, "images": volumes, "targets": [0, 1]}
    theirs = quantus.FaithfulnessEstimate(features_in_step=24 * 28, disable_warnings=True)
    assert harness.score(theirs, maps, **given).value.tolist() == approx(
        theirs(**arrays, a_batch=maps.copy()), abs=1e-3
    )
    ours = harness.quantus.metric("deletion", steps=4)
    assert ours(**arrays, a_batch=maps) == approx(
        harness.score("deletion", maps, steps=4, **given).value.tolist()
    )
