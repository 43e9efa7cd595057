"""What users run, on several kinds of network, beside the bare passes that it needs. Nothing is downloaded.

Usage: python -m benchmarks.networks [--device cuda] [--images N] [NETWORK ...] [--works verdict table1]
"""

import argparse
import io
import math
from contextlib import redirect_stderr
from functools import partial

import numpy as np
import torch

import harness
from adapters.passes import default_batch_size, input_gradient
from benchmarks.setting import phantoms
from harness.execution.allocator import keep_freed_memory
from model_zoo import Request, initial_classifier
from model_zoo.devices import arithmetic, finished_at, on_device
from model_zoo.shapes import is_volume, resized
from model_zoo.training.loop import Examples, Training
from model_zoo.training.recipes import Recipe
from tests.networks import CLASSES, calibrated

NETWORKS = {
    "densenet121": (224, 224), "vit_small_patch16_224": (224, 224), "convnext_tiny": (224, 224),
    "efficientnet_b0": (224, 224), "bcos_densenet121": (224, 224), "cnn3d": (64, 64, 64),
}  # fmt: skip
NOISE = {"samples": 50}
TABLE_1 = {
    "explainers": ["gradient", "input_x_gradient", "gradcam", {"integrated_gradients": {"steps": 10}}],
    "metrics": {
        "selectivity": {"patch_size": 16}, "faithfulness_correlation": {"runs": 25}, "max_sensitivity": NOISE,
        "relative_representation_stability": NOISE, "sparseness": {}, "complexity": {},
    },
    "controls": False,
}  # fmt: skip
WORKS = {"verdict": {}, "table1": TABLE_1}


def passes_needed(work, size):
    """An image's forward passes, and those with a gradient. What several explainers can share counts once."""
    if (
        work == "verdict"
    ):  # Two fills of 64 cells, and Occlusion; IG, SmoothGrad, guided backprop and the rest
        return 129 + 7 ** len(size) + 1, 50 + 50 + 1 + 1
    return 4 * math.prod(side // 16 for side in size) + 25, (1 + 10) * (1 + NOISE["samples"])


def images_of(count, size):
    pictures = phantoms(count, size[-1])
    return resized(pictures[:, None], size) if is_volume(size) else pictures


def classifier_for(arch, device, size):
    images = images_of(4, size)
    model = initial_classifier(Request(arch, CLASSES, size), "scratch", images[:2])
    torch.manual_seed(0)
    for weight in model.parameters():
        if not weight.any():  # A fresh head or branch of zeros would give empty maps, which cost nothing.
            weight.normal_(std=0.02)
    with arithmetic(tf32=False):
        return on_device(calibrated(model, images), device, default_batch_size(device, model.size))


def seconds(action, device, rounds=1):
    """The best of so many rounds, after one to warm up."""

    def once():
        start = finished_at(device)
        action()
        return finished_at(device) - start

    return min([once() for _ in range(1 + rounds)][1:])


def bare_rates(model, device):
    """Seconds an image of the network as it is, forward and with the gradient, in its best batches."""

    def rates(count):
        encoded = model.encode(images_of(1, model.size).to(device).repeat_interleave(count, 0))
        gradient = partial(
            input_gradient, model.network, encoded, torch.zeros(count, dtype=int, device=device)
        )
        return [
            seconds(p, device, 2) / count
            for p in (torch.no_grad()(partial(model.network, encoded)), gradient)
        ]

    usual = default_batch_size(device, model.size)
    with arithmetic(tf32=False):
        return np.min([rates(count) for count in {max(1, usual // 2), usual}], axis=0)


def evaluation(model, images, work):
    labels, cohort = np.arange(len(images)) % 3, {"select": "all", "limit": len(images)}
    with redirect_stderr(io.StringIO()):
        run = harness.evaluate(model, images, labels, cohort=cohort, patches=False, **WORKS[work])
    assert run.failures.empty, run.failures


def training_rate(model, device, mixed_precision):
    images = images_of(32, model.size).to(device)
    examples = Examples(np.eye(3, dtype=bool)[np.arange(32) % 3], lambda _: images)
    training = Training(model, Recipe(mixed_precision=mixed_precision), examples, examples, seed=0)
    training.begin()
    with arithmetic(tf32=False):
        return seconds(lambda: training.step(torch.arange(32), epoch=0), device, 2) / 32


def row(arch, device, count, works):
    model, images = classifier_for(arch, device, NETWORKS[arch]), images_of(count, NETWORKS[arch])
    rates = bare_rates(model, device)
    yield from (arch, " / ".join(f"{1e3 * rate:.3g}" for rate in rates))
    for work in filter(WORKS.__contains__, works):
        evaluation(model, images[:1], work)  # The first use imports, and traces the network.
        start = finished_at(device)
        evaluation(model, images, work)
        each = (finished_at(device) - start) / count
        yield from (f"{each:.3g}", f"{rates @ passes_needed(work, model.size) / each:.2f}")
    if "training" in works:
        exact, usual = (training_rate(model, device, asked) for asked in (False, None))
        yield from (f"{1e3 * usual:.3g}", f"{exact / usual:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS))
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--images", type=int, default=2)
    parser.add_argument("--works", nargs="+", choices=[*WORKS, "training"], default=[*WORKS, "training"])
    asked = parser.parse_args()
    keep_freed_memory()
    columns = ["Network", "Bare, ms: forward / gradient"]
    for work in filter(WORKS.__contains__, asked.works):
        columns += [f"{work}, s an image", "Bare ÷ ours"]
    columns += ["Training, ms an image", "Float32 ÷ ours"] * ("training" in asked.works)
    print(f"| {' | '.join(columns)} |\n|---|{'--:|' * len(columns[1:])}")
    for arch in asked.networks:
        print(f"| {' | '.join(row(arch, asked.device, asked.images, asked.works))} |", flush=True)


if __name__ == "__main__":
    main()
