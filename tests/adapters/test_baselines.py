import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_grad_cam.metrics.road import NoisyLinearImputer
from torch.testing import assert_close
from torchvision.transforms.functional import gaussian_blur

from adapters import EXPLAINERS, Probe
from adapters.baselines import BASELINES, imputers
from adapters.imputing import linear_fill
from tests.networks import classifier_of, images, small_cnn

HIDDEN = images(2, 32, seed=5)[:, 0] > 0.5


def probe_of(batch, seeds=None):
    model = classifier_of(small_cnn(), mean=0.4, std=0.2)
    return Probe(
        model, batch, torch.zeros(len(batch)).long(), seeds=seeds, background=lambda n: images(n, 32)
    )


def hider_of(baseline, batch, seeds=None):
    ((_, imputer),) = imputers(probe_of(batch, seeds), baseline)
    return imputer


@pytest.mark.parametrize("name", BASELINES)
def test_only_hidden_pixels_change_and_each_image_is_on_its_own(name):
    batch = images(2, 32)
    both = hider_of(name, batch, [1, 2])(HIDDEN)
    assert torch.equal(both * ~HIDDEN[:, None], batch * ~HIDDEN[:, None])
    assert ((both - batch).abs().sum(1)[HIDDEN] > 0).float().mean() > 0.99
    assert_close(hider_of(name, batch[1:], [2])(HIDDEN)[1], both[1])


@pytest.mark.parametrize("name", ["telea", {"name": "noisy_linear", "noise": 0}, "mean"])
def test_with_nothing_visible_the_mean_colour_is_left(name):
    batch = images(1, 32)
    expected = batch.mean((2, 3), keepdim=True).expand_as(batch)
    assert_close(hider_of(name, batch)(torch.ones(1, 32, 32).bool()), expected, atol=3e-3, rtol=0)


def test_fillings_are_what_their_names_say():
    batch = 0.2 * images(1, 32)
    assert_close(hider_of("neutral", batch).filling, torch.full_like(batch, 0.4))
    assert not hider_of("black", batch).filling.any()
    assert_close(hider_of("blur", batch).filling, gaussian_blur(batch, 25, 10))
    assert_close(torch.std_mean(hider_of("normal", batch).filling), torch.std_mean(batch), rtol=0.05, atol=0)
    assert float(hider_of("uniform", batch).filling.mean()) == pytest.approx(0.5, abs=0.02)


def test_telea_is_opencvs():
    pixels = (images(1, 32) * 255).byte()
    expected = cv2.inpaint(
        pixels[0].permute(1, 2, 0).contiguous().numpy(), HIDDEN[0].byte().numpy(), 3, cv2.INPAINT_TELEA
    )
    found = hider_of("telea", pixels / 255)(HIDDEN[:1])[0].permute(1, 2, 0) * 255
    assert np.abs(found.numpy() - expected).mean() < 3


@given(st.integers(8, 45), st.integers(1, 12), st.floats(0.05, 0.97), st.integers(0, 99))
def test_linear_filling_solves_the_system_of_pytorch_grad_cam(side, grain, share, seed):
    image = images(1, side, seed)
    relevance = torch.nn.functional.interpolate(
        images(1, -(-side // grain) + 1, seed + 1), side, mode="bicubic"
    )[0, 0]
    hidden = relevance < relevance.quantile(share)
    exact = NoisyLinearImputer(noise=0)(image[0], (~hidden).float())
    assert_close(linear_fill(image, hidden[None, None])[0], exact, atol=2e-3, rtol=0)


def test_noisy_linear_adds_noise_of_the_given_size():
    clean, noisy = (
        hider_of({"name": "noisy_linear", "noise": noise}, images(2, 32))(HIDDEN) for noise in (0, 0.1)
    )
    assert float((noisy - clean)[:, 0][HIDDEN].std()) == pytest.approx(0.1, rel=0.1)


def test_a_list_averages_over_its_entries_however_many_draws_each_has():
    probe, many = probe_of(images(2, 32)), {"name": "uniform", "draws": 3}
    black, uniform, both = (
        probe.explain("integrated_gradients", steps=3, baseline=b) for b in ("black", many, ["black", many])
    )
    assert_close(both, (black + uniform) / 2)


@pytest.mark.parametrize(
    ("baseline", "message"),
    [("blurr", 'Did you mean "blur"'), ({"name": "blur", "sigm": 1}, 'blur.sigm.*"sigma"'), ([], "empty")],
)
def test_a_wrong_baseline_is_refused(baseline, message):
    with pytest.raises(ValueError, match=message):
        EXPLAINERS["occlusion"].resolve({"baseline": baseline})


def test_neither_an_image_nor_its_noisy_copy_is_hidden_by_itself():
    pool = images(2, 32)
    probe = probe_of(pool[:1])
    for other in (probe, probe.beside(pool[:1] + 0.01, probe.targets, [0])):
        ((_, imputer),) = imputers(other, "sampled")
        assert torch.equal(imputer.filling, pool[1:])
