"""`planted` without a store: the marks, the twins and the score."""

from typing import get_args

import pytest
import torch
from torch import nn

from adapters import EXPLAINERS, Probe, Undefined, register
from adapters.methods.controls import CONTROLS, HELD_OUT
from adapters.options import OptionError
from harness.metrics import METRICS, Case
from harness.metrics.case import ImageContext
from harness.metrics.planted import metric
from harness.metrics.planted.marks import MARKS, Kind, with_marks
from harness.metrics.planted.twins import Lesson, half_without, halves, train_twin, with_new_head
from tests.networks import CLASSES, classifier_of, images, small_cnn

SIZE = 24
BACKGROUND = 0.5 + 0.2 * images(12, SIZE)


def network(logits=3, *, last=None):
    torch.manual_seed(0)
    features = nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveMaxPool2d(1)
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(16, logits), *[last] if last else [])


@pytest.fixture(scope="module")
def model():
    """It keeps its twins from test to test."""
    return classifier_of(network(), size=SIZE)


@pytest.fixture
def planted(score):
    def planted(model, explainer, seed=1, background=BACKGROUND, **options):
        image = 0.5 + 0.2 * images(1, SIZE, seed)
        probe = Probe(model, image, torch.tensor([2]), seeds=[seed], background=lambda n: background[:n])
        return score("planted", Case(ImageContext(probe), explainer, {}, image[0, 0]), **options)

    return planted


def test_the_gradient_shows_the_mark_that_a_twin_reads_and_the_model_stays_as_it_was(model, planted):
    before, random_state = model.digest(), torch.get_rng_state()
    values = [planted(model, "gradient", seed).value for seed in range(1, 7)]
    assert sum(values) / len(values) > 0.65
    assert model.digest() == before
    assert not any(module.training for module in model.modules())
    assert not any(weight.requires_grad or weight.grad is not None for weight in model.parameters())
    assert torch.get_rng_state().equal(random_state)


@pytest.mark.parametrize("control", [*CONTROLS, *HELD_OUT])
def test_every_control_scores_exactly_a_half(model, planted, control):
    assert {planted(model, control, seed)[:2] for seed in range(1, 5)} == {(0.5, "ok")}


def test_so_does_another_networks_map_of_the_target_and_a_zero_map(model, planted):
    other = classifier_of(small_cnn(), size=SIZE)
    with EXPLAINERS.forgetting(__name__):
        register("other")(lambda probe: probe.with_model(other).gradient)
        register("zero")(lambda probe: 0 * probe.gradient)
        assert {planted(model, name, seed).value for name in ("other", "zero") for seed in (1, 2, 3)} == {0.5}


def test_the_score_is_the_mean_share_on_each_twins_own_mark():
    boxes = (slice(1), slice(1)), (slice(1), slice(1, 2))
    maps = torch.tensor([[-3.0, 1, 50]]), torch.tensor([[0.0, 2, 50]])
    assert metric.own_share(maps, boxes) == (3 / 4 + 1) / 2


def test_twins_that_cannot_learn_give_no_value_and_are_tried_once(planted, monkeypatch):
    """A mean over the image cannot tell level stripes from upright ones."""
    trainings = []
    monkeypatch.setattr(metric, "train_twin", lambda *given: trainings.append(1) or train_twin(*given))
    model = classifier_of(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3)), size=SIZE)
    scores = [planted(model, name, marks=["ruler", "ink"], rounds=1)[:2] for name in ("gradient", "random")]
    assert scores == [(None, "twins_did_not_learn")] * 2
    assert len(trainings) == 1


class Headless(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused, self.features = nn.Linear(8, 3), nn.Conv2d(3, 8, 3)

    def forward(self, x):
        return self.features(x).mean((2, 3))[:, :3]


class TwoHeads(nn.Module):
    """Its first layer has as many outputs as there are classes, and its heads are defined first."""

    def __init__(self):
        super().__init__()
        self.matrix, self.layer = nn.Parameter(torch.randn(8, 3)), nn.Linear(8, 3)
        self.first, self.second = nn.Conv2d(3, 3, 3), nn.Conv2d(3, 8, 3)

    def forward(self, x):
        features = self.second(self.first(x)).relu().mean((2, 3))
        return (features @ self.matrix + self.layer(features)).log_softmax(1)


def test_a_network_without_a_head_gets_no_value(planted):
    assert planted(classifier_of(Headless(), size=SIZE), "gradient")[:2] == (None, "no_head")


def test_the_head_is_what_the_logits_come_from():
    model = classifier_of(TwoHeads(), size=SIZE)
    twin, _ = with_new_head(model, torch.Generator())
    old, new = (classifier.network.body.state_dict() for classifier in (model, twin))
    assert {name for name in old if not old[name].equal(new[name])} == {
        "matrix",
        "layer.weight",
        "layer.bias",
    }


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("kind", ["one probability", "frozen", "TorchScript"])
def test_other_networks_learn_too(kind):
    body = network(1, last=nn.Sigmoid()) if kind == "one probability" else network()
    body = torch.jit.script(body.eval()) if kind == "TorchScript" else body
    model = classifier_of(body, size=SIZE, classes=CLASSES[: 2 if kind == "one probability" else 3])
    model.frozen = {"0.weight", "1.weight"} if kind == "frozen" else ()
    before = model.digest()
    weights = train_twin(model, BACKGROUND, Lesson(("ink", "ruler"), 0, 0, 2, seed=0))
    assert not weights["0.weight"].equal(body.state_dict()["0.weight"])
    assert model.digest() == before


def test_no_image_is_scored_by_twins_that_trained_on_it_or_on_a_copy_of_it():
    background = BACKGROUND[[0, 1, 0, 2, 3, 3, 4]]
    for image in background:
        seen = background[halves(background) == half_without(image, background)]
        assert len(seen) >= 2
        assert not any(image.equal(other) for other in seen)
    assert half_without(BACKGROUND[5], background) == 0
    with pytest.raises(Undefined, match="no_background"):
        halves(BACKGROUND[[0, 0]])


@pytest.mark.parametrize("ground", [0.0, 0.4, 1.0])
@pytest.mark.parametrize("kind", get_args(Kind))
def test_a_marks_forms_differ_on_any_ground_and_only_in_its_box(kind, ground):
    image, other = torch.full((3, 40, 56), ground), next(name for name in MARKS if name != kind)
    for seed in range(5):
        first, second = (
            with_marks(image, (kind, other), (form, 0), torch.Generator().manual_seed(seed))
            for form in (0, 1)
        )
        difference = (first.image - second.image).mean(0).abs()
        assert difference[first.boxes[0]].max() > 0.15
        difference[first.boxes[0]] = 0
        assert not difference.any()
        assert [image[0][box].shape for box in first.boxes] == [(8, 8)] * 2
        assert max(abs(a.start - b.start) for a, b in zip(*first.boxes, strict=True)) >= 16


def test_two_marks_of_one_kind_and_tiny_images_are_refused():
    with pytest.raises(OptionError, match="two different kinds"):
        METRICS["planted"].resolve({"marks": ["ink", "ink"]})
    with pytest.raises(OptionError, match="24 or more"):
        METRICS["planted"].check({}, (16, 16))
