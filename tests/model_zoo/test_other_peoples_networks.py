"""Networks as people write them. Each gives its plain twin's result, or is refused for the real cause."""

from types import SimpleNamespace

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from adapters import Probe
from model_zoo import Request
from model_zoo.architectures.lookup import Architecture
from model_zoo.building import read_network
from model_zoo.devices import on_device
from model_zoo.fast.fusing import fuse
from model_zoo.inspection.answers import answers_in_training, are_alike
from model_zoo.inspection.description import describe
from model_zoo.inspection.traits import lacking
from tests.networks import CLASSES, fresh, images
from tests.simulated_device import DEVICE, simulated_device

SIZE = 32
BATCH, TARGETS = images(2, SIZE, seed=5), torch.tensor([0, 2])


def read(network, classes=CLASSES, size=SIZE, **request):
    own = Architecture("own", None, mean=(0.0,) * 3, std=(1.0,) * 3)
    return read_network(network, Request("", classes, size, **request), images(2, size), own)


def maps(model, name="gradcam", **options):
    """In a batch and alone."""
    together = Probe(model, BATCH, TARGETS).explain(name, **options)
    assert_close(Probe(model, BATCH[:1], TARGETS[:1]).explain(name, **options), together[:1])
    assert together.any()
    return together


class Plain(nn.Module):
    def __init__(self, around=lambda net, x: net.head(net.pooled(x).flatten(1)), seed=1, logits=3):
        super().__init__()
        torch.manual_seed(seed)
        self.first, self.last = nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, 2, 1)
        self.head, self.around = nn.Linear(8, logits), around

    def features(self, x):
        return self.last(self.first(x).relu()).relu()

    def pooled(self, x):
        return functional.adaptive_avg_pool2d(self.features(x), 1)

    def logits(self, x):
        return self.head(self.pooled(x).flatten(1))

    def forward(self, x):
        return self.around(self, x)


SAME_NETWORK = {
    "squeezed": lambda net, x: net.head(net.pooled(x).squeeze()),
    "flattened, then pooled": lambda net, x: net.head(net.features(x).flatten(2).mean(2)),
    "mapping": lambda net, x: {"loss": None, "logits": net.logits(x)},
    "object": lambda net, x: SimpleNamespace(logits=net.logits(x)),
    "with its features": lambda net, x: (net.pooled(x), net.logits(x)),
    "input changed in place": lambda net, x: net.logits(x.sub_(0.5) + 0.5),
    "softmax": lambda net, x: net.logits(x).softmax(1),
    "log-softmax": lambda net, x: functional.log_softmax(net.logits(x), dim=1),
    "sigmoid": lambda net, x: torch.sigmoid(net.logits(x))[..., None],
    "sigmoid by hand": lambda net, x: 1 / (1 + (-net.logits(x)).exp()),
}


@pytest.mark.parametrize("way", SAME_NETWORK)
def test_ways_to_write_forward_give_the_plain_networks_results(way):
    model, plain = read(Plain(SAME_NETWORK[way])), read(Plain())
    assert_close(model(BATCH), plain(BATCH))
    assert_close(Probe(model, BATCH[:1], TARGETS[:1]).pooled, plain.network.body.pooled(BATCH[:1]).flatten(1))
    for name in ("gradcam", "integrated_gradients", "guided_backprop"):
        assert_close(maps(model, name), maps(plain, name))
    assert model.card.link == ("sigmoid" if "sigmoid" in way else "softmax")


@pytest.mark.parametrize(
    "calibrated",
    [
        lambda z: (z.softmax(1) + (3 * z).softmax(1)) / 2,
        lambda z: 0.9 * z.softmax(1) + 0.1 / 3,
        lambda z: z.sigmoid() ** 2,
    ],
)
def test_averaged_or_calibrated_probabilities_are_not_squashed_again(calibrated):
    network = Plain(lambda net, x: calibrated(net.logits(x)))
    model = read(network)
    assert_close(model.card.probabilities(model(BATCH)), network(BATCH))
    assert "turned back" in describe(model)["output"]


def test_logits_that_happen_to_lie_between_0_and_1_stay_logits():
    network = Plain(logits=1)
    nn.init.constant_(network.head.bias, 0.5)
    assert 0 < network(BATCH).min() < network(BATCH).max() < 1
    assert_close(read(network, classes=("no", "yes"))(BATCH)[:, 1:], network(BATCH))


def test_channels_are_told_by_what_runs():
    depthwise = nn.Sequential(nn.Conv2d(3, 3, 3, groups=3), Plain())
    grey = nn.Sequential(nn.Conv2d(1, 3, 1), Plain())
    assert [len(read(network).card.mean) for network in (depthwise, grey)] == [3, 1]


