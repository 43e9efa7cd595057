import textwrap

import pytest
import timm
import torch
import torchvision
from torch.testing import assert_close

from adapters import Probe
from model_zoo import Request, stored_classifier
from tests.networks import CLASSES, classifier_of, fresh, images, linear

TARGETS = torch.tensor([0, 1])


@pytest.mark.parametrize("arch", ["resnet18", "densenet121", "convnext_atto"])
def test_the_feature_map_is_what_enters_the_pool(arch):
    model, batch = fresh(arch), images(2, 64)
    expected = model.network.body.forward_features(model.encode(batch))
    probe = Probe(model, batch, TARGETS)
    assert_close(probe.activation(), expected)
    assert_close(probe.pooled, expected.mean((2, 3)))


def test_a_relu_that_is_no_module_still_counts_before_the_pool():
    body, batch = torchvision.models.densenet121(num_classes=3), images(2, 64)
    probe = Probe(classifier_of(body, size=64), batch, TARGETS)
    assert_close(probe.activation(), body.features(batch).relu())


def test_a_vit_is_tapped_where_its_patches_still_matter():
    model, batch = fresh("vit_tiny_patch16_224"), images(2, 64)
    probe, body = Probe(model, batch, TARGETS), model.network.body
    assert model.layers.features == "blocks.10"
    assert probe.activation_gradient().shape == (2, 192, 4, 4)
    assert probe.activation_gradient().any()
    assert_close(probe.pooled, body.forward_head(body.forward_features(model.encode(batch)), pre_logits=True))


class Functional(torch.nn.Module):
    def __init__(self, rectify):
        super().__init__()
        self.first, self.second = torch.nn.Conv2d(3, 4, 3), torch.nn.Conv2d(4, 5, 3)
        self.rectify, self.head = rectify, torch.nn.Linear(5, 3)

    def features(self, x):
        return self.rectify(self.second(self.rectify(self.first(x))))

    def forward(self, x):
        return self.head(self.features(x).mean((2, 3)))


@pytest.mark.parametrize("rectify", [torch.nn.functional.gelu, torch.nn.ReLU()])
def test_a_function_or_a_reused_module_before_the_pool_counts(rectify):
    body, batch = Functional(rectify), images(2)
    probe = Probe(classifier_of(body), batch, TARGETS)
    assert_close(probe.activation(), body.features(batch))
    assert_close(probe.activation_gradient()[..., 0, 0], body.head.weight[:2] / 144)
    assert_close(probe.pooled, body.features(batch).mean((2, 3)))
    with pytest.raises(ValueError, match="no module puts out"):
        probe.model.layer("features")


def test_an_attention_pool_is_not_taken_for_the_feature_map():
    body = timm.models.VisionTransformer(
        32, 8, num_classes=3, global_pool="map", embed_dim=8, depth=2, num_heads=1
    )
    probe = Probe(classifier_of(body, size=32), images(2, 32), TARGETS)
    assert probe.layers.features == "norm"
    assert_close(probe.pooled, body.forward_head(body.forward_features(probe.images), pre_logits=True))


def test_blocks_go_from_head_to_stem():
    assert fresh("resnet18").layers.blocks == ("fc", "layer4", "layer3", "layer2", "layer1", "bn1", "conv1")


def test_a_network_without_a_feature_map_says_so():
    assert classifier_of(linear()).layers.features is None


@pytest.fixture
def own_module(tmp_path):
    def build(forward, **request):
        source = f"""
            import torch

            class Net(torch.nn.Module):
                def __init__(self):
                    super().__init__()
                    self.conv, self.head = torch.nn.Conv2d(3, 2, 3, padding=1), torch.nn.Linear(512, 3)

                def forward(self, x):
                    return {forward}
        """
        (tmp_path / "net.py").write_text(textwrap.dedent(source))
        return stored_classifier(Request(f"{tmp_path / 'net.py'}:Net", CLASSES, 16, **request), None)

    return build


def test_a_users_module_gets_unit_range_images_and_may_flatten_with_view(own_module):
    model = own_module("self.head(self.conv(x).view(len(x), -1))")
    assert_close(model(images(2)), model.network.body(images(2)))
    assert (model.layers.features, model.resizable) == ("conv", False)


@pytest.mark.parametrize(
    ("forward", "request_", "message"),
    [
        ("self.head(self.conv(x).flatten(1)).softmax(1)", {"link": "sigmoid"}, "does not go with `link"),
        ("self.head(self.conv(x).flatten(1)).softmax(1)", {"multilabel": True}, "several findings"),
        ("self.head(self.conv(x).flatten(1)).argmax(1)", {}, "gives torch.int64"),
        ("[self.head(self.conv(x).flatten(1))] * 2", {}, "unclear where its logits are"),
        ("self.head(self.conv(x).flatten(1)).squeeze().softmax(1)", {}, "fails on a single image"),
        ("self.head(self.conv(torch.nn.functional.dropout(x, 0.01)).flatten(1))", {}, "different answers"),
        ("self.head(self.conv(x - x.mean()).flatten(1))", {}, "the rest of its batch"),
        ("self.head(self.conv(x / x.max()).flatten(1))", {}, "the rest of its batch"),
        ("self.head(self.conv(x).flatten(1)) / 0", {}, "not finite"),
        ("self.head(self.conv(x).flatten(1))", {"layers": {"features": "head"}}, "no feature map"),
        ("self.head(self.conv(x).flatten(1))[:, :2]", {}, "2 logits"),
        ("{'logits': x}", {}, "as in segmentation"),
        ("self.head(x)", {}, "fails on a batch of 16 px images"),
        ("self.head(self.conv(x).view(1, 512))", {}, "takes one image but fails on a batch"),
        ("self.head(self.conv(x).flatten(1).detach())", {}, "no gradient"),
        ("self.head(self.conv(x).flatten(1))", {"layers": {"features": "convv"}}, 'Did you mean "conv"'),
    ],
)
def test_a_module_that_cannot_be_explained_is_refused(own_module, forward, request_, message):
    with pytest.raises(ValueError, match=message):
        own_module(forward, **request_)
