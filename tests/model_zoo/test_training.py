import io

import numpy as np
import pytest
import torch
from bcos.modules.losses import UniformOffLabelsBCEWithLogitsLoss
from pytest import approx
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from model_zoo.training import loop
from model_zoo.training.augmentation import random_affine
from model_zoo.training.loop import Diverged, Examples, Training
from model_zoo.training.recipes import Recipe, balancing_weights, classification_loss, recipe_for
from tests.networks import classifier_of, fresh, images, small_cnn

ONE_HOT = np.eye(3, dtype=bool)


def colours(count=24, size=16):
    """The class is the brightest channel."""
    labels = ONE_HOT[np.arange(count) % 3]
    pixels = 0.5 * images(count, size) + 0.5 * torch.tensor(labels)[..., None, None]
    return Examples(labels, lambda positions: pixels[positions])


def started(**settings):
    recipe = Recipe(**{"epochs": 4, "batch_size": 8, "learning_rate": 0.03} | settings)
    return Training(classifier_of(small_cnn()), recipe, colours(), colours(), seed=0)


def to_the_end(run):
    while not run.finished:
        run.run_epoch()
    return run


def test_it_learns():
    assert to_the_end(started(epochs=12)).history[-1].f1 == 1


def test_a_resumed_training_gives_the_weights_of_an_unbroken_one():
    first, second, file = started(), started(), io.BytesIO()
    first.run_epoch()
    torch.save(first.state_dict(), file)
    torch.rand(5)
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert_close(to_the_end(second).best, to_the_end(started()).best, rtol=0, atol=0)


def test_the_best_epoch_is_kept_and_patience_ends_the_training(monkeypatch):
    scores = iter([0.2, 0.9, 0.5, 0.6, 1.0])
    monkeypatch.setattr(loop, "macro_f1", lambda *_: next(scores))
    run, heads = started(epochs=9, patience=2), []
    while not run.finished:
        run.run_epoch()
        heads.append(run.classifier.network.body[-1].weight.detach().clone())
    assert len(heads) == 4
    assert torch.equal(run.best_weights().state["7.weight"], heads[1])
    assert not torch.equal(heads[1], heads[3])


class NeedsFloat32(nn.Module):
    def forward(self, x):
        return torch.lerp(x, x.float(), 0.5)


class LosesDigits(nn.Module):
    def forward(self, x):
        return (x + 300) - 300


def wide(*after, groups=1):
    torch.manual_seed(0)
    stem = nn.Conv2d(3, 24, 4, 4, groups=groups), nn.Flatten()
    return classifier_of(nn.Sequential(*stem, nn.Linear(384, 3000), nn.ReLU(), nn.Linear(3000, 3), *after))


@pytest.mark.parametrize(
    ("model", "has_hardware", "asked", "dtype"),
    [
        (wide, True, None, torch.bfloat16),
        (wide, False, None, torch.float32),
        (wide, True, False, torch.float32),
        (wide, False, True, torch.bfloat16),
        (lambda: wide(groups=3), True, None, torch.float32),
        (lambda: wide(NeedsFloat32()), True, None, torch.float32),
        (lambda: wide(LosesDigits()), True, None, torch.float32),
        (lambda: classifier_of(small_cnn()), True, None, torch.float32),
    ],
)
def test_bfloat16_is_the_default_only_where_it_suits(monkeypatch, model, has_hardware, asked, dtype):
    monkeypatch.setattr("model_zoo.devices.has_bfloat16", lambda _: has_hardware)
    run, seen = Training(model(), Recipe(mixed_precision=asked), colours(4), colours(4), seed=0), []
    run.classifier.network.body[0].register_forward_hook(lambda *call: seen.append(call[-1].dtype))
    run.run_epoch()
    assert seen == [dtype, torch.float32]  # Then the validation


def test_the_default_arithmetic_is_no_part_of_a_trainings_key():
    assert (
        Recipe().settings == Recipe(mixed_precision=False).settings != Recipe(mixed_precision=True).settings
    )


def test_the_memory_of_a_batch_is_known_from_a_few_images():
    recipe = Recipe(batch_size=1000, mixed_precision=False)
    run = Training(wide(), recipe, colours(), colours(), seed=0)
    weights = sum(weight.numel() for weight in run.classifier.parameters())
    # Each image leaves the inputs of the three layers.
    assert run.memory() == approx(4 * (5 * weights + 1000 * (768 + 384 + 3000)), rel=0.01)


def test_a_diverging_training_stops():
    with pytest.raises(Diverged):
        to_the_end(started(learning_rate=1e30))


def test_rates_follow_each_recipe():
    usual, pairs = recipe_for("resnet18", from_scratch=True), recipe_for("cinet", from_scratch=False)
    assert [usual.rate(epoch) for epoch in (2.5, 5, 52.5, 100)] == approx([5e-4, 1e-3, 5e-4, 0])
    assert [pairs.rate(epoch) for epoch in (0, 19.9, 20, 40)] == approx([1e-4, 1e-4, 1e-5, 1e-6])
    assert recipe_for("resnet18", from_scratch=False).learning_rate == 1e-4


def test_the_bcos_loss_is_that_of_the_bcos_package():
    logits, labels = torch.randn(3, 3), torch.eye(3).bool()
    ours = classification_loss(fresh("bcos_resnet18"), logits, labels, torch.ones(3))
    assert ours == approx(UniformOffLabelsBCEWithLogitsLoss()(logits, torch.arange(3)))


def test_two_bcos_classes_train_toward_zero_and_one():
    logits, labels = torch.tensor([[20.0, -20.0]]), torch.tensor([[True, False]])
    assert (
        classification_loss(fresh("bcos_resnet18", classes=("a", "b")), logits, labels, torch.ones(2)) < 1e-6
    )


def test_balancing_weights_give_each_class_the_same_total():
    labels = torch.tensor(ONE_HOT[[0, 0, 0, 1, 1, 2]])
    assert (balancing_weights(labels, multilabel=False) * labels.sum(0)).tolist() == approx([2, 2, 2])


def test_cinet_trains_both_branches_and_the_pair_head():
    model, batch, labels = fresh("cinet"), images(4, 64), torch.tensor(ONE_HOT[[0, 0, 1, 2]])
    loss = recipe_for("cinet", from_scratch=False).loss(model, batch, labels, torch.ones(3))
    partners = batch[[3, 0, 1, 2]]
    first, second, same = model.network.body(model.encode(batch), model.encode(partners))
    terms = [(first, [0, 0, 1, 2]), (second, [2, 0, 0, 1]), (same, [0, 1, 0, 0])]
    one, two, pair = (functional.cross_entropy(logits, torch.tensor(truth)) for logits, truth in terms)
    assert loss == approx(one + two + 0.1 * pair)
    assert_close(model(batch), first)


def test_augmentation_moves_an_image_a_little():
    dot = torch.zeros(16, 3, 41, 41)
    dot[..., 18:23, 18:23] = 1
    torch.manual_seed(0)
    moved = random_affine(dot)[:, 0]
    shifts = (moved.sum(1) * torch.arange(41)).sum(1) / moved.sum((1, 2)) - 20
    assert 0.5 < shifts.abs().max() < 3.5
