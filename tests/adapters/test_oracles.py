"""Each explainer beside another implementation, or its axiom."""

import itertools

import pytest
import pytorch_grad_cam as peers
import timm
import torch
import torchvision
from captum.attr import DeepLift, DeepLiftShap, NoiseTunnel, Occlusion, Saliency
from lime.lime_image import LimeImageExplainer
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import avg_pool2d, interpolate
from torch.testing import assert_close
from zennit.attribution import Gradient
from zennit.composites import DeconvNet, EpsilonPlusFlat, ExcitationBackprop, GuidedBackprop
from zennit.torchvision import ResNetCanonizer

from adapters import EXPLAINERS, Probe, Undefined
from adapters.methods.bottleneck import capacity
from adapters.methods.segments import segment
from model_zoo.seeding import derive_seed, seeded_globally
from tests.networks import calibrated, classifier_of, fresh, images, linear, small_cnn

BUILDERS = {
    "torchvision resnet": lambda: torchvision.models.resnet18(num_classes=3),
    "torchvision densenet": lambda: torchvision.models.DenseNet(8, (2, 2), 16, num_classes=3),
    "timm resnet": lambda: timm.create_model("resnet18", num_classes=3),
    "timm densenet": lambda: timm.models.DenseNet(8, (2, 2), num_classes=3),
}


def network(name, *, biases=True):
    torch.manual_seed(0)
    body = BUILDERS[name]()
    norms = [layer for layer in body.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1
        nn.init.uniform_(norm.weight, 0.5, 1.5)
        nn.init.uniform_(norm.bias, -0.3, 0.3)
    calibrated(body, images(8, 64))
    for key, values in body.state_dict().items():
        if not biases and key.endswith(("bias", "running_mean")):
            values.zero_()
    return body


def probe_of(body, size=64, target=1, **options):
    model = classifier_of(body, size=size, **options)
    return Probe(
        model, images(1, size, seed=4), torch.tensor([target]), background=lambda n: images(n, size, seed=9)
    )


def stretched(map_):
    map_ = torch.as_tensor(map_)
    assert map_.max() > map_.min()
    return (map_ - map_.min()) / (map_.max() - map_.min())


def assert_near(found, expected, share=1e-3):
    assert expected.norm() > 0
    assert (found - expected).norm() <= share * expected.norm()


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("gradcam", peers.GradCAM),
        ("gradcam_plus_plus", peers.GradCAMPlusPlus),
        ("hirescam", peers.HiResCAM),
        ("layercam", peers.LayerCAM),
        ("xgradcam", peers.XGradCAM),
        ("scorecam", peers.ScoreCAM),
    ],
)
def test_cams_are_pytorch_grad_cams(name, peer):
    body = network("torchvision resnet")
    probe = probe_of(body)
    ours = probe.explain(name, layer="layer2", **{"epsilon": 1e-6} if "plus" in name else {})[0]
    theirs = peer(body, [body.layer2])(probe.images.requires_grad_(), [ClassifierOutputTarget(1)])[0]
    assert_near(stretched(ours), stretched(theirs))


@pytest.mark.parametrize("scale", [1, 1e-2, 1e-22])
def test_gradcam_plus_plus_is_the_published_formula_however_small_the_gradient(scale):
    body = small_cnn()
    body[-1].weight.data *= scale
    probe = probe_of(body, 16)
    activation, g = body[:5](probe.images)[0].double(), body[-1].weight[1].double() / 64
    alpha = g**2 / (2 * g**2 + activation.sum((1, 2)) * g**3)
    cam = torch.einsum("c,chw->hw", 64 * alpha * g.relu(), activation)
    expected = interpolate(cam[None, None], 16, mode="bilinear")[0]
    assert_near(probe.explain("gradcam_plus_plus").double(), expected)


def test_fullgrad_is_pytorch_grad_cams():
    body = small_cnn()
    probe = probe_of(body, 32)
    ours = probe.explain("fullgrad")[0]
    theirs = peers.FullGrad(body.requires_grad_(), [])(probe.images, [ClassifierOutputTarget(1)])[0]
    assert_near(stretched(ours), stretched(theirs), 0.01)


