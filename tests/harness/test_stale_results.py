"""A result's key covers what the network computes, and nothing else."""

import pytest
from safetensors.torch import load_file

from tests.conftest import TINY_NETWORK

SMALL = {"explainers": ["gradcam"], "metrics": ["sparseness"], "controls": False, "cohort.select": "all"}
FROM_ELSEWHERE = """
import os
from torch import nn

class Scaled(nn.Module):
    def forward(self, x):
        return x * float(os.environ["SCALE"])

def tiny():
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Dropout(float(os.environ["DROPOUT"])), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, 3), Scaled())
"""


def test_a_comment_a_new_function_or_named_layers_train_nothing(finished, epochs, computed):
    finished.write("tiny.py", "# My network.\n" + TINY_NETWORK)
    finished.run()
    assert not computed
    finished.write("tiny.py", TINY_NETWORK + "\ndef other(): ...\n")
    finished.run(SMALL | {"models.cnn.layers.features": "0"})
    assert computed
    assert not epochs


def test_another_printout_of_the_layers_trains_nothing(finished, epochs, monkeypatch):
    monkeypatch.setattr("torch.nn.BatchNorm2d.extra_repr", lambda _: "as a later torch prints it")
    finished.run(SMALL)
    assert not epochs


def test_a_setting_kept_elsewhere_is_never_served_stale(project, epochs, monkeypatch):
    project.write("tiny.py", FROM_ELSEWHERE)

    def run(scale, dropout, **model):
        monkeypatch.setenv("SCALE", str(scale))
        monkeypatch.setenv("DROPOUT", str(dropout))
        return project.run(SMALL | {"training.epochs": 1, "models.cnn": model}).predictions.iloc[0, -1]

    assert run(1, 0, init=False) != pytest.approx(run(2, 0, init=False))
    for scale, dropout, trainings in [(1, 0, 1), (2, 0, 2), (2, 0.5, 3), (1, 0, 3)]:
        run(scale, dropout)
        assert len(epochs) == trainings


def test_frozen_layers_keep_their_weights_and_statistics(project):
    frozen = (
        "\ndef frozen():\n    network = tiny()\n    network[0].requires_grad_(False)\n    return network\n"
    )
    project.write("tiny.py", TINY_NETWORK + frozen)
    runs = (
        project.run(SMALL | {"models.cnn": {"arch": f"{project.folder}/tiny.py:frozen", "epochs": n}})
        for n in (1, 2)
    )
    one, two = (
        {k: v.clone() for k, v in load_file(run.folder / "models/cnn.safetensors").items()} for run in runs
    )
    assert all(one[key].equal(two[key]) for key in one if key.startswith("0."))
    assert not one["0.1.running_mean"].any()
    assert not one["1.0.weight"].equal(two["1.0.weight"])


def test_a_run_shows_and_records_how_each_model_was_read(finished, capsys):
    model = finished.run().info["models"]["cnn"]
    assert model["layers"]["features"] == "1 (8×8)"
    assert (model["output"], model["link"], model["device"]) == ("logits", "softmax", "cpu")
    assert model["inapplicable"] == {"bcos": "needs a B-cos network"}
    for text in (capsys.readouterr().err, (finished.out / "methods.md").read_text(encoding="utf-8")):
        assert "stretched to 32×32 px" in text
        assert "8×8" in text
