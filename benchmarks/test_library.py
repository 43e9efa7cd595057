"""`explain` and `score` on a live module, on a second use: against Captum, and against the work in a run."""

from functools import cache
from timeit import timeit

import pytest
import torch
import torchvision
from captum.attr import GuidedBackprop, IntegratedGradients, LayerAttribution, LayerGradCam, Saliency

import harness
from benchmarks.setting import phantoms
from harness import runner

SIZE, COUNTS = 128, {"small": 1, "large": 64}
IG_STEPS, DELETION_STEPS = 4, 4


@cache
def resnet():
    torch.manual_seed(0)
    return torchvision.models.resnet18(num_classes=3).eval()


CAPTUM = {
    "gradient": lambda net, x, y: Saliency(net).attribute(x.requires_grad_(), y).sum(1),
    "gradcam": lambda net, x, y: LayerAttribution.interpolate(
        LayerGradCam(net, net.layer4).attribute(x, y, relu_attributions=True), (SIZE, SIZE), "bilinear"
    ),
    "guided_backprop": lambda net, x, y: GuidedBackprop(net).attribute(x.requires_grad_(), y).abs().sum(1),
    "integrated_gradients": lambda net, x, y: (
        IntegratedGradients(net).attribute(x, target=y, n_steps=IG_STEPS, internal_batch_size=64).sum(1)
    ),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CAPTUM)
def test_explain_against_captum(name, scale, race):
    images, targets = phantoms(COUNTS[scale], SIZE), torch.arange(COUNTS[scale]) % 3
    options = {"steps": IG_STEPS} if name == "integrated_gradients" else {}
    race(
        f"explain, {name} (Captum)",
        ours=lambda: harness.explain(name, resnet(), images, targets, **options),
        peer=lambda: CAPTUM[name](resnet(), images.clone(), targets),
        rounds=10 if scale == "small" else 2,
    )


def test_explain_and_score_against_a_run(scale, tmp_path, monkeypatch, record_ratio):
    """The run's side is its scoring stage alone, with the model that it has built to predict."""
    count, stages, score = COUNTS[scale], [], runner._score
    torch.save(resnet().state_dict(), tmp_path / "best.pt")
    suite = {
        "dataset": {"name": "phantoms", "size": SIZE, "images": max(3, count)},
        "cohort": {"select": "all", "limit": count},
        "models": {"m": {"arch": "resnet18", "weights": str(tmp_path / "best.pt"), "mean": 0, "std": 1}},
        "explainers": ["gradcam"],
        "metrics": {"deletion": {"steps": DELETION_STEPS}},
        "controls": False,
    }
    monkeypatch.setattr(
        runner, "_score", lambda *given: stages.append(timeit(lambda: score(*given), number=1))
    )
    monkeypatch.setattr("reports.output.write_figures", lambda *_: [])
    images, targets = phantoms(count, SIZE), torch.arange(count) % 3

    def from_python(network):
        maps = harness.explain("gradcam", network, images, targets)
        harness.score("deletion", maps, model=network, images=images, targets=targets, steps=DELETION_STEPS)

    first, second = [], []
    for repeat in range(3):
        harness.run(suite, out=tmp_path / str(repeat))
        network = torchvision.models.resnet18(num_classes=3).eval()
        for uses in (first, second):
            uses.append(timeit(lambda: from_python(network), number=1))  # noqa: B023
    record_ratio("explain and score, first use (a run's scoring)", min(first), min(stages))
    record_ratio("explain and score, second use (a run's scoring)", min(second), min(stages))