def test_fullgrad_sees_timms_fused_norms_as_torchvisions():
    theirs, fused = network("torchvision densenet"), BUILDERS["timm densenet"]()
    fused.load_state_dict(theirs.state_dict())
    assert_near(probe_of(fused).explain("fullgrad"), probe_of(theirs).explain("fullgrad"))


@pytest.mark.parametrize("guide", ["guided_backprop", {"method": "integrated_gradients", "steps": 2}])
@pytest.mark.parametrize("cam", ["gradcam", "gradcam_plus_plus"])
def test_guided_cams_are_products(cam, guide):
    probe = probe_of(small_cnn(), 16)
    sharp = probe.explain(guide) if isinstance(guide, str) else probe.explain("integrated_gradients", steps=2)
    assert_near(probe.explain(f"guided_{cam}", guide=guide), probe.explain(cam) * sharp)


@pytest.mark.parametrize(
    ("options", "guide", "claim"),
    [
        ({}, {}, "magnitude"),
        ({"sign": "signed"}, {"sign": "signed"}, "signed"),
        ({"sign": "positive"}, {"sign": "positive"}, "positive"),
        ({"guide": {"method": "guided_backprop", "sign": "signed"}}, {"sign": "signed"}, "signed"),
    ],
)
def test_a_guided_cams_sign_is_its_guides(options, guide, claim):
    probe = probe_of(small_cnn(), 16)
    expected = probe.explain("gradcam") * probe.explain("guided_backprop", **guide)
    assert_near(probe.explain("guided_gradcam", **options), expected)
    assert EXPLAINERS["guided_gradcam"].claim_with(options) == claim


@pytest.mark.parametrize("size", [16, 28, 30, 64, 224, 299])
def test_a_window_of_a_quarter_of_the_side_takes_at_most_fifty_passes(size):
    probe, occlusion = Probe(None, torch.zeros(1, 3, size, size), torch.tensor([0])), EXPLAINERS["occlusion"]
    assert 37 <= occlusion.cost_of(probe, occlusion.resolve({"window": 0.25})).forward <= 50


@pytest.mark.parametrize(("window", "stride"), [(5, 3), (8, 8), (16, 4)])
def test_occlusion_is_captums_also_where_the_last_window_overhangs(window, stride):
    model, image = classifier_of(small_cnn()), images(1, 22)[..., :16, :]
    expected = Occlusion(model).attribute(image, (3, window, window), (3, stride, stride), target=1)
    probe = Probe(model, image, torch.tensor([1]), batch_size=3)
    assert_near(probe.explain("occlusion", window=window, stride=stride, baseline="black"), expected[:, 0])


@pytest.mark.parametrize("batch_size", [3, 64])
def test_smoothgrad_is_captums_on_the_same_draws(batch_size):
    model, image = classifier_of(small_cnn()), images(1, 224)
    with seeded_globally(derive_seed(0, "smoothgrad")):
        expected = NoiseTunnel(Saliency(model)).attribute(
            image.clone().requires_grad_(), nt_samples=10, nt_samples_batch_size=8, stdevs=0.15, target=1
        )
    probe = Probe(model, image, torch.tensor([1]), batch_size=batch_size)
    assert_near(probe.explain("smoothgrad", samples=10), expected.sum(1))


def test_lime_is_the_lime_packages_on_the_same_draws():
    body = small_cnn()
    probe = probe_of(body, 32)
    labels = segment(probe, 4).numpy()

    def logits(batch):
        return body(torch.tensor(batch).permute(0, 3, 1, 2)).numpy()

    peer = LimeImageExplainer(random_state=derive_seed(0, "lime"), feature_selection="none")
    theirs = peer.explain_instance(
        probe.images[0].permute(1, 2, 0).numpy(), logits, [1], 0, None,
        num_samples=200, segmentation_fn=lambda _: labels, random_seed=0,
    )  # fmt: skip
    weights = torch.tensor([weight for _, weight in sorted(theirs.local_exp[1])])
    assert_near(probe.explain("lime", samples=200, segments=4)[0], weights[labels])


