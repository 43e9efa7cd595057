"""Chefer et al.'s transformer attribution and LibraGrad, beside a tiny ViT that is written out by hand."""

import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn
from torch.nn.functional import gelu, interpolate
from torch.testing import assert_close

from adapters import Probe
from tests.networks import classifier_of, images

SIZE, PATCH, WIDTH, HEADS = (16, 64), 8, 8, 2
SQUARE = 32
BOTH = ("transformer_attribution", "libragrad")
CONFIG = {
    "hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": HEADS, "num_labels": 3,
    "intermediate_size": 4 * WIDTH, "image_size": SQUARE, "patch_size": PATCH, "layer_norm_eps": 1e-6,
}  # fmt: skip


def shaken(network):
    """A fresh network's biases are zero, and would hide a term that is left out."""
    generator = torch.Generator().manual_seed(0)
    for name, values in network.named_parameters():
        is_scale = values.ndim == 1 and not name.endswith("bias")
        values.data = is_scale + 0.3 * torch.randn(values.shape, generator=generator)
    return network


def timm_vit(size=SIZE, num_classes=3, **options):
    shape = {"embed_dim": WIDTH, "depth": 2, "num_heads": HEADS}
    return shaken(timm.models.VisionTransformer(size, PATCH, num_classes=num_classes, **shape, **options))


def probe_of(network, targets=(2, 0), size=SIZE, **card):
    model = classifier_of(network, size=size, **card)
    return Probe(model, images(len(targets), size, seed=3), torch.tensor(targets))


def enlarged(patches):
    return interpolate(patches.float().view(1, 1, 2, 8), SIZE, mode="bilinear")[0, 0]


def assert_near(found, expected):
    assert expected.any()
    assert (found - expected).norm() <= 2e-3 * expected.norm()


def by_head(tokens):
    return tokens.view(len(tokens), HEADS, -1).transpose(0, 1)


def joined(heads):
    return heads.transpose(0, 1).flatten(1)


def embedded(vit, image):
    patches = vit.patch_embed.proj(image[None])[0].flatten(1).T
    return torch.cat([vit.cls_token[0], patches]) + vit.pos_embed[0]


def shared_by_linear(layer, inputs, relevance):
    """The paper's equation 4, on every single product of input and weight."""
    positive = (inputs[:, None, :] * layer.weight).clamp(min=0)
    return ((positive / positive.sum(2, keepdim=True)).nan_to_num() * relevance[..., None]).sum(1)


def shared_by_product(left, right, relevance):
    products = left[..., None] * right[:, None]
    shares = products / products.sum(2, keepdim=True) * relevance[:, :, None] / 2
    return shares.sum(3), shares.sum(1)


def shared_by_sum(first, second, relevance):
    shares = [term / (first + second) * relevance for term in (first, second)]
    both = sum(share.sum().abs() for share in shares)
    return [share / share.sum() * share.sum().abs() / both * relevance.sum() for share in shares]


def chefer_by_hand(vit, image, target):
    x, kept = embedded(vit, image).requires_grad_(), []
    for block in vit.blocks:
        normed = block.norm1(x)
        q, k, v = map(by_head, block.attn.qkv(normed).chunk(3, dim=1))
        attention = (q @ k.mT / q.shape[2] ** 0.5).softmax(2)
        attended = block.attn.proj(joined(attention @ v))
        hidden = gelu(block.mlp.fc1(block.norm2(x + attended)))
        kept.append((block, x, normed, q, k, v, attention, attended, hidden))
        x = x + attended + block.mlp.fc2(hidden)
    logit = vit.head(vit.norm(x))[0, target]
    relevance, rollout = torch.zeros(17, 3, dtype=x.dtype), torch.eye(17, dtype=x.dtype)
    relevance[0, target] = 1
    relevance = shared_by_linear(vit.head, vit.norm(x), relevance)
    for block, x, normed, q, k, v, attention, attended, hidden in reversed(kept):
        skip, branch = shared_by_sum(x + attended, block.mlp.fc2(hidden), relevance)
        branch = shared_by_linear(block.mlp.fc2, hidden, branch)
        branch = shared_by_linear(block.mlp.fc1, block.norm2(x + attended), branch)
        skip, branch = shared_by_sum(x, attended, skip + branch)
        branch = shared_by_linear(block.attn.proj, joined(attention @ v), branch)
        of_attention, of_v = shared_by_product(attention, v, by_head(branch))
        of_q, of_k = shared_by_product(q, k.mT, of_attention)
        branch = torch.cat([joined(of_q), joined(of_k.mT), joined(of_v)], dim=1)
        relevance = skip + shared_by_linear(block.attn.qkv, normed, branch)
        (gradient,) = torch.autograd.grad(logit, attention, retain_graph=True)
        rollout = rollout @ (torch.eye(17) + (gradient * of_attention).clamp(min=0).mean(0))
    # All relevance arrives, but for that of the few outputs to which nothing adds a positive part.
    assert abs(relevance.sum() - 1) < 0.02
    return enlarged(rollout[0, 1:].detach())


