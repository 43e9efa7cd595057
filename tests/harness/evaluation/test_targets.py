"""A regression's value and a segmentation's region, through `harness.explain` and `harness.score`."""

from collections import OrderedDict

import pytest
import torch
from pytest import approx
from scipy.ndimage import gaussian_filter
from torch import nn
from torch.nn import functional

import harness
from adapters import EXPLAINERS
from adapters.maps import smoothed
from adapters.methods.controls import HELD_OUT
from harness import Refusal
from harness.metrics import METRICS
from tests.networks import images
from tests.test_any_input import ALL_EXPLAINERS, ALL_METRICS, NO_MAP, NO_VALUE, few

SIZE = 32
PICTURES = images(3, SIZE, seed=4)
BOX = torch.zeros(3, SIZE, SIZE, dtype=torch.bool)
BOX[:, 5:22, 9:27] = True


def seeded(make, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return make().eval()


def block(channels, wider, stride=1):
    return nn.Sequential(nn.Conv2d(channels, wider, 3, stride, 1), nn.ReLU())


class UNet(nn.Module):
    def __init__(self, classes=3):
        super().__init__()
        self.top, self.down, self.bottom = block(3, 4), block(4, 4, 2), block(4, 6, 2)
        self.up, self.last, self.head = block(10, 4), block(8, 4), nn.Conv2d(4, classes, 1)

    def forward(self, x):
        top = self.top(x - 0.5)
        down = self.down(top)
        up = self.up(torch.cat([down, functional.interpolate(self.bottom(down), scale_factor=2)], 1))
        return self.head(self.last(torch.cat([top, functional.interpolate(up, scale_factor=2)], 1)))


class UNetSummedOverBox(UNet):
    """The same as a classifier."""

    def forward(self, x):
        return super().forward(x)[..., 5:22, 9:27].sum((2, 3))


def regressor(outputs=1):
    pooling = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return seeded(lambda: nn.Sequential(block(3, 6, 2), block(6, 8, 2), *pooling, nn.Linear(8, outputs)))


class Returning(nn.Module):
    def __init__(self, network, wrap):
        super().__init__()
        self.network, self.wrap = network, wrap

    def forward(self, x):
        return self.wrap(self.network(x))


def segmenter(network, **options):
    return harness.classifier(network, task="segmentation", **options)


def linear(classes, bias=False):
    """Its filters sum to zero, so that every class is predicted somewhere."""
    layer = seeded(lambda: nn.Conv2d(3, classes, 7, padding=3, bias=bias))
    layer.weight.data -= layer.weight.data.mean((1, 2, 3), keepdim=True)
    return layer


def exact_maps(layer, regions, channel):
    """x·w, w being the transposed convolution of the region."""
    weights = functional.conv_transpose2d(regions[:, None].float(), layer.weight.data[[channel]], padding=3)
    return (PICTURES * weights).sum(1)


TASKS = {
    "regression": (
        {"model": harness.classifier(regressor(), task="regression")},
        {"model": regressor(), "targets": 1},
    ),
    "segmentation": (
        {"model": segmenter(seeded(UNet)), "targets": 1, "regions": BOX[:2]},
        {
            "model": harness.classifier(
                seeded(UNetSummedOverBox), layers={"features": "bottom", "middle": "up"}
            ),
            "targets": 1,
        },
    ),
}
"""The arguments for each task, and for a classifier whose logit is that task's target."""


@pytest.mark.parametrize("name", ALL_EXPLAINERS)
@pytest.mark.parametrize("task", TASKS)
def test_every_explainer_gives_the_map_of_the_equal_classifier_or_does_not_apply(task, name):
    options = few(EXPLAINERS[name])
    own, equal = ({"images": PICTURES[:2], **arguments, **options} for arguments in TASKS[task])
    if name in NO_MAP[task]:
        with pytest.raises(Refusal, match="does not apply"):
            harness.explain(name, **own)
    else:
        maps, expected = harness.explain(name, **own), harness.explain(name, **equal)
        if task == "segmentation" and name in HELD_OUT:  # They know the region, as every explainer does.
            expected *= torch.tensor(gaussian_filter(BOX[0].float(), SIZE / 16, mode="mirror", truncate=3))
        assert (maps - expected).norm() <= 2e-3 * expected.norm()
        assert maps.any() or "cam" in name


@pytest.mark.parametrize("name", ALL_METRICS)
@pytest.mark.parametrize("task", TASKS)
def test_every_metric_gives_the_value_of_the_equal_classifier_or_a_reason(task, name):
    options = dict.fromkeys(METRICS[name].resolve({}).keys() & {"samples", "runs"}, 3)
    shared = {"images": PICTURES[:2], "masks": BOX[:2].roll(3, 1), "explainer": "input_x_gradient", **options}
    own, equal = (arguments | shared for arguments in TASKS[task])
    found = harness.score(name, **own)
    status = NO_VALUE[task].get(name, "ok")
    assert found["status"].tolist() == [status] * 2
    assert found["value"].isna().tolist() == [status != "ok"] * 2
    if status == "ok" and (task, name) not in UNLIKE_A_CLASSIFIER:
        assert found["value"].tolist() == approx(harness.score(name, **equal)["value"].tolist(), 5e-3, 1e-5)


UNLIKE_A_CLASSIFIER = {("segmentation", "added_faithfulness"), ("regression", "relative_output_stability")}
"""The region is regressed out too; and a classifier has two logits, −z and z, where the value is one."""


def test_a_linear_regression_is_explained_exactly_and_its_value_is_never_taken_for_a_probability():
    layer = seeded(lambda: nn.Linear(3 * SIZE**2, 1))
    network = Returning(nn.Sequential(nn.Flatten(), layer), lambda value: value[:, 0])
    model, exact = harness.classifier(network, task="regression"), PICTURES * layer.weight.view(3, SIZE, SIZE)
    maps = harness.explain("input_x_gradient", model, PICTURES, targets=[61.5, 40.2, 77.0])
    torch.testing.assert_close(maps, exact.sum(1).detach())
    scores = harness.score("added_faithfulness", maps, model=model, images=PICTURES, baseline="black")
    assert scores["value"].tolist() == approx([1] * 3, abs=1e-4)
    bounded = nn.Sequential(network, nn.Sigmoid())
    torch.testing.assert_close(
        harness.classifier(bounded, task="regression")(PICTURES)[:, 0], bounded(PICTURES)
    )


def test_of_several_values_the_one_that_is_named_is_explained():
    model = harness.classifier(network := regressor(2), task="regression", classes=["age", "weight"])
    maps = harness.explain("gradient", model, PICTURES, "weight")
    torch.testing.assert_close(maps, harness.explain("gradient", network, PICTURES, 1))
    with pytest.raises(Refusal, match="2 values"):
        harness.explain("gradient", model, PICTURES)


@pytest.mark.parametrize("classes", [1, 3])
def test_a_linear_segmentation_is_exactly_faithful_since_its_predicted_region_stays_fixed(classes):
    layer, target = linear(classes), min(classes, 2)
    logits, model = layer(PICTURES), segmenter(layer)
    regions = logits[:, 0] > 0 if classes == 1 else logits.argmax(1) == target
    assert 0.1 < regions.float().mean() < 0.9
    maps = harness.explain("input_x_gradient", model, PICTURES, target)
    torch.testing.assert_close(maps, exact_maps(layer, regions, classes - 1))
    for metric in ("added_faithfulness", "single_deletion", "completeness"):
        scores = harness.score(metric, maps, model=model, images=PICTURES, targets=target, baseline="black")
        assert scores["value"].tolist() == approx([1] * 3, abs=2e-3)
    # Noise moves the predicted region, and would move the gradient with it.
    noisy = harness.score("max_sensitivity", model=model, images=PICTURES, explainer="gradient", samples=3)
    assert noisy["value"].tolist() == approx([0] * 3, abs=1e-5)


@pytest.mark.parametrize(
    "map_", [BOX.float(), smoothed(BOX[:, None].float(), SIZE / 10)], ids=["sharp", "blurred"]
)
def test_the_region_itself_adds_nothing_though_it_predicts_the_drops(map_):
    layer = linear(1)
    layer.weight.data += 0.05
    arguments = {"model": segmenter(layer), "images": PICTURES, "regions": BOX, "baseline": "black"}
    assert harness.score("single_deletion", map_, **arguments)["value"].min() > 0.8
    assert harness.score("added_faithfulness", map_, **arguments)["value"].tolist() == [0] * 3


def test_relevance_starts_from_each_pixels_own_logit():
    layer = linear(2)
    maps = harness.explain(
        "lrp", segmenter(nn.Sequential(layer)), PICTURES, 1, regions=BOX, composite="epsilon"
    )
    assert (maps - (exact := exact_maps(layer, BOX, 1))).norm() < 1e-2 * exact.norm()


@pytest.mark.parametrize(
    ("classes", "wrap"),
    [
        (1, torch.sigmoid),
        (1, lambda logits: logits[:, 0]),
        (1, lambda logits: 1 / (1 + (-logits).exp())),
        (3, lambda logits: logits.softmax(1)),
        (3, lambda logits: logits.log_softmax(1)),
        (3, lambda logits: OrderedDict(aux=-logits, out=logits)),
        (3, lambda logits: [logits, logits[..., ::2, ::2], logits.mean((2, 3))]),
    ],
)
def test_the_logits_are_found_in_what_a_segmenter_returns(classes, wrap):
    maps = harness.explain("input_x_gradient", segmenter(Returning(linear(classes), wrap)), PICTURES, 1)
    expected = harness.explain("input_x_gradient", segmenter(linear(classes)), PICTURES, 1)
    torch.testing.assert_close(maps, expected, atol=1e-4, rtol=1e-3)


def test_coarse_logits_are_enlarged_and_cropped_ones_are_refused():
    coarse = nn.Sequential(linear(2), nn.AvgPool2d(4))
    expected = functional.interpolate(coarse(PICTURES), SIZE, mode="bilinear")
    torch.testing.assert_close(segmenter(coarse)(PICTURES), expected)
    maps = harness.explain("lrp", segmenter(coarse), PICTURES, 1, regions=BOX, composite="epsilon")
    torch.testing.assert_close(maps.sum((1, 2)), (expected[:, 1] * BOX).sum((1, 2)), atol=0.02, rtol=0.01)
    with pytest.raises(Refusal, match="which pixel"):
        segmenter(nn.Conv2d(3, 2, 7))(PICTURES)


def test_by_default_the_largest_class_beside_the_background_is_explained():
    layer = linear(3, bias=True)
    layer.bias.data = torch.tensor([0.15, 0, 0.1])
    areas = layer(PICTURES).argmax(1).flatten().bincount()
    assert areas[0] > areas[2] > areas[1]
    maps = harness.explain("gradient", segmenter(layer), PICTURES)
    torch.testing.assert_close(maps, harness.explain("gradient", segmenter(layer), PICTURES, 2))


def test_with_a_sigmoid_for_each_channel_regions_may_overlap():
    layer = linear(2)
    maps = harness.explain("input_x_gradient", segmenter(layer, link="sigmoid"), PICTURES, 0)
    torch.testing.assert_close(maps, exact_maps(layer, layer(PICTURES)[:, 0] > 0, 0))


def test_an_empty_region_has_no_value_and_says_why():
    layer = nn.Conv2d(3, 1, 1)
    layer.weight.data.fill_(1), layer.bias.data.fill_(-1.5)
    pictures = torch.stack([PICTURES[0], PICTURES[1] / 4, PICTURES[2]])
    scores = harness.score("added_faithfulness", PICTURES, model=segmenter(layer), images=pictures)
    assert scores["status"].tolist() == ["ok", "empty_region", "ok"]
    assert scores["value"].isna().tolist() == [False, True, False]
    with pytest.raises(Refusal, match="image 1, since the model predicts no pixel"):
        harness.explain("gradient", segmenter(layer), pictures)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (linear(2), {}, r'task="segmentation"'),
        (Returning(linear(2), lambda logits: {"out": logits, "aux": logits}), {}, r'task="segmentation"'),
        (Returning(linear(1), lambda logits: logits[:, 0]), {}, r'task="segmentation"'),
        (harness.classifier(linear(1), task="regression"), {}, r'task="segmentation"'),
        (segmenter(regressor()), {}, "no map"),
        (segmenter(linear(3), classes=["background", "lesion"]), {}, "background first"),
        (segmenter(Returning(linear(2), lambda logits: (logits, -logits))), {}, "unclear where"),
        (segmenter(linear(1)), {"targets": 0}, "0 is the background"),
        (segmenter(linear(1)), {"regions": BOX[:2]}, "regions: there are 3"),
        (regressor(), {"regions": BOX}, "regions: they need"),
    ],
)
def test_the_task_is_never_guessed(model, arguments, message):
    with pytest.raises(Refusal, match=message):
        harness.explain("gradient", model, PICTURES, **arguments)
