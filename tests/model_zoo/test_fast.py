"""The plain network is the oracle, in double precision so that no ReLU tips over."""

from functools import cache

import pytest
import timm
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from adapters import Probe, register
from adapters.explainer import EXPLAINERS
from adapters.passes import input_gradient
from model_zoo.fast import Incremental, can_follow, fused
from model_zoo.fast.fusing import fuse
from model_zoo.weights.restoring import as_variant
from tests.networks import calibrated, classifier_of, fresh, images

SIZE = 75  # Odd, so that strides leave pixels unread.


def dense():
    return timm.models.DenseNet(growth_rate=4, block_config=(3, 2), num_classes=3)


class Unusual(nn.Module):
    """Steps that have no fast form, between some that do."""

    def __init__(self):
        super().__init__()
        self.first, self.dilated = nn.Conv2d(3, 4, 4, 2, 1), nn.Conv2d(4, 4, 3, padding=2, dilation=2)
        self.pool, self.last = nn.MaxPool2d(3, 2, 1), nn.Conv2d(8, 3, 3)

    def forward(self, x):
        x = self.pool(self.first(x))
        gated = x * x.mean((2, 3), keepdim=True).sigmoid()
        return self.last(torch.cat([x + 1, self.dilated(gated) + x], 1)).amax((2, 3))


def bcos(variant):
    model = fresh("bcos_resnet18", size=SIZE)
    model.network.body = as_variant(dense(), variant)
    return model


NETWORKS = {
    "dense": lambda: classifier_of(dense(), size=SIZE),
    "torchvision": lambda: classifier_of(torchvision.models.DenseNet(4, (2, 2), 8, num_classes=3), size=SIZE),
    "residual": lambda: classifier_of(timm.create_model("test_resnet", num_classes=3), size=SIZE),
    "depthwise": lambda: classifier_of(timm.create_model("test_efficientnet", num_classes=3), size=SIZE),
    "unusual": lambda: classifier_of(Unusual(), size=SIZE),
    "bcos": lambda: bcos("bcos"),
    "converted": lambda: bcos("converted"),
}


@cache
def model_of(name):
    torch.manual_seed(0)
    model = NETWORKS[name]().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim == 1:  # Norms that scale by either sign.
            parameter.copy_(torch.randn_like(parameter))
    return calibrated(model, images(4, SIZE)).double()


def encoded(model, batch):
    return model.encode(batch.double())


@pytest.mark.parametrize("name", NETWORKS)
def test_fusing_keeps_logits_and_gradients(name):
    model = model_of(name)
    fast, x, targets = fuse(model), encoded(model, images(3, SIZE, seed=1)), torch.arange(3)
    assert_close(fast(x), model.network(x))
    expected = input_gradient(model.network, x, targets)
    found = input_gradient(fast, x, targets)
    assert (found - expected).norm() < 1e-8 * expected.norm()


BOXES = st.tuples(*[st.integers(0, SIZE - 1)] * 2, *[st.sampled_from([0, 1, 3, 8, 8, 20, 20, SIZE])] * 2)


@pytest.mark.parametrize("name", NETWORKS)
@settings(max_examples=8)
@given(st.lists(BOXES, min_size=12, max_size=20), st.integers(1, 7))
def test_any_sequence_of_changes_gives_the_plain_logits(name, boxes, batch_size):
    model, sequence = model_of(name), [images(1, SIZE)[0]]
    for seed, (top, left, height, width) in enumerate(boxes):
        box = slice(None), slice(top, top + height), slice(left, left + width)
        sequence.append(sequence[-1].clone())
        sequence[-1][box] = images(1, SIZE, seed)[0][box]
    x, network = (
        encoded(model, torch.stack(sequence)),
        Incremental(model.derived("fast", lambda: fuse(model))),
    )
    assert_close(torch.cat([network(batch) for batch in x.split(batch_size)]), model.network(x))


def test_a_small_change_takes_a_fraction_of_the_arithmetic():
    model = model_of("dense")
    network, x = Incremental(fuse(model)), encoded(model, images(1, 256).repeat(9, 1, 1, 1))
    for step in range(1, 9):
        x[step:, :, 20 * step : 20 * step + 8, 100:108] = 0
    network(x[:1])
    with FlopCounterMode(display=False) as patches:
        network(x[1:])
    with FlopCounterMode(display=False) as plain:
        model.network(x[1:])
    assert 0 < patches.get_total_flops() < plain.get_total_flops() / 5


@pytest.fixture(scope="module")
def probe():
    return Probe(
        fresh("resnet18", size=96).requires_grad_(False), images(2, 96), torch.arange(2), batch_size=5
    )


def test_a_large_network_is_explained_as_captum_explains_it(probe, passes):
    from captum.attr import IntegratedGradients

    assert fused(probe.model)
    passes.clear()
    found = probe.explain("integrated_gradients", steps=3)
    assert not passes
    expected = IntegratedGradients(probe.network).attribute(probe.encoded, target=probe.targets, n_steps=3)
    assert (found - expected.sum(1)).norm() < 2e-2 * found.norm()


def test_a_plugins_hooks_reach_the_explainers_that_it_asks_for(probe):
    def doubled(probe):
        probe.model.layer("fc").register_forward_hook(lambda *call: 2 * call[2])
        return probe.explain("integrated_gradients", steps=2)

    with EXPLAINERS.forgetting(__name__):
        register("doubled")(doubled)
        found = probe.explain("doubled")
    assert found.norm() / probe.explain("integrated_gradients", steps=2).norm() == pytest.approx(2, rel=1e-2)


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.relu()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def without_gradient(x):
    with torch.no_grad():
        gate = 1 + 0.001 * x.sigmoid()
    return x * gate


class Around(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.first, self.step, self.last = nn.Conv2d(3, 4, 3), step, nn.Conv2d(4, 3, 3)

    def forward(self, x):
        return self.last(self.step(self.first(x))).mean((2, 3))


def through_a_view(x):
    x[:, :2].clamp_(max=1e3)
    return x


def as_a_statement(x):
    x.clamp_(max=1e3)
    return x


def under_a_second_name(x):
    y = x
    y *= 1 + (y > 1e3)
    return x


@pytest.mark.parametrize("step", [as_a_statement, under_a_second_name])
def test_a_step_in_place_is_kept_though_no_trial_image_reaches_it(step):
    model, bright = classifier_of(Around(step)), 1e5 * images(1)
    with torch.no_grad():
        assert_close(fuse(model)(bright), model.network(bright), rtol=1e-4, atol=0)


def hooked():
    layer = nn.ReLU()
    layer.register_forward_hook(lambda *call: call[2].clamp(max=100))
    return layer


@pytest.mark.parametrize("step", [StraightThrough.apply, without_gradient, hooked(), through_a_view])
def test_what_a_graph_would_lose_keeps_a_network_as_it_is(step):
    assert fuse(classifier_of(Around(step))) is None


@pytest.mark.parametrize("step", [nn.SiLU(inplace=True), lambda x: nn.functional.leaky_relu(x, inplace=True)])
def test_an_activation_in_place_may_follow_the_stem(step):
    model = classifier_of(Around(step))
    fast, x, targets = fuse(model), model.encode(images(1)), torch.tensor([0])
    assert input_gradient(fast.after_stem, fast.stem(x), targets).any()


def test_the_trial_notices_a_network_that_patches_would_get_wrong(monkeypatch):
    model = model_of("dense")
    assert can_follow(fuse(model), model.example())
    monkeypatch.setattr("model_zoo.fast.incremental.ELEMENTWISE", (nn.Module,))
    assert not can_follow(fuse(model), model.example())
