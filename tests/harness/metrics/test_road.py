import numpy as np
import pytest
import torch
from pytest import approx
from pytorch_grad_cam.metrics.road import NoisyLinearImputer

from harness.metrics import METRICS
from tests.networks import classifier_of, images, linear


@pytest.fixture
def exact(make_case):
    """A linear model's exact map, whose pixels each take their own value from the logit when black."""
    return make_case(model=classifier_of(linear()))


def curves(score):
    return {curve.name: curve for curve in score.curves}


def test_the_curve_is_that_of_pytorch_grad_cams_imputer(make_case, score):
    case = make_case(map_=images(1, seed=8)[0, 0])
    found = curves(score("road", case, baseline={"name": "noisy_linear", "noise": 0}))["map"]
    descending, whole = case.map.flatten().sort(descending=True).values, case.probe.logits[0, 1]
    imputer = NoisyLinearImputer(noise=0)
    for share, value in zip(found.x[1:], found.y[1:], strict=True):
        kept = case.map < descending[int(256 * share + 1e-9) - 1]
        logit = case.model(imputer(case.image, kept.float())[None])[0, 1]
        assert value == approx(float((logit - whole) / whole.abs()), abs=2e-3)
    assert found.x == approx(np.arange(20) * 0.05)


@pytest.mark.parametrize("order", ["most_first", "least_first"])
def test_a_linear_models_score_follows_from_its_weights(exact, score, order):
    found = score("road", exact, baseline="black", order=order)
    taken = exact.map.flatten().sort(descending=order == "most_first").values.cumsum(0)
    expected = [0, *(-taken[256 * p // 100 - 1] / exact.probe.logits[0, 1].abs() for p in range(5, 100, 5))]
    own, random = (np.array(curves(found)[name].y) for name in ("map", "random"))
    assert own == approx(np.array(expected), abs=1e-4)
    assert found.value == approx(abs((random - own)[:11].sum()))


def test_all_explainers_share_one_random_curve(make_case, score, passes):
    first = make_case()
    second = type(first)(first.context, "edges", {}, first.probe.explain("edges")[0])
    passes.clear()
    one, other = (curves(score("road", case)) for case in (first, second))
    assert one["random"] == other["random"]
    assert one["map"] != other["map"]
    assert passes == {"forward": 1 + 19 + 2 * 19}


def test_a_logit_near_zero_has_a_status_and_a_negative_one_keeps_its_sign(make_case, score):
    def with_logit(value):
        network = linear()
        network[1].bias.data[1] += value - network(images(1, seed=3))[0, 1].detach()
        return score("road", make_case(model=classifier_of(network)), baseline="black")

    assert with_logit(1e-6).status == "logit_near_zero"
    assert with_logit(-2).value == approx(with_logit(2).value, rel=1e-4)
    assert with_logit(-2).value > 0


def test_one_small_logit_does_not_decide_the_summary(make_case, score):
    def value(logit, sign):
        network = linear()
        network[1].bias.data[1] += logit - network(images(1, seed=3))[0, 1].detach()
        model = classifier_of(network)
        return score("road", make_case(model=model, map_=sign * make_case(model=model).map), baseline="black")

    values = [*(value(logit, 1).value for logit in (2, 3, 4, 5)), value(0.1, -1).value]
    assert np.mean(values) < 0 < getattr(np, METRICS["road"].summarised_by)(values)


def test_accuracy_falls_from_right_to_wrong(make_case, score):
    network = linear()
    network[1].bias.data[1] += 1 + (logits := network(images(1, seed=3))[0].detach()).max() - logits[1]
    found = score("road", make_case(model=classifier_of(network)), baseline="black", output="accuracy")
    assert {*curves(found)["map"].y} == {0, -1}


@pytest.mark.parametrize(("name", "shown"), [("deletion", False), ("insertion", True)])
def test_areas_run_from_the_whole_image_to_none_of_it(exact, score, name, shown):
    order = exact.map.flatten().argsort(descending=True)
    masks = torch.stack([torch.isin(torch.arange(256), order[: 64 * step]) for step in range(5)])
    logits = exact.model(exact.image * (masks == shown).view(5, 1, 16, 16))
    expected = np.trapezoid(logits.softmax(1)[:, 1], dx=0.25)
    assert score(name, exact, steps=4, baseline="black").value == approx(expected, abs=1e-5)
