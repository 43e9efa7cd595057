"""The promises that every registered explainer keeps, on every kind of model."""

import functools

import numpy as np
import pytest
import torch
from torch import nn

from adapters import EXPLAINERS, Probe
from adapters.explainer import claim_of
from adapters.methods.controls import CONTROLS, HELD_OUT
from model_zoo.inspection.traits import lacking
from tests.networks import classifier_of, fresh, images

SIZE = 64
TARGETS, SEEDS, IDS = torch.tensor([2, 0]), [5, 6], ["first", "second"]
CHEAP = {
    "deep_shap": {"samples": 2},
    "gradient_shap": {"samples": 3},
    "iba": {"steps": 2, "draws": 3},
    "integrated_gradients": {"steps": 2, "baseline": ["blur", "uniform"]},
    "kernel_shap": {"samples": 12, "segments": 2},
    "lime": {"samples": 12},
    "occlusion": {"window": 48},
    "partition_shap": {"samples": 12, "grid": 4},
    "rise": {"samples": 8},
    "scorecam": {"layer": "middle"},
    "shapley_sampling": {"samples": 2, "segments": 2},
    "smoothgrad": {"samples": 3},
}
ATTENTION = {"attention_relevance", "attention_rollout", "libragrad", "transformer_attribution"}
PLAIN = {"deeplift", "deep_shap", "lrp", "excitation_backprop"}
RELU = {"guided_backprop", "deconvnet", "guided_gradcam", "guided_gradcam_plus_plus"}
INAPPLICABLE = {
    "resnet18": {"bcos", *ATTENTION},
    "densenet121": {"bcos", *ATTENTION},
    "bcos_densenet121": ATTENTION | PLAIN | RELU,
    "cinet": {"bcos", *ATTENTION, *PLAIN},
    "vit_tiny_patch16_224": {"bcos", *PLAIN, *RELU},
}


@functools.lru_cache(1)
def model_of(arch):
    model = fresh(arch, size=SIZE)
    for _ in range(8):
        model.train()(images(4, SIZE))
    if arch == "cinet":
        model.network.body.attention.alpha.fill_(0.5)
    return model.eval()


def state_of(model):
    hooks = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    switches = ("training", "explaining", "fused_attn", "inplace")
    modules = [
        (
            type(m),
            [len(getattr(m, h)) for h in hooks],
            [getattr(m, s, None) for s in switches],
            sorted(vars(m)),
        )
        for m in model.modules()
    ]
    return modules, [(p.requires_grad, p.grad) for p in model.parameters()], model.digest()


def probe_of(model, rows=slice(None), batch_size=8, size=SIZE):
    batch, background = images(2, size, seed=1)[rows], lambda count: images(min(count, 4), size, seed=2)
    return Probe(
        model,
        batch,
        TARGETS[rows],
        seeds=SEEDS[rows],
        ids=IDS[rows],
        batch_size=batch_size,
        background=background,
    )


@pytest.fixture
def options(name, tmp_path):
    for seed, image in enumerate(IDS):
        np.save(tmp_path / f"{image}.npy", images(1, 16, seed)[0, 0])
    return {"folder": tmp_path} if name == "precomputed" else CHEAP.get(name, {})


@pytest.mark.parametrize("name", EXPLAINERS.names())
@pytest.mark.parametrize("arch", INAPPLICABLE)
def test_the_same_finite_map_alone_or_in_a_batch_and_the_model_as_it_was(arch, name, options, monkeypatch):
    model, explainer = model_of(arch), EXPLAINERS[name]
    assert bool(lacking(model, explainer.needs_with(explainer.resolve(options)))) == (
        name in INAPPLICABLE[arch]
    )
    if name in INAPPLICABLE[arch]:
        with pytest.raises(ValueError, match="needs"):
            probe_of(model).explain(name, **options)
        return
    before = state_of(model)
    maps = probe_of(model).explain(name, **options)
    assert maps.shape == (2, SIZE, SIZE)
    assert maps.isfinite().all()
    assert maps.any() or name.endswith(("cam", "cam_plus_plus"))
    assert claim_of(maps, name, options) == (explainer.claim_with(options) or "positive")
    assert explainer.claims or name == "precomputed"
    torch.manual_seed(123)
    alone = probe_of(model, slice(1, 2), batch_size=2).explain(name, **options)
    assert (alone[0] - maps[1]).norm() <= 0.02 * maps[1].norm()

    monkeypatch.setattr(torch.nn.functional, "conv2d", lambda *_, **__: 1 / 0)
    if explainer.kind != "control" and name != "precomputed":
        with pytest.raises(ZeroDivisionError):
            probe_of(model).explain(name, **options)
    assert state_of(model) == before


def two_regions():
    """Class 0 is the mean of what is red, class 2 of what is green."""
    detect, mix = nn.Conv2d(3, 2, 4, stride=4), nn.Conv2d(2, 2, 1, bias=False)
    head = nn.Linear(2, 3, bias=False)
    detect.weight.data = (
        torch.tensor([[1.0, -0.3, -0.3], [-0.3, 1, -0.3]]).view(2, 3, 1, 1).expand(-1, -1, 4, 4) / 4
    )
    detect.bias.data.fill_(-0.6)
    mix.weight.data = torch.eye(2).view(2, 2, 1, 1)
    head.weight.data = torch.tensor([[20.0, 0], [0, 0], [0, 20]])
    body = nn.Sequential(detect, nn.ReLU(), mix, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    return classifier_of(body, size=SIZE)


# Deconvnet ignores what the image activated; the others do not see the model or need another one.
BLIND = {*CONTROLS, *HELD_OUT, "precomputed", "deconvnet", "bcos", *ATTENTION}
ENOUGH = {
    "iba": {
        "beta": 0.03
    },  # With two channels, a place is a far larger share of the layer than in a real network.
    "lime": {"samples": 300, "segments": 8},
    "partition_shap": {"samples": 200, "baseline": "black"},
    "smoothgrad": {"noise": 0.05},
}


@pytest.mark.parametrize("name", sorted(set(EXPLAINERS.names()) - BLIND))
def test_each_class_is_found_in_its_own_region(name):
    def grey(count, seed=0):
        return 0.3 + 0.02 * images(count, SIZE, seed)

    image, green, red = (
        grey(1).repeat(2, 1, 1, 1),
        (slice(8, 24), slice(32, 48)),
        (slice(40, 56), slice(8, 24)),
    )
    image[:, 1, *green] = image[:, 0, *red] = 1
    probe = Probe(two_regions(), image, TARGETS, background=lambda count: grey(count, 1))
    maps = probe.explain(name, sign="positive", **ENOUGH.get(name, {}))
    for map_, own, other in [(maps[0], green, red), (maps[1], red, green)]:
        assert map_[own].mean() > 3 * map_[other].mean()
        assert map_[own].mean() > 3 * map_.mean()


@pytest.mark.parametrize("name", sorted(set(EXPLAINERS.names()) - ATTENTION - PLAIN - RELU - {"bcos", "iba"}))
def test_the_declared_cost_bounds_the_passes(name, options, passes):
    model, explainer = two_regions(), EXPLAINERS[name]
    cost = explainer.cost_of(probe_of(model, slice(1)), explainer.resolve(options))
    passes.clear()
    probe_of(model, slice(1)).explain(name, **options)
    declared = cost.forward + cost.gradient + cost.shared
    assert declared / 2 - 4 <= passes.total() <= declared + 2
