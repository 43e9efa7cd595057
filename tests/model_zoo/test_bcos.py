import math

import bcos
import pytest
import torch
from pytest import approx
from torch import nn
from torch.autograd import gradcheck
from torch.testing import assert_close

from adapters import Probe
from model_zoo import Request, Weights, initial_classifier, stored_classifier
from model_zoo.architectures.bcos import BcosConv, UncentredNorm
from model_zoo.weights import downloads
from tests.networks import CLASSES, calibrated, fresh, images

BIAS = -math.log(len(CLASSES) - 1)


def six_channels(batch):
    return torch.cat([batch, 1 - batch], dim=1)


def oracle(name):
    torch.manual_seed(0)
    network = getattr(bcos.pretrained, name)(pretrained=False, num_classes=len(CLASSES), logit_bias=None)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
            nn.init.uniform_(layer.weight, 0.5, 1.5)
    return calibrated(network, six_channels(images(4, 64)))


@pytest.mark.parametrize("name", ["densenet121", "resnet18", "resnet50"])
def test_logits_and_maps_are_those_of_the_bcos_package(name, tmp_path):
    theirs, batch, targets = oracle(name).double(), images(4, 64).double()[:2], torch.tensor([0, 2])
    torch.save(theirs.state_dict(), tmp_path / "published.pth")
    ours = stored_classifier(Request(f"bcos_{name}", CLASSES, 64), tmp_path / "published.pth").double()

    x = six_channels(batch).requires_grad_()
    with theirs.explanation_mode():
        logits = theirs(x)
        (weights,) = torch.autograd.grad(logits[[0, 1], targets].sum(), x)
    (live,) = torch.autograd.grad(theirs(x)[[0, 1], targets].sum(), x)

    probe = Probe(ours, batch, targets)
    assert (logits - BIAS).abs().max() > 1e-4
    for found, expected in [
        (ours(batch) - BIAS, logits - BIAS),
        (probe.explain("bcos"), (x * weights).sum(1)),
        (probe.explain("input_x_gradient"), (x * live).sum(1)),
    ]:
        assert (found - expected).norm() < 1e-5 * expected.norm()
    assert (weights - live).norm() > 0.1 * live.norm()


def test_imagenet_means_the_published_file(monkeypatch):
    asked, theirs = [], oracle("resnet18")
    monkeypatch.setattr(
        torch.hub, "load_state_dict_from_url", lambda url, **_: asked.append(url) or theirs.state_dict()
    )
    ours = initial_classifier(Request("bcos_cinet", ("x", "y"), 64), "imagenet")
    assert asked == [bcos.models.pretrained.URLS["bcos_final"]["resnet_18"]]
    assert ours.card.variant == "bcos"
    assert_close(ours.network.body.partner_trunk.conv1.weight, theirs.conv1.linear.weight)


def test_an_unreachable_published_file_names_the_ways_out(monkeypatch):
    def unreachable(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", unreachable)
    with pytest.raises(ValueError, match=r"give its path.*imagenet_converted"):
        downloads.published_bcos_weights("resnet_18.pth")


def test_a_layer_gives_the_norm_times_the_squared_cosine():
    layer = BcosConv(torch.tensor([2.0, 0.0]).view(1, 2, 1, 1), unit_norm=True)
    assert layer(torch.tensor([-3.0, 4.0]).view(1, 2, 1, 1)).item() == approx(-5 * 0.6**2)


@pytest.mark.parametrize("training", [True, False])
def test_written_out_derivatives_match_finite_differences(training):
    torch.manual_seed(0)
    convolution = BcosConv(torch.randn(3, 2, 3, 3), stride=2, padding=1, unit_norm=True)
    layers = (
        nn.Sequential(convolution, UncentredNorm(nn.BatchNorm2d(3), rectify=False)).double().train(training)
    )
    names = [name for name, _ in layers.named_parameters()]

    def apply(x, *weights):
        return torch.func.functional_call(layers, dict(zip(names, weights, strict=True)), x)

    inputs = [torch.rand(2, 2, 5, 5), *(torch.rand_like(p) + 0.5 for p in layers.parameters())]
    assert gradcheck(apply, [tensor.double().requires_grad_() for tensor in inputs])


@pytest.mark.parametrize("converted", [False, True])
@pytest.mark.parametrize("arch", ["resnet18", "cinet"])
def test_the_explanation_sums_to_the_logit_less_its_bias(arch, converted):
    model = fresh(f"bcos_{arch}", source=fresh(arch).weights() if converted else "scratch")
    if arch == "cinet":
        model.network.body.attention.alpha.fill_(0.7)
        model.network.body.attention.beta.fill_(-0.4)
    model, batch = model.double(), images(4, 64)[:2].double()
    maps = Probe(model, batch, torch.tensor([1, 1])).explain("bcos")
    assert_close(maps.sum((1, 2)), model(batch)[:, 1] - BIAS, rtol=1e-6, atol=1e-12)
    assert model.card.variant == ("converted" if converted else "bcos")


def test_conversion_keeps_the_first_layers_sums_and_drops_every_bias():
    parent, batch = fresh("resnet18"), images(2, 64)
    child = initial_classifier(Request("bcos_resnet18", CLASSES, 64), parent.weights())
    first, before = child.network.body.conv1, parent.network.body.conv1(parent.encode(batch))
    assert_close(
        nn.functional.conv2d(child.encode(batch), first.weight, None, 2, 3), before, atol=1e-4, rtol=0
    )
    assert not [name for name in child.state_dict() if name.endswith(("bias", "running_mean"))]
    assert not any(isinstance(layer, nn.MaxPool2d) for layer in child.modules())
    assert child.title == "B-cos RN18 (converted)"


def test_a_converted_network_comes_back_from_its_file(tmp_path):
    model = fresh("bcos_resnet18", source=fresh("resnet18").weights())
    model.weights().write(tmp_path / "w.safetensors")
    again = stored_classifier(Request("bcos_resnet18", CLASSES, 64), tmp_path / "w.safetensors")
    assert again.card == model.card == Weights.read(tmp_path / "w.safetensors").card
    assert_close(again(images(2, 64)), model(images(2, 64)))
