"""The zoo on volumes, on wide images and on other numbers of channels."""

import numpy as np
import pytest
import timm
import torch
from pytest import approx
from torch.testing import assert_close

from model_zoo import Request, initial_classifier, stored_classifier
from model_zoo.patterns import patterns
from model_zoo.training import augmentation
from model_zoo.training.loop import Examples, Training
from model_zoo.training.recipes import Recipe


@pytest.mark.parametrize(
    ("arch", "channels", "size"), [("cnn3d", 2, (8, 12, 16)), ("test_resnet", 4, (32, 48))]
)
def test_it_learns_with_augmentation_and_its_weights_load_again(arch, channels, size, tmp_path):
    labels = np.arange(24)[:, None] % 2 == np.arange(2)
    images = patterns(size, 24, channels) / 2
    images[1::2, -1] += 0.4  # Only the last channel tells the class.
    request = Request(arch, ("dark", "bright"), size)
    model = initial_classifier(request, "scratch", images[:2])
    train, val = (
        Examples(labels[rows], lambda i, rows=rows: images[rows][i]) for rows in (slice(16), slice(16, 24))
    )
    training = Training(model, Recipe(epochs=8, batch_size=4, learning_rate=0.01), train, val, seed=0)
    while not training.finished:
        training.run_epoch()
    training.best_weights().write(file := tmp_path / "best.safetensors")
    again = stored_classifier(request, file, images[:2])
    assert (again.channels, again.size) == (channels, size)
    assert again(images[16:]).argmax(1).tolist() == [0, 1] * 4


def test_filters_for_rgb_start_a_network_for_six_channels_that_sees_the_same(tmp_path):
    torch.save((published := timm.create_model("test_resnet")).state_dict(), file := tmp_path / "rgb.pt")
    rgb = patterns((32, 48), 2)
    twice = torch.cat([rgb, rgb], dim=1)
    model = initial_classifier(Request("test_resnet", ("a", "b"), (32, 48), mean=0.0, std=1.0), file, twice)
    assert_close(
        model.network.body.forward_features(twice),
        published.eval().forward_features(rgb),
        atol=1e-5,
        rtol=1e-3,
    )


@pytest.mark.parametrize("size", [(48, 144), (32, 32, 32)])
def test_augmentation_turns_a_ball_without_squashing_it(size, monkeypatch):
    for name, limit in {"ROTATION": 1.5, "SHEAR": 0, "SCALE": 0, "SHIFT": 0}.items():
        monkeypatch.setattr(augmentation, name, limit)
    offsets = torch.stack(
        torch.meshgrid(*(torch.arange(side) - (side - 1) / 2 for side in size), indexing="ij")
    )
    ball = (1 - offsets.norm(dim=0) / 14).relu()
    torch.manual_seed(0)
    moved = augmentation.random_affine(torch.stack([ball, ball * (offsets[0] > 0)]).expand(8, 2, *size))
    inside = offsets.norm(dim=0) < 15  # Further out, mirror images come in.
    assert (moved[:, 0] - ball)[:, inside].abs().max() < 0.07
    assert (moved[:, 1] - ball * (offsets[0] > 0))[:, inside].abs().max() > 0.3


def test_augmentation_does_not_clip_z_scores():
    moved = augmentation.random_affine(torch.tensor([-0.5, 1.5]).view(2, 1, 1, 1, 1).expand(2, 1, 8, 8, 8))
    assert moved.flatten(1).mean(1).tolist() == approx([-0.5, 1.5])