class Quarters(nn.Module):
    """A game of four players, the image's quarters, with an interaction inside and across the halves."""

    def forward(self, x):
        a, b, c, d = avg_pool2d(x.mean(1, keepdim=True), x.shape[-1] // 2).flatten(1).T
        return torch.stack([a, 3 * a + 8 * a * b - 2 * c + 20 * b * c * d, a], dim=1)


def exact_values(probe, orders):
    def worth(players):
        kept = torch.zeros(4).index_fill(0, torch.tensor(players).long(), 1).view(1, 1, 2, 2)
        return probe.model(probe.images * interpolate(kept, 16))[0, 1]

    gains = [[worth(o[: o.index(p) + 1]) - worth(o[: o.index(p)]) for p in range(4)] for o in orders]
    return torch.tensor(gains).mean(0).view(2, 2)


@pytest.mark.parametrize(("name", "samples"), [("kernel_shap", 10_000), ("shapley_sampling", 1500)])
def test_sampled_shapley_values_approach_the_exact_ones(name, samples):
    probe = probe_of(Quarters(), 16)
    found = probe.explain(name, samples=samples, segments=2)[0, ::8, ::8]
    assert_near(found, exact_values(probe, itertools.permutations(range(4))), 0.03)


def test_kernel_shap_gives_no_map_from_too_few_samples():
    with pytest.raises(Undefined, match="too_few_samples"):
        probe_of(Quarters(), 16).explain("kernel_shap", samples=4, segments=2)


def test_partition_shap_gives_the_exact_owen_values():
    probe = probe_of(Quarters(), 16)
    halves_together = [o for o in itertools.permutations(range(4)) if set(o[:2]) in ({0, 1}, {2, 3})]
    found = 64 * avg_pool2d(probe.explain("partition_shap", grid=2, baseline="black"), 8)[0]
    assert_near(found, exact_values(probe, halves_together))


def test_on_a_linear_model_each_method_gives_its_known_answer():
    body = linear()
    probe, weight = probe_of(body, 16), body[1].weight[1].view(3, 16, 16)
    exact = (probe.images[0] * weight).sum(0)
    assert_near(probe.explain("smoothgrad")[0], weight.abs().sum(0))
    assert_near(probe.explain("gradient_shap", baseline="black")[0], exact)
    assert_near(
        probe.explain("occlusion", window=4, stride=4)[0, ::4, ::4], 16 * avg_pool2d(exact[None], 4)[0]
    )
    from_background = ((probe.images[0] - probe.background(5)[:4].mean(0)) * weight).sum(0)
    assert_near(probe.explain("deep_shap", samples=4)[0], from_background)


def test_rise_is_the_covariance_of_the_mask_and_the_logit():
    body = linear()
    nn.init.zeros_(body[1].weight)
    body[1].weight.data[1, 5 * 16 + 9] = 1
    body[1].bias.data += 100
    probe = probe_of(body, 16)
    map_ = probe.explain("rise", grid=7, samples=20_000)[0]
    assert divmod(int(map_.argmax()), 16) == (5, 9)
    # A mask's variance at a pixel is p(1 − p) times the sum of its cells' squared bilinear weights.
    cells = interpolate(torch.eye(49).view(49, 1, 7, 7), 24, mode="bilinear")[:, 0, 5:8, 9:12]
    expected = probe.images[0, 0, 5, 9] * 0.5 * cells.square().sum(0).mean()
    assert float(map_.max()) == pytest.approx(float(expected), rel=0.03)


@pytest.mark.parametrize("name", BUILDERS)
def test_deeplift_is_complete_from_any_baseline(name):
    probe = probe_of(network(name))
    for baseline, start in [("black", 0 * probe.images), ("sampled", probe.background(2)[:1])]:
        change = (probe.model(probe.images) - probe.model(start))[0, 1]
        assert float(probe.explain("deeplift", baseline=baseline).sum()) == pytest.approx(
            float(change), abs=1e-3
        )


@pytest.mark.filterwarnings("ignore:Setting")
def test_deeplift_is_bare_captums_where_that_is_complete():
    body = network("timm resnet")
    probe = probe_of(body)
    x, method = probe.images.requires_grad_(), DeepLift(body)
    assert_near(probe.explain("deeplift"), method.attribute(x, target=1).sum(1))
    _, missed = method.attribute(x, probe.background(1), target=1, return_convergence_delta=True)
    assert missed.abs() > 0.01


@pytest.mark.filterwarnings("ignore:Setting")
def test_deep_shap_is_captums_without_max_pools():
    probe = probe_of(body := small_cnn(), 16)
    theirs = DeepLiftShap(body).attribute(
        probe.images.requires_grad_(), torch.cat([*probe.others(3)]), target=1
    )
    assert_near(probe.explain("deep_shap", samples=3), theirs.sum(1))


class SharedInput(nn.Module):
    def forward(self, x):
        doubled = 2 * x
        return (doubled.relu() + doubled).mean((2, 3))


def test_guided_backprop_keeps_a_path_that_passes_the_relu_by():
    assert_close(probe_of(SharedInput(), 16).explain("guided_backprop"), torch.full((1, 16, 16), 4 / 256))


@pytest.mark.parametrize("name", BUILDERS)
def test_epsilon_lrp_is_input_times_gradient(name):
    probe = probe_of(network(name))
    assert_near(probe.explain("lrp", composite="epsilon"), probe.explain("input_x_gradient"), 0.02)


@pytest.mark.parametrize("composite", ["epsilon_plus_flat", "epsilon_plus", "epsilon_gamma_box"])
@pytest.mark.parametrize("name", BUILDERS)
def test_lrp_conserves_the_logit_of_a_network_without_biases(name, composite):
    probe = probe_of(network(name, biases=False))
    assert float(probe.explain("lrp", composite=composite).sum()) == pytest.approx(
        float(probe.logits[0, 1]), rel=0.02
    )


@pytest.mark.parametrize(
    ("name", "composite"),
    [
        ("lrp", EpsilonPlusFlat),
        ("excitation_backprop", ExcitationBackprop),
        ("deconvnet", DeconvNet),
        ("guided_backprop", GuidedBackprop),
    ],
)
def test_both_resnets_give_what_zennits_own_canonizer_gives(name, composite):
    theirs, timms = network("torchvision resnet"), BUILDERS["timm resnet"]()
    timms.load_state_dict(theirs.state_dict())
    probes = [probe_of(theirs), probe_of(timms)]
    maps = [probe.explain(name, sign="signed") for probe in probes]
    start = torch.eye(3)[[1]] * (probes[0].logits if name == "lrp" else 1)
    with Gradient(theirs, composite(canonizers=[ResNetCanonizer()])) as attributor:
        _, expected = attributor(probes[0].images, start)
    for found in maps:
        assert_near(found, expected.sum(1), 0.01)
    if name in ("deconvnet", "guided_backprop"):
        assert_near(probes[0].explain(name), expected.abs().sum(1), 0.01)
        assert_near(probes[0].explain(name, sign="positive"), expected.sum(1).relu(), 0.01)


def test_excitation_backprop_follows_the_negative_weights_for_the_first_class_of_one_logit():
    body = linear(logits=1)
    probe = probe_of(body, 16, target=0, classes=("no", "yes"), link="sigmoid")
    exciting = (probe.images[0] * (-body[1].weight).relu().view(3, 16, 16)).sum(0)
    assert_near(stretched(probe.explain("excitation_backprop")[0]), stretched(exciting))


def test_the_bottlenecks_capacity_is_a_kl_divergence():
    standard, mask = torch.randn(20), 0.98 * torch.rand(20)
    assert_close(capacity(standard, mask), kl_divergence(Normal(mask * standard, 1 - mask), Normal(0, 1)))


@pytest.mark.parametrize(
    ("arch", "read"), [("vit_tiny_patch16_224", 1), ("deit_tiny_distilled_patch16_224", 2)]
)
def test_attention_is_rolled_out_as_published(arch, read):
    model = fresh(arch)
    probe, body, weights = Probe(model, images(1, 64), torch.tensor([1])), model.network.body, []
    found = [probe.explain(name) for name in ("attention_rollout", "attention_relevance")]
    for block in body.blocks:
        block.attn.fused_attn = False
        block.attn.attn_drop.register_forward_hook(lambda _, __, out: weights.append(out))
    gradients = torch.autograd.grad(model(probe.images.requires_grad_())[0, 1], weights)
    rollout = relevance = torch.eye(16 + read)
    for attention, gradient in zip(weights, gradients, strict=True):
        rollout = (attention[0].mean(0) + torch.eye(16 + read)) / 2 @ rollout
        relevance = relevance + (attention * gradient)[0].clamp(min=0).mean(0) @ relevance
    for map_, matrix in zip(found, (rollout, relevance), strict=True):
        assert_near(map_, interpolate(matrix[:read, read:].mean(0).view(1, 1, 4, 4), 64, mode="bilinear")[0])


def test_differential_attention_is_not_rolled_out():
    """Half of its heads are subtracted, so their mean is not how it mixes tokens."""
    vit = timm.models.VisionTransformer(
        16, 8, num_classes=3, embed_dim=8, depth=2, num_heads=1, attn_layer="diff"
    )
    with pytest.raises(ValueError, match="needs a plain vision transformer"):
        probe_of(vit, 16).explain("attention_rollout")


def test_attention_relevance_finds_the_patch_that_a_class_reads():
    vit = timm.models.VisionTransformer(32, 8, num_classes=3, embed_dim=4, depth=2, num_heads=1)
    for name, values in vit.named_parameters():
        nn.init.constant_(values, float("norm" in name and name.endswith("weight")))
    # Tokens hold ± red and ± green; uniform attention copies them to the class token.
    signs = torch.tensor([[1.0, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])
    vit.patch_embed.proj.weight.data += signs.view(4, 3, 1, 1)
    vit.blocks[1].attn.qkv.weight.data[8:] = vit.blocks[1].attn.proj.weight.data = torch.eye(4)
    vit.head.weight.data = signs.T.clone()
    image = torch.zeros(2, 3, 32, 32)
    image[:, 0, 8:16, 16:24] = image[:, 1, 24:, :8] = 1
    maps = Probe(classifier_of(vit, size=32), image, torch.tensor([0, 1])).explain("attention_relevance")
    assert avg_pool2d(maps, 8).flatten(1).argmax(1).tolist() == [6, 12]


def test_fullgrad_finds_a_bias_that_is_passed_by_keyword():
    class ByKeyword(nn.Conv2d):
        def forward(self, x):
            return nn.functional.conv2d(x, weight=self.weight, bias=self.bias, padding=1)

    usual, other = small_cnn(), small_cnn()
    other[0].__class__ = ByKeyword
    assert_near(probe_of(other, 16).explain("fullgrad"), probe_of(usual, 16).explain("fullgrad"))


class AcrossPlaces(nn.Linear):
    """As in MLP-Mixer: its output is (N, channels, places)."""

    def forward(self, x):
        return super().forward(x.flatten(2)).view_as(x)


@pytest.mark.parametrize(
    ("make", "counts"),
    [
        (lambda: nn.GroupNorm(2, 16), True),
        (lambda: timm.layers.LayerNorm2d(16), True),  # Channels last, and as many of them as rows.
        (lambda: nn.Sequential(nn.Conv2d(16, 49, 1, bias=False), AcrossPlaces(256, 256)), False),
    ],
)
def test_fullgrad_counts_a_bias_where_it_has_places(make, counts):
    torch.manual_seed(0)
    layer, head = make(), [nn.Tanh(), nn.Flatten(), nn.LazyLinear(3)]
    body = nn.Sequential(nn.Conv2d(3, 16, 1, bias=False), layer, *head)
    x = images(1, 16, seed=4).requires_grad_()
    if counts:
        nn.init.normal_(layer.bias)
    by_input, by_layer = torch.autograd.grad(body[2:](y := body[:2](x))[0, 1], [x, y])
    terms = [*(x * by_input)[0].detach(), *(by_layer[0] if counts else [])]
    assert_near(probe_of(body, 16).explain("fullgrad")[0], sum(stretched(term.abs()) for term in terms))
