"""Every metric of the registry, on a model whose exact map is known."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn

from adapters import Probe
from adapters.options import defaults
from harness.metrics import METRICS, Case
from harness.metrics.case import ImageContext, Mosaic
from tests.networks import classifier_of, images

SIZE, BLOB, IMAGES, GAIN = 32, 12, 6, 60
PAGE = Path(__file__).parents[3] / "docs" / "metrics.md"


def of_families(*families):
    metrics = (METRICS[name] for name in METRICS.names())
    return [m.name for m in metrics if m.is_builtin and m.per == "image" and m.family in families]


def cannot_tell():
    section = PAGE.read_text(encoding="utf-8").partition("## What a metric cannot tell")[2].split("\n## ")[0]
    return re.findall(r"^- `(\w+)`", section, re.M)


@pytest.fixture(scope="module")
def model():
    """A class's logit adds up, pixel by pixel, how far its colour exceeds the other two."""
    colours, head = nn.Conv2d(3, 9, 1, bias=False), nn.Linear(9, 3, bias=False)
    colours.weight.data = (2 * torch.eye(3) - 1).repeat(3, 1)[..., None, None]
    head.weight.data = GAIN / 3 * torch.eye(3).repeat(1, 3)
    return classifier_of(
        nn.Sequential(colours, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head), size=SIZE
    )


def scene(seed, colours):
    """Two coloured squares on a noisy grey ground, and the mask of the first."""
    noise, masks = images(2, SIZE, seed), torch.zeros(2, SIZE, SIZE, dtype=torch.bool)
    image = 0.3 + 0.1 * noise[0]
    for mask, colour, top in zip(masks, colours, (2, 18) if seed % 2 else (18, 2), strict=True):
        left = (5 * seed + top) % (SIZE - BLOB)
        mask[top : top + BLOB, left : left + BLOB] = True
        image[:, mask] *= 0.2
        image[colour, mask] = 0.4 + 0.6 * noise[1, 0, mask]
    return image, masks[0]


def subject_of(model, seed):
    image, mask = scene(seed, (0, 1))
    tiles = [image, scene(seed + 1, (1, 2))[0], scene(seed + 2, (2, 1))[0], scene(seed + 3, (0, 2))[0]]
    mosaic = torch.cat([torch.cat(tiles[:2], 2), torch.cat(tiles[2:], 2)], 1)
    probe = Probe(model, image[None], torch.tensor([0]), seeds=[seed])
    return ImageContext(probe, mask, lambda: Mosaic(mosaic, (True, False, False, True)))


@pytest.fixture
def values(model, score):
    def values(name, explainer):
        subjects = (subject_of(model, seed) for seed in range(IMAGES))
        scores = [score(name, Case(s, explainer, {}, s.probe.explain(explainer)[0])) for s in subjects]
        assert {s.status for s in scores} == {"ok"}
        return np.array([s.value for s in scores])

    return values


def lead(name, first, second):
    return first - second if METRICS[name].better == "higher" else second - first


def test_input_x_gradient_is_this_models_exact_map(model):
    probe = subject_of(model, 0).probe
    red, green, blue = probe.images[0]
    exact = GAIN * (red - green - blue).relu() / SIZE**2
    assert probe.explain("input_x_gradient")[0] == approx(exact, abs=1e-6)
    assert float(exact.sum()) == approx(float(probe.logits[0, 0]))


@pytest.mark.parametrize("name", of_families("Faithfulness", "Localisation"))
def test_the_exact_map_beats_the_random_control_unless_the_docs_say_otherwise(values, name):
    leads = lead(name, values(name, "input_x_gradient"), random := values(name, "random"))
    assert ((leads >= 0).all() and (leads > 1e-6).mean() > 0.5) == (name not in cannot_tell()), leads
    chance = METRICS[name].chance_with(defaults(METRICS[name].function))
    if chance is not None and name != "pointing_game":  # Six tosses tell little.
        error = 0.15 * max(1, leads.mean())
        assert random.mean() == approx((BLOB / SIZE) ** 2 if chance == "mask_share" else chance, abs=error)


@pytest.mark.parametrize("name", of_families("Randomisation"))
def test_edges_fail_and_the_gradient_passes_unless_the_docs_say_otherwise(values, name):
    edges = values(name, "edges")
    assert edges == approx(values(name, "centre"), abs=1e-6), "both ignore the model, and must fail alike"
    leads = lead(name, values(name, "gradient"), edges)
    assert (leads > 0.1).all() == (name not in cannot_tell()), leads


def test_the_docs_excuse_only_metrics_that_are_tested_here():
    assert set(cannot_tell()) <= set(of_families("Faithfulness", "Localisation", "Randomisation"))