@pytest.mark.parametrize(
    "pool",
    [
        lambda y: functional.adaptive_max_pool2d(y, 1).flatten(1),
        lambda y: y.clamp(min=1e-6).pow(3).mean((2, 3)).pow(1 / 3),
        lambda y: functional.avg_pool2d(y, y.size()[2:]).flatten(1),
    ],
    ids=["largest", "generalised mean", "window of the map's size"],
)
def test_the_last_map_lies_before_any_pool(pool):
    network = Plain(lambda net, x: net.head(pool(net.trunk(x))))
    network.trunk = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU())
    model = read(network)
    assert model.layers.features == "trunk"
    assert not lacking(model, {"relu"})


def test_logits_are_found_beside_a_segmentation_and_in_half_precision():
    def around(net, x):
        with torch.autocast("cpu"):
            return net.features(x), net.logits(x)

    assert_close(read(Plain(around), classes=())(BATCH), Plain()(BATCH), atol=0.01, rtol=0)


class Ensemble(nn.Module):
    def __init__(self, *members):
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, x):
        return sum(member(x) for member in self.members)


def test_an_ensemble_is_explained_whole():
    members = Plain(seed=1), Plain(seed=2)
    evidence = sum(torch.einsum("nc,nchw->nhw", m.head.weight[TARGETS], m.features(BATCH)) for m in members)
    expected = functional.interpolate(evidence.relu()[:, None] / 64, SIZE, mode="bilinear")[:, 0]
    model = read(Ensemble(*members))
    assert_close(maps(model), expected)
    assert lacking(model, {"middle_layer"})


@pytest.mark.parametrize(
    "network",
    [
        Ensemble(Plain(), nn.Sequential(nn.AvgPool2d(2), Plain())),
        Plain(lambda net, x: net.logits(x) + net.logits(x.flip(3))),
    ],
    ids=["other grids", "flipped at test time"],
)
def test_branches_that_cannot_be_joined_have_no_feature_map(network):
    assert lacking(read(network), {"feature_map"})


@pytest.mark.parametrize(
    ("around", "cause"),
    [
        (lambda net, x: net.logits(x.flip(2)), "do not answer"),
        (lambda net, x: net.logits(x.mT), "do not answer"),
        (lambda net, x: net.logits(x[..., 8:-8, 8:-8]), "crops the image"),
        (lambda net, x: net.logits(functional.pad(x, (0, 16, 0, 16))), "pads the image"),
        (lambda net, x: net.logits(x) + x.mean((2, 3)), "goes past"),
        (
            lambda net, x: net.head((y := net.first(x)).mean((2, 3)) + net.last(y).mean((2, 3))),
            "several depths",
        ),
    ],
)
def test_an_unclear_last_map_is_refused_with_the_candidates(around, cause):
    with pytest.raises(ValueError, match=f"{cause}.*Candidates: "):
        maps(read(Plain(around)))


def test_what_strides_leave_over_is_no_crop_but_a_crop_has_no_middle_layer():
    assert read(nn.Sequential(nn.MaxPool2d(10), Plain())).layers.features
    assert lacking(read(nn.Sequential(nn.ZeroPad2d(-8), Plain())), {"middle_layer"})


def test_a_softmax_in_half_precision_is_still_one():
    assert read(Plain(lambda net, x: net.logits(x).bfloat16().softmax(1))).card.link == "softmax"


class Transformer(nn.Module):
    """The same network with its class token first or last, and its batch first or second."""

    def __init__(self, batch_first=True, token_last=False):
        super().__init__()
        torch.manual_seed(1)
        self.batch_first, self.token_last = batch_first, token_last
        self.token, self.patches = nn.Parameter(torch.randn(1, 1, 16)), nn.Conv2d(3, 16, 8, 8)
        layers = (nn.TransformerEncoderLayer(16, 2, 32, 0, batch_first=batch_first) for _ in range(3))
        self.blocks, self.head = nn.Sequential(*layers), nn.Linear(16, 3)

    def forward(self, x):
        parts = [self.token.expand(len(x), -1, -1), self.patches(x).flatten(2).mT]
        x = torch.cat(parts[::-1] if self.token_last else parts, 1)
        x = self.blocks(x) if self.batch_first else self.blocks(x.transpose(0, 1)).transpose(0, 1)
        return self.head(x[:, -self.token_last])


