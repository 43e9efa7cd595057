import random
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from adapters import EXPLAINERS, Probe, register
from adapters.provenance import BACKGROUND
from tests.networks import classifier_of, images, small_cnn


@pytest.fixture(autouse=True)
def _own_explainers():
    with EXPLAINERS.forgetting(__name__):
        yield


@pytest.fixture
def probe():
    model = classifier_of(small_cnn())
    return Probe(model, images(3), torch.tensor([2, 0, 1]), seeds=[7, 8, 9], background=images)


def test_channels_are_summed_and_a_coarse_array_is_resized(probe):
    register("coarse")(lambda probe: np.ones((len(probe), 5, 2, 2)))
    assert_close(probe.explain("coarse"), torch.full((3, 16, 16), 5.0))


@pytest.mark.parametrize("shape", [(3, 16, 16, 3), (16, 16), (2, 16, 16), (3, 32, 32)])
def test_a_map_of_another_shape_is_an_error(probe, shape):
    register("odd")(lambda probe: torch.ones(shape))
    with pytest.raises(ValueError, match="returned"):
        probe.explain("odd")


@pytest.mark.parametrize(
    "draw",
    [
        lambda count: torch.rand(count, 16, 16),
        lambda count: np.random.rand(count, 16, 16),
        lambda count: torch.tensor([random.random() for _ in range(count * 256)]).view(-1, 16, 16),
    ],
)
def test_global_randomness_repeats_whatever_the_batch(probe, draw):
    register("noisy")(lambda probe: draw(len(probe)))
    state, maps = torch.get_rng_state(), probe.explain("noisy")
    assert torch.equal(maps[2], probe.single(2).explain("noisy")[0])
    assert not torch.equal(maps[1], maps[2])
    assert torch.equal(state, torch.get_rng_state())


def test_a_careless_plugin_harms_no_other_explainer(probe):
    @register("careless")
    def careless(probe):
        probe.images.zero_()
        probe.gradient.zero_()
        probe.model.train().requires_grad_()(probe.images)
        probe.network.body[2].register_forward_hook(lambda *_: 1 / 0)
        probe.network.body[0].weight.data.zero_()
        raise RuntimeError

    expected = probe.single(0).explain("input_x_gradient")
    with pytest.raises(RuntimeError):
        probe.explain("careless")
    assert_close(probe.explain("input_x_gradient")[:1], expected)
    assert_close(probe.single(0).explain("input_x_gradient"), expected)


def test_a_map_knows_all_that_it_came_from(probe):
    register("inner")(lambda probe: probe.explain("gradient") + probe.background(1).mean())
    register("outer")(lambda probe: -probe.explain("inner"))
    probe.explain("inner")
    for name, expected in [("outer", {"outer", "inner", "gradient", BACKGROUND}), ("gradient", {"gradient"})]:
        with probe.accounting() as account:
            probe.explain(name)
        assert account.sources == expected


def test_a_pass_under_a_plugins_hooks_is_not_shared(probe):
    @register("hooked")
    def hooked(probe):
        probe.network.body[2].register_forward_hook(lambda _, __, output: 5 * output)
        return probe.gradient

    probe.explain("hooked")
    assert_close(probe.explain("gradient")[:1], probe.single(0).explain("gradient"))


@pytest.mark.parametrize("first", ["hooked", "deeplift"])
def test_a_copy_of_the_model_has_a_plugins_hooks_only_for_that_plugin(probe, first):
    @register("hooked")
    def hooked(probe):
        probe.network.body[-1].register_forward_hook(lambda _, __, output: 5 * output)
        return probe.explain("deeplift")

    probe.single(0).explain(first)
    plain = Probe(classifier_of(small_cnn()), probe.images, probe.targets).explain("deeplift")
    assert_close(probe.explain("hooked"), 5 * plain)
    assert_close(probe.explain("deeplift"), plain)


def test_no_map_is_charged_with_copying_the_model(probe, monkeypatch):
    now, derived = [0], probe.model.derived

    def slowly(key, make):
        now[0] += key != "graph"
        return derived(key, make)

    monkeypatch.setattr(probe.model, "derived", slowly)
    monkeypatch.setattr("adapters.probe.finished_at", lambda _: now[0])
    probe.time_exactly()
    with probe.accounting() as account:
        probe.explain("lrp")
    assert (now[0], account.seconds) == (1, 0)


def test_any_map_can_be_made_positive_or_absolute(probe):
    signed = probe.explain("input_x_gradient")
    assert signed.min() < 0 < signed.max()
    assert torch.equal(probe.explain("input_x_gradient", sign="positive"), signed.clamp(min=0))
    assert torch.equal(probe.explain("input_x_gradient", sign="absolute"), signed.abs())


def test_a_builtin_name_cannot_be_taken():
    with pytest.raises(ValueError, match="already exists"):
        register("gradcam")(lambda probe: probe.images)


def test_an_entry_point_is_imported_when_its_name_is_used(probe, tmp_path, monkeypatch):
    (tmp_path / "their_package.py").write_text(
        "from adapters import register\nregister('theirs')(lambda probe: probe.images)"
    )
    (tmp_path / "theirs-1.dist-info").mkdir()
    (tmp_path / "theirs-1.dist-info" / "METADATA").write_text("Name: theirs\nVersion: 1")
    (tmp_path / "theirs-1.dist-info" / "entry_points.txt").write_text(
        "[harness.explainers]\ntheirs = their_package"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with EXPLAINERS.forgetting("their_package"):
        assert "theirs" in EXPLAINERS.names()
        assert "their_package" not in sys.modules
        assert_close(probe.explain("theirs"), probe.images.sum(1))
