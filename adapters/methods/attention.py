"""Explainers that follow a vision transformer's attention from the patches to the class."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from adapters.cost import Cost
from adapters.explainer import register
from adapters.passes import of_targets
from adapters.probe import Probe
from model_zoo.inspection.taps import as_feature_map


@contextmanager
def attention_weights(body: Any) -> Iterator[list[Tensor]]:
    """Collect each block's (N, heads, tokens, tokens), which timm's fused kernel never forms."""
    weights: list[Tensor] = []
    with ExitStack() as undo:
        for block in body.blocks:
            undo.callback(setattr, block.attn, "fused_attn", block.attn.fused_attn)
            block.attn.fused_attn = False
            undo.enter_context(
                block.attn.attn_drop.register_forward_hook(lambda _, __, out: weights.append(out))
            )
        yield weights


def _rolled_out(body: Any, mixings: list[Tensor]) -> Tensor:
    """The patches' shares in what the head reads, where each block keeps a token and adds this mixing."""
    share = torch.zeros_like(mixings[0][:, :1])
    read = 2 if hasattr(body, "dist_token") else 1  # A distilled ViT averages a head on each.
    share[..., slice(read) if body.global_pool == "token" else slice(body.num_prefix_tokens, None)] = 1
    start = share = share / share.sum(-1, keepdim=True)
    for mixing in reversed(mixings):
        share = share + share @ mixing
    # Under average pooling every patch starts with the same share, which says nothing.
    return as_feature_map((share - start).mT)


def _attention(name: str, tag: str, cost: Cost, reference: str) -> Callable[[Any], Any]:
    return register(name, tag=tag, needs=["attention"], cost=cost, reference=reference, revision=2)


@_attention("attention_rollout", "Roll", Cost(1), "Abnar and Zuidema 2020")
def attention_rollout(probe: Probe) -> Tensor:
    """The product over blocks of half attention and half identity. It is the same for every class."""
    body = probe.model.network.body
    with attention_weights(body) as weights, torch.no_grad():
        probe.network(probe.encoded)
    return _rolled_out(body, [heads.mean(1) for heads in weights]) / 2 ** len(weights)


@_attention("attention_relevance", "AR", Cost(gradient=1), "Chefer et al., ICCV 2021")
def attention_relevance(probe: Probe) -> Tensor:
    """The rollout of attention times its gradient, rectified and averaged over heads."""
    body = probe.model.network.body
    with attention_weights(body) as weights:
        logits = probe.network(probe.encoded.requires_grad_())
    gradients = torch.autograd.grad(of_targets(logits, probe.targets).sum(), weights)
    return _rolled_out(
        body, [(w.detach() * g).relu().mean(1) for w, g in zip(weights, gradients, strict=True)]
    )
