"""Explainers that follow a vision transformer's attention from the patches to the class."""

from functools import partial

import torch
from torch import Tensor

from adapters.cost import Cost
from adapters.explainer import register
from adapters.passes import of_targets
from adapters.probe import Probe
from model_zoo.inspection.attention import AttentionWeights, tokens_of


def over_heads(probe: Probe, weights: Tensor) -> Tensor:
    """Their mean, (N, tokens, tokens)."""
    return weights.reshape(len(probe), -1, *weights.shape[-2:]).mean(1)


def rolled_out(probe: Probe, mixings: list[Tensor]) -> Tensor:
    """The patches' shares in what the head reads, where each block keeps a token and adds this mixing."""
    tokens, share = tokens_of(probe.model), torch.zeros_like(mixings[0][:, :1])
    assert tokens is not None
    for token in tokens.read:
        share[..., token] = 1 / len(tokens.read)
    if tokens.reads_patches:
        patches = tokens.layout.as_map(share)
        patches.fill_(1 / patches.shape[2:].numel())
    # Under average pooling every patch starts with the same share, which says nothing, so it is kept apart.
    start, gained = share / share.sum(-1, keepdim=True), torch.zeros_like(share)
    for mixing in reversed(mixings):
        gained = gained + (start + gained) @ mixing
    return tokens.layout.as_map(gained)


_attention = partial(register, needs=["attention"], revision=2)


@_attention(
    "attention_rollout", title="Attention rollout", tag="Roll", claims="magnitude", cost=Cost(1),
    reference="Abnar and Zuidema 2020",
    meaning="Shows which parts of the image a transformer attends to, whatever its answer.",
)  # fmt: skip
def attention_rollout(probe: Probe) -> Tensor:
    """How much attention flows from each patch to the output, through all blocks, whatever the class."""
    with AttentionWeights() as attention, torch.no_grad():
        probe.network(probe.encoded)
    mixings = [over_heads(probe, weights) for weights in attention.weights]
    return rolled_out(probe, mixings) / 2 ** len(mixings)


@_attention(
    "attention_relevance", title="Attention relevance", tag="AR", claims="positive", cost=Cost(gradient=1),
    reference="Chefer et al., ICCV 2021",
    meaning="Shows the parts that a transformer attends to and that support its answer.",
)  # fmt: skip
def attention_relevance(probe: Probe) -> Tensor:
    """Attention rollout for one class: each attention weight counts by how much it raises the logit."""
    with AttentionWeights() as attention:
        logits = probe.network(probe.encoded.requires_grad_())
    gradients = torch.autograd.grad(of_targets(logits, probe.targets).sum(), attention.weights)
    pairs = zip(attention.weights, gradients, strict=True)
    return rolled_out(probe, [over_heads(probe, (w.detach() * g).relu()) for w, g in pairs])
