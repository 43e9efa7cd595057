"""Every explainer and metric of the registries, on each kind of input: a right value, or a declared reason.

To cover another kind, add it to `SETTINGS`.
"""

import functools
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn
from torch.testing import assert_close

import harness
from adapters import EXPLAINERS, Probe
from adapters.baselines import BASELINES, imputers
from adapters.options import defaults
from harness.evaluation.live import borrowed
from harness.metrics import METRICS
from model_zoo.classifier import Network
from model_zoo.patterns import patterns
from tests.conftest import TINY_NETWORK
from tests.networks import CLASSES, calibrated, fresh

WIDE, VOLUME = (24, 40), (8, 24, 28)
FEW = {"samples": 3, "runs": 6, "steps": 4, "draws": 2, "repeats": 1, "rounds": 1, "window": 0.4, "step": 25}
OWN = {
    "kernel_shap": {"samples": 12, "segments": 2},
    "shapley_sampling": {"samples": 1, "segments": 2},
    "partition_shap": {"samples": 12, "grid": 3},
    "monotonicity_correlation": {"samples": 1},
    "selectivity": {"points": 10},
}
ALL_EXPLAINERS = [entry.name for entry in EXPLAINERS.loaded() if entry.is_builtin and not entry.from_file]
ALL_METRICS = [entry.name for entry in METRICS.loaded() if entry.is_builtin and entry.per == "image"]
ONLY_TRANSFORMERS = ["attention_rollout", "attention_relevance", "libragrad", "transformer_attribution"]
NOT_FOR_A_CNN = {"bcos": "B-cos", **dict.fromkeys(ONLY_TRANSFORMERS, "transformer")}
DRAWING = {
    "random", "control_filters", "smoothgrad", "gradient_shap", "deep_shap", "iba", "rise", "lime",
    "kernel_shap", "shapley_sampling", "partition_shap",
}  # fmt: skip
"""The explainers that draw at random, or that break ties between an image's sides."""
EXACT = {"baseline": "black"}
KNOWN = {
    **dict.fromkeys(
        [
            "added_faithfulness",
            "single_deletion",
            "faithfulness_correlation",
            "sensitivity_n",
            "monotonicity_correlation",
        ],
        ("input_x_gradient", EXACT, 1),
    ),
    "non_sensitivity": ("input_x_gradient", {}, 0),
    **dict.fromkeys(["max_sensitivity", "avg_sensitivity"], ("input_x_gradient", {}, "noise")),
    "local_lipschitz_estimate": ("input_x_gradient", {"normalise": False}, "slope"),
    "road": ("input_x_gradient", EXACT, "top shares"),
    **dict.fromkeys(
        [
            "continuity",
            "relative_input_stability",
            "relative_output_stability",
            "relative_representation_stability",
        ],
        ("gradient", {}, 0),
    ),
    "randomisation": ("centre", {}, 2),  # Summed over two blocks
    **dict.fromkeys(["mprt", "smooth_mprt"], ("centre", {}, 1)),
    "efficient_mprt": ("centre", {}, 0),
    "focus": ("centre", {}, 0.5),
}
"""Metrics that draw at random or go along an axis: an explainer, options, and the value on a linear model."""


