import pytest
import torch
from captum.attr import InputXGradient, IntegratedGradients, LayerGradCam, Saliency
from skimage.filters import sobel
from torch.nn.functional import interpolate
from torch.testing import assert_close

from adapters import Probe
from tests.networks import classifier_of, fresh, images, linear, small_cnn

TARGETS = torch.tensor([2, 0, 1])


@pytest.fixture
def probe():
    return Probe(classifier_of(small_cnn(), mean=0.4, std=0.25), images(3), TARGETS, batch_size=4)


def test_gradient_methods_are_captums_on_the_bare_network(probe):
    body, x = probe.network.body, ((probe.images - 0.4) / 0.25).requires_grad_()
    assert_close(probe.explain("gradient"), Saliency(body).attribute(x, TARGETS).sum(1))
    assert_close(probe.explain("input_x_gradient"), InputXGradient(body).attribute(x, TARGETS).sum(1))
    expected = IntegratedGradients(body).attribute(x, target=TARGETS, n_steps=7).sum(1).float()
    assert_close(probe.explain("integrated_gradients", steps=7), expected)


@pytest.mark.parametrize(("layer", "index"), [("features", 4), ("0", 0)])
def test_gradcam_is_captums_resized_without_aligned_corners(probe, layer, index):
    body = probe.network.body
    cam = LayerGradCam(body, body[index]).attribute(
        probe.encoded.requires_grad_(), TARGETS, relu_attributions=True
    )
    assert cam.any()
    assert_close(probe.explain("gradcam", layer=layer), interpolate(cam, 16, mode="bilinear")[:, 0])


def test_a_native_bcos_network_integrates_from_mid_grey():
    model, batch = fresh("bcos_resnet18", size=32), images(4, 32)[:1]
    total = Probe(model, batch, TARGETS[:1]).explain("integrated_gradients", steps=60).sum()
    assert total == pytest.approx(float((model(batch) - model(torch.full_like(batch, 0.5)))[0, 2]), rel=0.02)


def test_either_class_of_one_logit_is_explained():
    body, batch = linear(logits=1), images(1).repeat(2, 1, 1, 1)
    model = classifier_of(body, classes=("no", "yes"), link="sigmoid")
    no, yes = Probe(model, batch, torch.tensor([0, 1])).explain("input_x_gradient")
    assert_close(yes, (batch[0] * body[1].weight.view(3, 16, 16)).sum(0))
    assert_close(no, -yes)


def test_one_pass_serves_gradient_input_x_gradient_and_gradcam(probe, passes):
    for name in ("gradcam", "gradient", "input_x_gradient", "random", "edges", "centre"):
        probe.explain(name)
    assert passes == {"gradient": 3}


def test_edges_are_sobels(probe):
    grey = (probe.images[0] * torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)).sum(0)
    assert_close(probe.explain("edges")[0], torch.tensor(sobel(grey.numpy())) * 4 * 2**0.5, atol=1e-5, rtol=0)


def test_centre_peaks_in_the_middle(probe):
    map_ = probe.explain("centre")[0]
    assert_close(map_, map_.flip(0, 1))
    assert map_[8, 8] > 10 * map_[0, 0]
