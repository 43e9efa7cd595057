"""What is replaced under the same name, size and date is noticed. What only moves is not computed again."""

import importlib
import os

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from PIL import Image
from pytest import approx
from safetensors.torch import load_file, save_file

from harness import runner
from tests.conftest import TINY_NETWORK

SMALL = {"metrics": ["sparseness"], "explainers": ["gradient"], "controls": False, "cohort.select": "all"}


def replace_unseen(file, content):
    before = file.stat()
    file.write_bytes(content)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size


@pytest.fixture
def own_data(project):
    """Three images with masks, and the untrained network."""
    (project.folder / "data").mkdir()
    for number, noise in enumerate(np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype="u1")):
        Image.fromarray(noise).save(project.folder / f"data/{number}.bmp")
        Image.fromarray(np.tri(32, k=-number, dtype="u1") * 255).save(project.folder / f"data/m{number}.bmp")
    project.write("data/images.csv", "image,label,mask\n0.bmp,a,m0.bmp\n1.bmp,b,m1.bmp\n2.bmp,c,m2.bmp\n")
    dataset = {"name": "table", "images": False, "root": project.folder / "data/images.csv"}
    metrics = ["sparseness", "attribution_localisation"]
    return SMALL | {
        "dataset": dataset,
        "dataset.classes": [*"abc"],
        "models.cnn.init": False,
        "metrics": metrics,
    }


@pytest.mark.skipif(os.name != "posix", reason="elsewhere, nothing tells a rewrite of the same size and date")
@pytest.mark.parametrize(
    ("name", "metrics"),
    [("", ["sparseness", "attribution_localisation"]), ("m", ["attribution_localisation"])],
)
def test_a_replaced_image_or_mask_changes_its_own_scores(project, own_data, computed, name, metrics):
    before, file = project.run(own_data).scores, project.folder / f"data/{name}0.bmp"
    Image.open(file).rotate(180).save(turned := project.folder / "turned.bmp")
    replace_unseen(file, turned.read_bytes())
    computed.clear()
    changed = before[project.run(own_data).scores["value"] != before["value"]]
    assert (changed["metric"].tolist(), set(changed["image"])) == (metrics, {"0"})
    assert len(computed) == len(metrics)


def test_a_moved_data_set_and_run_are_not_even_decoded_again(project, own_data, computed, monkeypatch):
    before = project.run(own_data).scores
    data, out = ((project.folder / name).rename(project.folder / f"{name} moved") for name in ("data", "run"))
    computed.clear()
    monkeypatch.setattr("harness.data.pixels.preparing.read_image", None)
    assert_frame_equal(project.run(own_data, data=data / "images.csv", out=out).scores, before)
    assert not computed


def test_a_finished_run_computes_nothing_even_after_a_move(finished, reference, passes, computed):
    assert_frame_equal(finished.run().scores, reference.scores)
    assert not passes
    assert not computed


def gradients(run):
    return np.load(min(run.folder.glob("maps/cnn/gradient/*")))


@pytest.fixture
def given(project, reference):
    """Settings with a weights file, and the bytes of one whose logits are twice as large."""
    state = load_file(reference.folder / "models/cnn.safetensors")
    save_file(state, project.folder / "mine.safetensors")
    save_file(state | {key: 2 * state[key] for key in ("4.weight", "4.bias")}, project.folder / "twice")
    model = {"init": False, "weights": project.folder / "mine.safetensors"}
    return SMALL | {"models.cnn": model}, (project.folder / "twice").read_bytes()


def test_replaced_weights_are_scored_again(project, given):
    settings, twice = given
    before = gradients(project.run(settings))
    replace_unseen(project.folder / "mine.safetensors", twice)
    assert gradients(project.run(settings)) == approx(2 * before)


def test_weights_replaced_during_a_run_are_not_scored_as_the_old_ones(project, given, monkeypatch):
    (settings, twice), predict = given, runner.predict_on_test

    def replacing_first(*arguments):
        replace_unseen(project.folder / "mine.safetensors", twice)
        predict(*arguments)

    monkeypatch.setattr(runner, "predict_on_test", replacing_first)
    assert "mine.safetensors has changed since the run began. Run again" in project.refusal(settings)


def test_a_replaced_network_is_scored_again(project, own_data):
    hook = "net.register_forward_hook(lambda _, __, logits: 1 * logits)"
    file = project.write("tiny.py", f"{TINY_NETWORK}\ndef scaled():\n  net = tiny()\n  {hook}\n  return net")
    settings = own_data | {"models.cnn.arch": f"{file}:scaled"}
    before = gradients(project.run(settings))
    replace_unseen(file, file.read_bytes().replace(b"1 * logits", b"2 * logits"))
    assert gradients(project.run(settings)) == approx(2 * before)


def test_an_edited_plugin_or_its_neighbour_is_computed_again(finished, monkeypatch):
    def mean_map():
        return np.load(min(finished.run(settings).folder.glob("maps/cnn/mine/*"))).mean()

    monkeypatch.setattr("sys.dont_write_bytecode", False)
    neighbour = finished.write("neighbour.py", "OFFSET = 0")
    settings = SMALL | finished.plugin("from neighbour import OFFSET; return +probe.images + OFFSET")
    first, (plugin,) = mean_map(), settings["plugins"]
    replace_unseen(plugin, plugin.read_bytes().replace(b"+probe", b"-probe"))
    assert mean_map() == approx(-first)
    replace_unseen(neighbour, b"OFFSET = 9")
    assert mean_map() == approx(27 - first)


def test_a_metric_follows_the_explainer_that_it_asks_for(finished):
    source = "import harness\nharness.register_metric('m', family='F', better='lower')"
    metric = finished.write("metric.py", source + "(lambda case: case.probe.explain('mine').mean())")
    for value in (1, 2):
        explainer = finished.plugin(f"return torch.full((len(probe), 1, 1), {value}.0)")["plugins"]
        scores = finished.run({"plugins": [*explainer, metric], "metrics": ["m"]}).scores
        assert set(scores["value"]) == {value}


def test_a_module_that_the_network_does_not_import_changes_nothing(finished, passes, monkeypatch):
    monkeypatch.syspath_prepend(finished.write("unrelated_plots.py", "COLOUR = 1").parent)
    importlib.import_module("unrelated_plots")
    finished.run()
    assert not passes