def cnn(size, channels):
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(channels, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(6, 8, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2),
    ) if len(size) == 2 else nn.Sequential(
        nn.Conv3d(channels, 6, 3, padding=1), nn.BatchNorm3d(6), nn.ReLU(), nn.MaxPool3d(2),
        nn.Conv3d(6, 8, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(8, 2),
    )  # fmt: skip
    nn.init.normal_(network[-1].weight, std=2)
    return calibrated(network, noise(4, size, channels)).requires_grad_(False)


def noise(count, size, channels):
    """With coarse structure, and without the equal values that leave a max pool to choose."""
    fine = torch.rand(count, channels, *size, generator=torch.Generator().manual_seed(0))
    return 0.7 * patterns(size, count, channels) + 0.3 * fine


class Setting(NamedTuple):
    model: nn.Module
    images: torch.Tensor
    refused: Mapping[str, str]
    """The explainers that do not apply, each with a word of the reason."""
    statuses: Mapping[str, str]
    """The metrics that give no value, each with the reason."""


def classification(size, channels):
    statuses = {"planted": "twins_did_not_learn"}
    return Setting(cnn(size, channels), noise(4, size, channels), NOT_FOR_A_CNN, statuses)


NEEDS_CLASSES = dict.fromkeys([
    "deletion", "insertion", "symmetric_relevance_gain", "pixel_flipping", "monotonicity", "irof", "focus",
    "region_perturbation", "selectivity", "monotonicity_correlation", "non_sensitivity", "planted",
], "needs_classes")  # fmt: skip
NO_MAP = {"regression": NOT_FOR_A_CNN | dict.fromkeys(["iba", "scorecam"], "classifies")}
NO_MAP["segmentation"] = NO_MAP["regression"] | dict.fromkeys(
    ["deeplift", "deep_shap", "lrp", "excitation_backprop"], "plain"
)
NO_VALUE = {
    "regression": NEEDS_CLASSES | {"random_logit": "needs_classes"},
    "segmentation": NEEDS_CLASSES
    | {"continuity": "fixed_region", "relative_representation_stability": "no_pooled_layer"},
}


def of_task(task):
    """On volumes. tests/harness/evaluation/test_targets.py holds the values to a classifier's."""
    from monai.networks.nets import UNet

    network, volumes = cnn(VOLUME, 1), noise(4, VOLUME, 1)
    if task == "regression":
        network[-1] = nn.Linear(8, 1)
    else:
        network = calibrated(UNet(3, 1, 2, (4, 6), (2,), act="relu", norm="batch"), volumes)
    return Setting(harness.classifier(network, task=task), volumes, NO_MAP[task], NO_VALUE[task])


SETTINGS: dict[str, Callable[[], Setting]] = {
    "wide": lambda: classification(WIDE, 3),
    "volume": lambda: classification(VOLUME, 2),
    "regression": lambda: of_task("regression"),
    "segmentation": lambda: of_task("segmentation"),
}


@functools.cache
def setting_of(kind):
    return SETTINGS[kind]()


def few(entry):
    return {name: FEW[name] for name in defaults(entry.function) if name in FEW} | OWN.get(entry.name, {})


@pytest.mark.parametrize("name", ALL_EXPLAINERS)
@pytest.mark.parametrize("kind", SETTINGS)
def test_an_explainer_gives_a_map_or_its_reason(kind, name):
    model, images, refused, _ = setting_of(kind)
    explain = functools.partial(harness.explain, name, model, images[:2], **few(EXPLAINERS[name]))
    if name in refused:
        with pytest.raises(harness.Refusal, match=f"needs .*{refused[name]}"):
            explain()
    else:
        maps = explain()
        assert maps.shape == (2, *images.shape[2:])
        assert maps.isfinite().all() and maps.std() > 0


@pytest.mark.parametrize("name", ALL_METRICS)
@pytest.mark.parametrize("kind", SETTINGS)
def test_a_metric_gives_a_value_or_its_reason(kind, name):
    model, images, _, statuses = setting_of(kind)
    # A mosaic takes two images of each class, and twins learn from other images.
    count = 4 if name in ("focus", "planted") else 1
    scores = harness.score(
        name, model=model, images=images[:count], targets=[0, 0, 1, 1][:count], masks=images[:count, 0] > 0.5,
        explainer="input_x_gradient", **few(METRICS[name]),
    )  # fmt: skip
    assert scores.status[0] == statuses.get(name, "ok")
    assert np.isfinite(scores.value[0]) == (name not in statuses)


def turned(tensor):
    """With its last side first. Of a volume, no side stays in its place."""
    return tensor.movedim(-1, 2).contiguous()


def with_turned_filters(network):
    network = deepcopy(network)
    for weight in network.parameters():
        weight.data = turned(weight.data) if weight.ndim > 3 else weight.data
    return network


@functools.cache
def turned_model(kind):
    return with_turned_filters(setting_of(kind).model)


@pytest.mark.parametrize("name", sorted({*ALL_EXPLAINERS} - {*NOT_FOR_A_CNN} - DRAWING))
@pytest.mark.parametrize("kind", ["wide", "volume"])
def test_a_map_turns_with_its_image_and_network(kind, name):
    model, images, *_ = setting_of(kind)
    explain = functools.partial(harness.explain, name, targets=0, **few(EXPLAINERS[name]))
    expected = turned(explain(model, images[:1])[None])[0]
    found = explain(turned_model(kind), turned(images[:1]))
    assert_close(found, expected, rtol=0, atol=2e-3 * float(expected.abs().max()))


@pytest.mark.parametrize("name", sorted({*ALL_METRICS} - {*KNOWN, "planted", "irof"}))
@pytest.mark.parametrize("kind", ["wide", "volume"])
def test_a_score_stays_when_its_image_and_network_turn(kind, name):
    """IROF's segments do not turn, and `planted` has a test of its own."""

    def score(model, images):
        given = {"model": model, "images": images, "targets": 0, "masks": images[:, 0] > 0.5}
        return harness.score(name, explainer="input_x_gradient", **given, **few(METRICS[name])).value[0]

    model, images, *_ = setting_of(kind)
    assert score(turned_model(kind), turned(images[:1])) == approx(score(model, images[:1]), rel=2e-3)


@functools.cache
def linear_model(kind):
    """The first class's logit is the mean of the image's channels, each with a weight of its own."""
    images = setting_of(kind).images
    channels, pooling = images.shape[1], nn.AdaptiveAvgPool2d if kind == "wide" else nn.AdaptiveAvgPool3d
    mixing = (nn.Conv2d if kind == "wide" else nn.Conv3d)(channels, 1, 1, bias=False)
    model = nn.Sequential(mixing, pooling(1), nn.Flatten(), nn.Linear(1, 2, bias=False)).requires_grad_(False)
    mixing.weight.copy_(torch.arange(1, channels + 1).view_as(mixing.weight))
    model[-1].weight.copy_(torch.tensor([[1], [0]]))
    return model


@pytest.mark.parametrize("name", KNOWN)
@pytest.mark.parametrize("kind", ["wide", "volume"])
def test_a_score_of_a_linear_model_is_known(kind, name):
    model, images, (explainer, options, expected) = linear_model(kind), setting_of(kind).images, KNOWN[name]
    weights, shares = model[0].weight, model[0](images[:1]).flatten().sort(descending=True).values
    about = {
        "noise": 0.05 / 3**0.5 * weights.norm() / shares.square().mean().sqrt(),
        "slope": weights.square().mean().sqrt() / len(shares),
        "top shares": sum(shares[: len(shares) * n // 4].sum() / shares.sum() - n / 4 for n in (1, 2)),
    }
    count, options = 4 if name == "focus" else 1, few(METRICS[name]) | options
    scores = harness.score(
        name, model=model, images=images[:count], targets=[0, 0, 1, 1][:count], explainer=explainer, **options
    )
    assert scores.value[0] == (
        approx(about[expected].item(), rel=0.1) if expected in about else approx(expected, abs=1e-3)
    )


@pytest.mark.parametrize("size", [(24, 36), (8, 24, 24)])
def test_planted_finds_the_mark_that_a_twin_has_learnt(size):
    torch.manual_seed(0)
    features = (
        (nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveMaxPool2d(1))
        if len(size) == 2
        else (nn.Conv3d(1, 16, 3, (2, 1, 1)), nn.BatchNorm3d(16), nn.ReLU(), nn.AdaptiveMaxPool3d(1))
    )
    model = nn.Sequential(*features, nn.Flatten(), nn.Linear(16, 2))
    scores = harness.score("planted", model=model, images=0.5 + 0.2 * noise(8, size, 1), explainer="gradient")
    assert scores.value.mean(skipna=False) > 0.55


def test_a_wide_images_inherent_map_sums_to_the_logit_less_its_offset():
    probe = Probe(fresh("bcos_resnet18", size=(32, 64)), noise(1, (32, 64), 3), torch.tensor([0]))
    maps, even_odds = probe.explain("bcos"), np.log(1 / (len(CLASSES) - 1))
    assert maps.shape == (1, 32, 64)
    assert float(maps.sum()) == approx(float(probe.logits[0, 0]) - even_odds, rel=1e-3)


@pytest.mark.parametrize("size", [WIDE, VOLUME])
def test_roar_retrains_without_the_maps_top_pixels(project, monkeypatch, size):
    def noting(network, encoded):
        if network.training:
            hidden.append((encoded == 0).movedim(-1, 0).flatten(1).all(1).tolist())
        return forward(network, encoded)

    hidden, forward, half = [], Network.forward, size[-1] // 2
    monkeypatch.setattr(Network, "forward", noting)
    monkeypatch.setattr("harness.runner.write_reports", lambda *_: [])
    if size == VOLUME:
        project.write("tiny.py", TINY_NETWORK.replace("2d", "3d").replace("(3, 12)", "(1, 12)"))
    settings = {
        "dataset": {"name": "phantoms", "size": size, "images": 30},
        "training": {"epochs": 1, "augment": False},
        "cohort.select": "all",
        "metrics": [{"roar": {"percents": [50], "baseline": "black", "explainers": ["mine"]}}],
        "explainers": [],
    }
    ramp = project.plugin("return torch.arange(probe.size[-1]).expand_as(probe.images[:, 0]).float()")
    assert set(project.run(settings | ramp).scores["status"]) == {"ok"}
    assert [False] * half + [True] * half in hidden


class Transformer(nn.Module):
    """Without a position embedding, so that it does not matter in which order the patches come."""

    def __init__(self, size):
        from timm.models.vision_transformer import Block

        super().__init__()
        self.embed = (nn.Conv2d if len(size) == 2 else nn.Conv3d)(3, 12, 4, 4)
        self.token = nn.Parameter(torch.randn(1, 1, 12))
        self.blocks, self.head = nn.Sequential(Block(12, 2), Block(12, 2)), nn.Linear(12, 2)

    def forward(self, images):
        tokens = [self.token.expand(len(images), -1, -1), self.embed(images).flatten(2).transpose(1, 2)]
        return self.head(self.blocks(torch.cat(tokens, dim=1))[:, 0])


@pytest.mark.parametrize("size", [(24, 42), VOLUME])
def test_a_transformers_tokens_are_laid_out_in_the_images_proportions(size):
    torch.manual_seed(0)
    network, image = Transformer(size), noise(1, size, 3)
    other = with_turned_filters(network)
    for name in [*ONLY_TRANSFORMERS, "fullgrad", lambda probe: probe.activation()]:
        expected = turned(harness.explain(name, network, image, 0)[None])[0]
        assert expected.std() > 0
        assert_close(
            harness.explain(name, other, turned(image), 0),
            expected,
            rtol=0,
            atol=2e-3 * float(expected.abs().max()),
        )


DEPTH = 8


@functools.cache
def flat_and_stacked():
    """A network and an image; and the same network on each slice of a volume that repeats the image."""
    flat, stacked, image = cnn(WIDE, 3), cnn(VOLUME, 3), noise(1, WIDE, 3)
    for index in (0, 4):
        stacked[index] = nn.Conv3d(
            flat[index].in_channels, flat[index].out_channels, (1, 3, 3), padding=(0, 1, 1)
        )
    stacked[3] = nn.MaxPool3d((1, 2, 2))
    stacked.load_state_dict(
        {key: w[:, :, None] if w.ndim == 4 else w for key, w in flat.state_dict().items()}
    )
    return (flat, image), (stacked, repeated(image))


def repeated(planes):
    return torch.stack([planes] * DEPTH, dim=-3)


SUMMED_OVER_SLICES = [
    "gradient", "input_x_gradient", "integrated_gradients", "guided_backprop", "deconvnet", "deeplift", "lrp",
    "excitation_backprop", "gradcam", "hirescam", "layercam", "xgradcam",
]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "options", "factor"),
    [
        *((name, {}, 1 / DEPTH) for name in SUMMED_OVER_SLICES),
        ("occlusion", {"window": 8}, 1),
        ("scorecam", {}, 1),
        ("control_colour", {}, 1),
        ("control_contrast", {}, 1),
        ("edges", {}, 1 + 2 + 1),
    ],
)
def test_a_repeated_slice_has_the_map_of_that_slice(name, options, factor):
    flat, stacked = (harness.explain(name, *both, 0, **options) for both in flat_and_stacked())
    assert_close(stacked, factor * repeated(flat), rtol=0, atol=1e-3 * factor * float(flat.abs().max()))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("deletion", {"steps": 4, "baseline": way}) for way in ("neutral", "black", "mean", "blur")),
        ("deletion", {"steps": 4, "baseline": {"name": "noisy_linear", "noise": 0}}),
        ("insertion", {"steps": 4, "patch_size": 8}),
        ("selectivity", {"patch_size": 8}),
        ("region_perturbation", {"patch_size": 8}),
        ("symmetric_relevance_gain", {"patch_size": 8}),
        ("infidelity", {"patch_size": 8}),
        *((name, {}) for name in ("completeness", "sparseness", "auc", "iou", "attribution_localisation")),
    ],
)
def test_a_repeated_slice_has_the_score_of_that_slice(name, options):
    def score(model, images):
        maps, masks = harness.explain("input_x_gradient", model, images, 0), images[:, 0] > 0.5
        return harness.score(name, maps, model=model, images=images, targets=0, masks=masks, **options).value[
            0
        ]

    flat, stacked = flat_and_stacked()
    assert score(*stacked) == approx(score(*flat), rel=1e-3)


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize(("size", "channels"), [(WIDE, 5), (VOLUME, 1)])
def test_each_way_to_hide_changes_the_hidden_pixels_and_no_others(name, size, channels):
    images = noise(3, size, channels)
    hidden = images[1:, 0] > 0.5
    with borrowed(cnn(size, channels), images) as model:
        probe = Probe(model, images[:1], torch.tensor([0]), background=lambda count: images[:count])
        ((_, imputer),) = imputers(probe, name)
    assert (imputer(hidden) != images[:1]).any(1).equal(hidden)


