"""A classifier's named layers, found by watching one forward pass."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from math import isqrt
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Layers:
    """Names of modules. A network without any feature map has no `features` and no `middle`."""

    features: str | None
    """Gives the last feature map that reaches the logits."""
    middle: str | None
    pooled: str
    """Gives the pooled features, once its output is averaged over any places it has."""
    blocks: tuple[str, ...]
    """From the head to the stem."""


class Call(NamedTuple):
    name: str
    module: nn.Module
    input: Any
    output: Tensor


def as_feature_map(output: Tensor) -> Tensor:
    """A layer's output as (N, C, H, W), be it channels-last or a square of tokens behind class tokens."""
    if output.ndim == 3:
        side = isqrt(output.shape[1])
        return output[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    if output.ndim == 4:
        return output.permute(0, 3, 1, 2) if output.shape[1] == output.shape[2] != output.shape[3] else output
    return output.flatten(1)[..., None, None]


def trace_layers(network: nn.Module, x: Tensor) -> Layers:
    with _recording(network) as calls, torch.enable_grad():
        logits = network(x.clone().requires_grad_())
    counts = Counter(call.name for call in calls)
    calls = [call for call in calls if counts[call.name] == 1]
    head = max((i for i, call in enumerate(calls) if _owns_weights(call.module)), default=len(calls))
    maps = [call for call in calls[:head] if _has_places(call.output) and call.output is not call.input]
    features = next((call for call in _outermost_first(maps) if _reaches(call.output, logits)), None)
    blocks = _blocks(network, [call.name for call in calls])
    inner = [name for name in blocks if name in {call.name for call in maps}]
    return Layers(
        features=features.name if features else None,
        middle=inner[(len(inner) - 1) // 2] if inner else features.name if features else None,
        pooled=_pooled(calls[:head], maps),
        blocks=blocks,
    )


@contextmanager
def _recording(network: nn.Module) -> Iterator[list[Call]]:
    calls: list[Call] = []

    def record(name: str, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if isinstance(output, Tensor):
            calls.append(Call(name, module, inputs[0] if inputs else None, output))

    with ExitStack() as hooks:
        for name, module in network.named_modules():
            if name:
                hooks.enter_context(module.register_forward_hook(partial(record, name)))
        yield calls


def _owns_weights(module: nn.Module) -> bool:
    return next(module.parameters(recurse=False), None) is not None


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _has_places(output: Tensor) -> bool:
    return output.ndim in (3, 4) and as_feature_map(output).shape[-1] > 1


def _outermost_first(maps: list[Call]) -> Iterator[Call]:
    """From the last map back, passing over the insides of repeated blocks, where shortcuts carry half."""
    in_token_block = re.compile(r"\d\.\D[^.]*(\.\D[^.]*)*$")
    return (call for call in reversed(maps) if call.output.ndim == 4 or not in_token_block.search(call.name))


def _reaches(output: Tensor, logits: Tensor) -> bool:
    """False for the patches after a class-token ViT's last attention: no gradient gets to them."""
    if output.ndim == 4 or not output.requires_grad:
        return output.requires_grad
    (gradient,) = torch.autograd.grad(logits[:, 0].sum(), output, retain_graph=True, allow_unused=True)
    return gradient is not None and bool(as_feature_map(gradient).any())


def _pooled(body: list[Call], maps: list[Call]) -> str:
    """The first module that gives one vector after the last map; where a function pools, that map."""
    names = [call.name for call in body]
    later = body[names.index(maps[-1].name) + 1 :] if maps else body[::-1]
    vectors = [call for call in later if not _has_places(call.output)]
    if vectors and not (maps and isinstance(vectors[0].module, nn.Linear)):
        return vectors[0].name
    return maps[-1].name if maps else ""


def _blocks(network: nn.Module, called: list[str]) -> tuple[str, ...]:
    """The children that have weights, last called first. One that holds nearly all is opened up."""
    total = _size(network)

    def parts(module: nn.Module, prefix: str) -> Iterator[str]:
        for name, child in module.named_children():
            if _size(child) > 0.8 * total and not _owns_weights(child):
                yield from parts(child, f"{prefix}{name}.")
            elif _size(child):
                yield prefix + name

    def last_call(block: str) -> int:
        return max((i for i, name in enumerate(called) if f"{name}.".startswith(f"{block}.")), default=-1)

    return tuple(sorted(parts(network, ""), key=last_call, reverse=True))