def libragrad_by_hand(vit, image, target):
    """Each token has a dial on its embedding and all its biases. Its share is the slope along that."""
    dials = torch.ones(17, 1, requires_grad=True)

    def linear(layer, x):
        return x @ layer.weight.T + dials * layer.bias

    def norm(layer, x):
        centred = x - x.mean(1, keepdim=True)
        return (
            centred / (centred.var(1, False, True) + 1e-6).sqrt().detach() * layer.weight + dials * layer.bias
        )

    x = dials * embedded(vit, image)
    for block in vit.blocks:
        q, k, v = map(by_head, linear(block.attn.qkv, norm(block.norm1, x)).chunk(3, dim=1))
        x = x + linear(block.attn.proj, joined((q @ k.mT / q.shape[2] ** 0.5).softmax(2).detach() @ v))
        hidden = linear(block.mlp.fc1, norm(block.norm2, x))
        x = x + linear(block.mlp.fc2, hidden * torch.special.ndtr(hidden).detach())
    (shares,) = torch.autograd.grad(linear(vit.head, norm(vit.norm, x))[0, target], dials)
    return enlarged(shares[1:]) / PATCH**2 + shares[0] / image[0].numel()


@pytest.mark.parametrize(
    ("name", "by_hand"), list(zip(BOTH, (chefer_by_hand, libragrad_by_hand), strict=True))
)
def test_the_map_is_that_of_the_papers_equations(name, by_hand):
    probe, exact = probe_of(timm_vit()), timm_vit().double()
    for map_, image, target in zip(probe.explain(name), probe.images, probe.targets, strict=True):
        assert_near(map_, by_hand(exact, image.double(), target))


def with_weights_of(vit, network):
    """Another library's network, given the weights of timm's in its own order."""
    order = ["cls_token", "pos_embed", "patch_embed.proj.weight", "patch_embed.proj.bias"]
    source, is_hugging_face = vit.state_dict(), not isinstance(network, torchvision.models.VisionTransformer)
    values = [source[key] for key in (order if is_hugging_face else [order[0], *order[2:], order[1]])]
    for block in vit.blocks:
        attention, mlp = [*block.attn.parameters()], [*block.mlp.parameters()]
        norms = [[*block.norm1.parameters()], [*block.norm2.parameters()]]
        if is_hugging_face:
            apart = [part for pair in zip(*(p.chunk(3) for p in attention[:2]), strict=True) for part in pair]
            values += [*apart, *attention[2:], *norms[0], *norms[1], *mlp]
        else:
            values += [*norms[0], *attention, *norms[1], *mlp]
    values += [*vit.norm.parameters(), *vit.head.parameters()]
    network.load_state_dict(dict(zip(network.state_dict(), values, strict=True)))
    return network


def hugging_face_vit(**options):
    return transformers.ViTForImageClassification(transformers.ViTConfig(**CONFIG, **options))


@pytest.mark.parametrize(
    "make",
    [
        hugging_face_vit,
        lambda: hugging_face_vit(attn_implementation="eager"),
        lambda: torchvision.models.VisionTransformer(
            SQUARE, PATCH, 2, HEADS, WIDTH, 4 * WIDTH, num_classes=3
        ),
    ],
)
def test_the_same_weights_give_the_same_maps_in_every_library(make):
    vit = timm_vit(SQUARE)
    ours, theirs = (probe_of(network, size=SQUARE) for network in (vit, with_weights_of(vit, make())))
    assert_close(theirs.logits, ours.logits)
    for name in BOTH:
        assert_near(theirs.explain(name), ours.explain(name))


def dinov2(**options):
    config = transformers.Dinov2WithRegistersConfig(**CONFIG, **options)
    return shaken(transformers.Dinov2WithRegistersForImageClassification(config))


@pytest.mark.parametrize(
    "make",
    [
        lambda: timm_vit(SQUARE, global_pool="avg", class_token=False, norm_layer="rmsnorm"),
        lambda: timm_vit(
            SQUARE, reg_tokens=2, no_embed_class=True, init_values=1, qk_norm=True, act_layer="quick_gelu"
        ),
        lambda: shaken(hugging_face_vit(hidden_act="gelu_new")),
        lambda: dinov2(use_swiglu_ffn=True),
    ],
)
def test_libragrad_sums_to_the_logit(make):
    probe = probe_of(make(), size=SQUARE)
    assert_close(probe.explain("libragrad").sum((1, 2)), probe.logits[[0, 1], [2, 0]], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", BOTH)
def test_one_logit_is_explained_as_the_two_that_it_stands_for(name):
    one, two = timm_vit(num_classes=1), timm_vit(num_classes=2)
    head = {key: torch.cat([-values, values]) for key, values in one.state_dict().items() if "head" in key}
    two.load_state_dict(one.state_dict() | head)
    maps = [probe_of(vit, (0, 1), classes=("no", "yes"), link="sigmoid").explain(name) for vit in (one, two)]
    for found, expected in zip(*maps, strict=True):
        assert_near(found, expected)


class Sine(nn.Module):
    """A step for which neither method has a rule."""

    def forward(self, x):
        return x.sin()


@pytest.mark.parametrize(("name", "reason"), list(zip(BOTH, ("has a rule", "sum to the logit"), strict=True)))
def test_a_step_without_a_rule_is_a_reason_to_skip_the_model(name, reason):
    vit = timm_vit()
    vit.blocks[0].mlp.act = Sine()
    probe = probe_of(vit)
    assert probe.explain("attention_relevance").any()
    with pytest.raises(ValueError, match=f"{name} needs a plain vision transformer .*{reason}"):
        probe.explain(name)


def test_libragrad_checks_the_sum_of_every_map():
    """A step can escape the trial, as it does in a network that is still untrained."""
    vit = timm_vit()
    probe = probe_of(vit)
    assert probe.single(0).explain("libragrad").any()
    vit.blocks[0].mlp.act.forward = torch.sin
    with pytest.raises(ArithmeticError, match="do not sum to the logit"):
        probe.explain("libragrad")