@pytest.mark.parametrize(("size", "channels"), [(WIDE, 3), (WIDE, 4), (VOLUME, 1), (VOLUME, 2)])
def test_the_exact_map_of_a_linear_model_has_an_added_faithfulness_of_one(size, channels):
    torch.manual_seed(0)
    image = noise(1, size, channels)
    model = nn.Sequential(nn.Flatten(), nn.Linear(image.numel(), 2))
    fill = image.flatten(2).mean(2).view(1, -1, *[1] * len(size))
    exact = (model[1].weight[0].detach().view_as(image) * (image - fill)).sum(1)
    score = functools.partial(
        harness.score, "added_faithfulness", model=model, images=image, targets=0, baseline="mean"
    )
    assert score(exact).value[0] == approx(1, abs=1e-4)
    assert abs(score(exact.flip(-1)).value[0]) < 0.5


@pytest.mark.parametrize("arch", ["DenseNet", "ResNet"])
def test_gradcam_of_monais_networks_is_monais_less_its_scaling(arch):
    from monai.networks import nets
    from monai.visualize import GradCAM

    torch.manual_seed(0)
    network, layer = {
        "DenseNet": lambda: (nets.DenseNet(3, 1, 2, 8, 4, (2, 2)), "class_layers.relu"),
        "ResNet": lambda: (
            nets.ResNet("basic", [1] * 4, [4] * 4, n_input_channels=1, num_classes=2), "layer4",
        ),
    }[arch]()  # fmt: skip
    volumes = noise(2, (32, 48, 32), 1)
    calibrated(network, volumes)
    ours = torch.cat([harness.explain("gradcam", network, volumes[:1], target) for target in (0, 1)])
    monai = GradCAM(network, layer, postprocessing=lambda maps: maps)
    assert ours.std() > 0
    assert_close(
        ours,
        torch.cat([monai(volumes[:1], class_idx=target)[:, 0] for target in (0, 1)]).detach(),
        rtol=1e-3,
        atol=1e-4 * float(ours.max()),
    )
