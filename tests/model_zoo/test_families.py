"""Grad-CAM on many families of networks, bare and wrapped, against the formula at a layer chosen by hand.

A seeded sample runs by default. `ALL_FAMILIES=1 pytest tests/model_zoo/test_families.py` runs them all.
"""

import os
import random
import warnings
from types import SimpleNamespace

import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn.functional import interpolate

from adapters import Probe
from model_zoo.inspection.traits import lacking
from model_zoo.patterns import patterns
from tests.networks import classifier_of


def channels_first(output):
    return output


def channels_last(output):
    return output.permute(0, 3, 1, 2)


def tokens(prefix):
    def as_map(output):
        side = round((output.shape[1] - prefix) ** 0.5)
        return output[:, prefix:].mT.unflatten(2, (side, side))

    return as_map


TIMM = {
    "resnet18": ("layer4", channels_first),
    "densenet121": ("features.norm5", channels_first),
    "efficientnet_b0": ("bn2", channels_first),
    "mobilenetv3_small_050": ("blocks", channels_first),
    "convnext_atto": ("stages", channels_first),
    "regnetx_002": ("s4", channels_first),
    "inception_v3": ("Mixed_7c", channels_first),
    "legacy_xception": ("act4", channels_first),
    "dpn68": ("features", channels_first),
    "ghostnet_050": ("blocks", channels_first),
    "hrnet_w18_small": ("final_layer", channels_first),
    "dla34": ("level5", channels_first),
    "rexnet_100": ("features", channels_first),
    "repvgg_a0": ("stages", channels_first),
    "mobilevit_xxs": ("final_conv", channels_first),
    "poolformer_s12": ("stages", channels_first),
    "pvt_v2_b0": ("stages", channels_first),
    "edgenext_xx_small": ("stages", channels_first),
    "tiny_vit_5m_224": ("stages", channels_first),
    "visformer_tiny": ("norm", channels_first),
    "resnet50_clip": ("stages", channels_first),
    "vit_tiny_patch16_224": ("blocks.10", tokens(1)),
    "deit_tiny_distilled_patch16_224": ("blocks.10", tokens(2)),
    "eva02_tiny_patch14_224": ("blocks.11", tokens(1)),
    "cait_xxs24_224": ("blocks", tokens(0)),
    "xcit_nano_12_p16_224": ("cls_attn_blocks.0", tokens(1)),
    "pit_ti_224": ("transformers.2.blocks.2", tokens(1)),
    "levit_128s": ("stages", tokens(0)),
    "resmlp_12_224": ("norm", tokens(0)),
    "efficientformer_l1": ("norm", tokens(0)),
    "swin_tiny_patch4_window7_224": ("norm", channels_last),
    "crossvit_tiny_240": None,  # Two branches with different grids.
}
TORCHVISION = {
    "resnet18": ("layer4", channels_first),
    "squeezenet1_1": ("features", channels_first),
    "shufflenet_v2_x0_5": ("conv5", channels_first),
    "mobilenet_v2": ("features", channels_first),
    "mnasnet0_5": ("layers", channels_first),
    "googlenet": ("inception5b", channels_first),
    "alexnet": ("avgpool", channels_first),
    "swin_t": ("norm", channels_last),
    "vit_b_32": ("encoder.layers.encoder_layer_10", tokens(1)),
}
FAMILIES = [("timm", name) for name in TIMM] + [("torchvision", name) for name in TORCHVISION]
SMALL = [(library, name) for library, name in FAMILIES if "224" not in name and "_b_" not in name]


class Lightning(nn.Module):
    """Normalises, divides by a temperature, squeezes, and returns an object."""

    def __init__(self, network):
        super().__init__()
        self.temperature, self.model = nn.Parameter(torch.tensor(1.0)), network

    def forward(self, x):
        x -= 0.0
        return SimpleNamespace(logits=(self.model(x) / self.temperature).squeeze())


def with_softmax(network):
    return nn.Sequential(nn.Identity(), nn.Sequential(network), nn.Softmax(1))


def trained_look(library, name):
    """With a head that is not zero, and norms that have seen images."""
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        make = timm.create_model if library == "timm" else torchvision.models.get_model
        network = make(name, num_classes=3)
    config = getattr(network, "pretrained_cfg", {})
    size = config["input_size"][-1] if config.get("fixed_input_size") else 224 if "vit_b" in name else 128
    for module in network.modules():
        if isinstance(module, nn.Linear) and module.out_features == 3:
            nn.init.normal_(module.weight, std=0.1)
        if hasattr(module, "running_var"):
            module.momentum = 1.0
    with torch.no_grad():
        network.train()(patterns(size, 6)[2:])
    return network.eval().requires_grad_(False), size


def gradcam_by_hand(network, layer, as_map, image):
    outputs = []
    with network.get_submodule(layer).register_forward_hook(lambda *call: outputs.append(call[2])):
        logit = network(image.clone().requires_grad_())[0, 1]
    activation, gradient = as_map(outputs[0]), as_map(torch.autograd.grad(logit, outputs)[0])
    evidence = (gradient.mean((2, 3), keepdim=True) * activation).sum(1, keepdim=True).detach()
    return interpolate(evidence.relu(), image.shape[2:], mode="bilinear")[0], evidence.abs().max(), gradient


@pytest.mark.parametrize(
    ("library", "name"), FAMILIES if os.environ.get("ALL_FAMILIES") else random.Random(13).sample(SMALL, 4)
)
def test_gradcam_is_the_formulas_or_is_refused(library, name):
    network, size = trained_look(library, name)
    image, by_hand = patterns(size, 8)[7:], (TIMM if library == "timm" else TORCHVISION)[name]
    for wrap in (lambda bare: bare, Lightning, with_softmax):
        probe = Probe(classifier_of(wrap(network), size=size), image, torch.tensor([1]))
        if by_hand is None:
            assert lacking(probe.model, {"feature_map"})
        elif name == "levit_128s" and probe.layers.doubt:  # Untrained, it mixes all places evenly.
            with pytest.raises(ValueError, match=r"Candidates: \S*stages"):
                probe.explain("gradcam")
        else:
            expected, scale, gradient = gradcam_by_hand(network, *by_hand, image)
            assert gradient.any()
            assert (probe.activation_gradient() - gradient).norm() <= 1e-2 * gradient.norm()
            assert (probe.explain("gradcam") - expected).abs().max() <= 1e-2 * scale
