import gc
import shutil
import textwrap
from collections import Counter
from unittest import mock

import pytest
import torch
import yaml
from hypothesis import settings

import harness
from harness.execution.allocator import keep_freed_memory
from harness.metrics.planted import twins
from harness.stages.models import Model
from model_zoo import building
from model_zoo.classifier import Network

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

TINY_NETWORK = """
from torch import nn

def tiny(logits=3):
    def stage(inputs, outputs):
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())

    return nn.Sequential(
        stage(3, 12), stage(12, 16), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, logits)
    )
"""
TINY_SUITE = {
    "name": "tiny",
    "dataset": {"name": "phantoms", "size": 32, "images": 180},
    "cohort": {"limit": 3},
    "patches": False,
    "training": {"epochs": 6, "batch_size": 16, "learning_rate": 0.02},
    "models": {"cnn": {"arch": "tiny.py:tiny", "init": "scratch"}},
    "explainers": {"gradient": {}, "gradcam": {}, "integrated_gradients": {"steps": 3}, "bcos": {}},
    "metrics": {
        "selectivity": {},
        "faithfulness_correlation": {"runs": 8, "pixels": 50},
        "max_sensitivity": {"samples": 3},
        "relative_representation_stability": {"samples": 3},
        "sparseness": {},
        "complexity": {},
        "focus": {},
        "attribution_localisation": {},
    },
}


def pytest_collection_finish():
    """The collector need not look through all the libraries again, and freed memory is used again."""
    gc.freeze()
    keep_freed_memory()


class Project:
    """A user's folder with a network, a suite and, once it has run, a run."""

    def __init__(self, folder):
        self.folder, self.suite, self.out = folder, folder / "suite.yaml", folder / "run"

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text), encoding="utf-8")
        return self.folder / name

    def plugin(self, body, name="mine"):
        """The settings that add an explainer of one line."""
        source = (
            f"import torch\nfrom adapters import register\n@register({name!r})\ndef f(probe):\n    {body}\n"
        )
        return {"plugins": [self.write("plugin.py", source)], f"explainers.{name}": {}}

    def create(self):
        self.write("tiny.py", TINY_NETWORK)
        self.write("suite.yaml", yaml.safe_dump(TINY_SUITE, sort_keys=False))
        return self

    def run(self, settings=(), **options):
        return harness.run(self.suite, set=settings, **{"out": self.out} | options)

    def refusal(self, settings=(), **options):
        with pytest.raises(harness.Refusal) as refused:
            self.run(settings, **options)
        return str(refused.value)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path).create()


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """The tiny suite's unbroken run."""
    return Project(tmp_path_factory.mktemp("reference")).create().run()


@pytest.fixture
def finished(project, reference):
    """A project whose run was made elsewhere and moved here."""
    shutil.copytree(reference.folder, project.out)
    return project


@pytest.fixture
def hasty_twins(monkeypatch):
    """The twins of `planted` take two steps, and count whatever they have learnt."""
    monkeypatch.setattr(twins, "ROUNDS", [(2, 0.01)])
    monkeypatch.setattr(twins, "CHECKED_BATCHES", 1)
    monkeypatch.setattr(twins, "LEAST_ACCURACY", 0)


@pytest.fixture
def passes(monkeypatch):
    """Counts the images that go through any classifier after its trial, forward only or with gradients."""
    counts, forward = Counter(), Network.forward

    def counting(self, encoded):
        counts["gradient" if torch.is_grad_enabled() and encoded.requires_grad else "forward"] += len(encoded)
        return forward(self, encoded)

    def uncounted(function):
        def call(*arguments, **keywords):
            with mock.patch.object(Network, "forward", forward):
                return function(*arguments, **keywords)

        return call

    monkeypatch.setattr(Network, "forward", counting)
    monkeypatch.setattr(building, "try_out", uncounted(building.try_out))
    monkeypatch.setattr(Model, "_facts", uncounted(Model._facts))
    return counts