@pytest.mark.parametrize("name", ["gradcam", "attention_rollout", "attention_relevance", "fullgrad"])
@pytest.mark.parametrize("layout", [{"batch_first": False}, {"token_last": True}])
def test_tokens_are_read_in_any_layout(layout, name):
    model = read(Transformer(**layout))
    assert model.layers.features == "blocks.1"
    assert_close(maps(model, name), maps(read(Transformer()), name), atol=1e-4, rtol=1e-3)


def test_a_transformer_is_found_inside_a_wrapper():
    def vit():
        torch.manual_seed(1)
        return timm.models.VisionTransformer(SIZE, 8, num_classes=3, embed_dim=16, depth=4, num_heads=2)

    backbone, bare = vit(), read(vit())
    head, backbone.head = backbone.head, nn.Identity()
    wrapped = read(nn.Sequential(backbone, head))
    assert len(wrapped.layers.blocks) == len(bare.layers.blocks)
    for name in ("gradcam", "attention_rollout", "attention_relevance"):
        assert_close(maps(wrapped, name), maps(bare, name))
    with pytest.raises(ValueError, match="no gradient reaches the places"):
        read(vit(), layers={"features": "norm"})


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript_gets_gradients_but_no_layers():
    plain = Plain()
    pool = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    eager = nn.Sequential(plain.first, nn.ReLU(), plain.last, nn.ReLU(), *pool, plain.head)
    model = read(torch.jit.script(eager))
    assert_close(maps(model, "gradient"), maps(read(plain), "gradient"))
    assert lacking(model, {"feature_map", "eager"}) == {"feature_map", "eager"}


def test_settings_that_show_only_in_training_change_a_networks_answers():
    def answers(activation=nn.ReLU, momentum=0.1):
        torch.manual_seed(0)
        stem = nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3, momentum=momentum), nn.Conv2d(3, 3, 1), activation()
        return answers_in_training(read(nn.Sequential(*stem, Plain())))

    assert are_alike(answers(), answers())
    assert not are_alike(answers(), answers(nn.ReLU6))
    assert not are_alike(answers(), answers(momentum=0.5))


class NeedsAge(Plain):
    def forward(self, x, age):
        return self.logits(x) + age


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 3, 1)), "as in segmentation"),
        (
            nn.Sequential(nn.Conv3d(1, 4, 3), nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(4, 3)),
            "volumes",
        ),
        (nn.Sequential(nn.Conv2d(4, 3, 1), Plain()), "reads 4 channels"),
        (Plain(lambda net, x: torch.stack([net.logits(x)] * 2, 1)), "several heads or members"),
        (Plain(lambda net, x: net.logits(x.half())), "casts to half precision"),
        (NeedsAge(), "needs more than the images"),
        (nn.Sequential(nn.AvgPool2d(56), nn.Flatten(), nn.Linear(48, 3)), "It takes 224 px"),
        (Plain(lambda net, x: net.pooled(x)), "lacks its head"),
    ],
)
def test_a_refusal_names_the_real_cause(network, cause):
    with pytest.raises(ValueError, match=cause):
        read(network)


class ShiftedPools(TorchDispatchMode):
    """CUDA before torch 2.14: the channels-last backward pass of a padded average pool is off by a cell."""

    def __init__(self, is_faulty):
        super().__init__()
        self.is_faulty = is_faulty

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        is_padded_pool = func.overloadpacket is torch.ops.aten.avg_pool2d_backward and any(args[4])
        return result.roll(1, 3) if is_padded_pool and self.is_faulty(args[1]) else result


def test_bcos_gradients_use_no_padded_pool():
    model = fresh("bcos_resnet18").requires_grad_(False)
    probes = [Probe(model, images(1, 64), TARGETS[:1]) for _ in range(2)]
    fast, encoded = fuse(model), probes[0].encoded.requires_grad_()
    expected = (
        probes[0].explain("bcos"),
        probes[0].gradient,
        torch.autograd.grad(fast(encoded)[0, 0], encoded),
    )
    with ShiftedPools(lambda _: True):
        found = (
            probes[1].explain("bcos"),
            probes[1].gradient,
            torch.autograd.grad(fast(encoded)[0, 0], encoded),
        )
    assert_close(found, expected)


def test_a_device_whose_gradient_is_wrong_is_refused():
    model = read(nn.Sequential(nn.Conv2d(3, 3, 1), nn.AvgPool2d(3, 1, 1), Plain()))
    with (
        simulated_device(),
        ShiftedPools(lambda x: x.device == DEVICE),
        pytest.raises(ValueError, match="differs"),
    ):
        on_device(model, DEVICE)
