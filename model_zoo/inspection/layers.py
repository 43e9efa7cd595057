"""A classifier's named layers, found by watching one forward pass."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from model_zoo.inspection.taps import INPUT, POOL_INPUT, GlobalPools, as_feature_map, has_places

IN_NUMBERED_BLOCK = re.compile(r"\d\.\D[^.]*(\.\D[^.]*)*$")


@dataclass(frozen=True)
class Layers:
    """Names of modules, or of other taps. A network without any feature map has no `features` or `middle`."""

    features: str | None
    """Gives the last feature map that reaches the logits."""
    middle: str | None
    pooled: str
    """Gives the pooled features, once averaged over any places it has."""
    blocks: tuple[str, ...]
    """From the head to the stem."""


class Call(NamedTuple):
    name: str
    module: nn.Module | None
    input: Any
    output: Tensor


def trace_layers(network: nn.Module, x: Tensor) -> Layers:
    with _recording(network) as recorded, torch.enable_grad():
        logits = network(x.clone().requires_grad_())
    counts = Counter(call.name for call in recorded)
    pool = [call for call in recorded if call.name == POOL_INPUT][-1:]
    calls = [c for c in recorded if (counts[c.name] == 1 if c.module is not None else c is pool[0])]
    end = max((i for i, call in enumerate(calls) if _owns_weights(call.module)), default=len(calls))
    body, head = calls[:end], calls[end : end + 1]
    maps = [call for call in body if has_places(call.output) and call.output is not call.input]
    last = next(
        (call for call in reversed(maps) if _is_whole(call, calls) and _reaches(call.output, logits)), None
    )
    blocks = _blocks(network, [call.name for call in recorded if call.module is not None])
    inner = [name for name in blocks if name in {call.name for call in maps}]
    later = body[_position(maps[-1], body) + 1 :] if maps else body
    return Layers(
        features=_features(last, later, head),
        middle=inner[(len(inner) - 1) // 2] if inner else last.name if last else None,
        pooled=_pooled(later, head, of_tokens=last is not None and last.output.ndim == 3),
        blocks=blocks,
    )


@contextmanager
def _recording(network: nn.Module) -> Iterator[list[Call]]:
    calls: list[Call] = []

    def record(name: str, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if isinstance(output, Tensor):
            calls.append(Call(name, module, inputs[0] if inputs else None, output))

    with ExitStack() as hooks, GlobalPools(lambda x, pooled: calls.append(Call(POOL_INPUT, None, x, pooled))):
        for name, module in network.named_modules():
            if name:
                hooks.enter_context(module.register_forward_hook(partial(record, name)))
        yield calls


def _position(call: Call, calls: list[Call]) -> int:
    return next(i for i, other in enumerate(calls) if other is call)


def _owns_weights(module: nn.Module | None) -> bool:
    return module is not None and next(module.parameters(recurse=False), None) is not None


def _is_whole(call: Call, calls: list[Call]) -> bool:
    """False for tokens inside a block, which its shortcut passes by, and inside an attention pool."""
    if call.output.ndim == 4:
        return True
    pooled = any(call.name.startswith(f"{outer.name}.") and not has_places(outer.output) for outer in calls)
    return not pooled and not IN_NUMBERED_BLOCK.search(call.name)


def _reaches(output: Tensor, logits: Tensor) -> bool:
    """False for the patches after a class-token ViT's last attention: no gradient gets to them."""
    if output.ndim == 4 or not output.requires_grad:
        return output.requires_grad
    (gradient,) = torch.autograd.grad(logits.flatten()[0], output, retain_graph=True, allow_unused=True)
    return gradient is not None and bool(as_feature_map(gradient).any())


def _features(last: Call | None, later: list[Call], head: list[Call]) -> str | None:
    """The last module with a map, unless a function or a reused module stands between it and the pool."""
    pools = [
        call for call in later if call.name == POOL_INPUT and not any(h.output is call.output for h in head)
    ]
    if pools and (last is None or pools[0].input is not last.output):
        return POOL_INPUT
    return last.name if last else None


def _pooled(later: list[Call], head: list[Call], *, of_tokens: bool) -> str:
    """The first module that gives a vector after the last map; without one, the next layer's input."""
    vectors = [call for call in later if call.module is not None and not has_places(call.output)]
    first = ([] if of_tokens else vectors[:1]) or head
    if not first:
        return ""
    return first[0].name + INPUT * _owns_weights(first[0].module)


def _blocks(network: nn.Module, called: list[str]) -> tuple[str, ...]:
    """The children that have weights, last called first. One that does nearly all the work is opened up."""

    def calls_in(block: str) -> list[int]:
        return [i for i, name in enumerate(called) if f"{name}.".startswith(f"{block}.")]

    def parts(module: nn.Module, prefix: str) -> Iterator[str]:
        for name, child in module.named_children():
            if len(calls_in(prefix + name)) > 0.75 * len(called) and not _owns_weights(child):
                yield from parts(child, f"{prefix}{name}.")
            elif next(child.parameters(), None) is not None:
                yield prefix + name

    return tuple(sorted(parts(network, ""), key=lambda block: max(calls_in(block), default=-1), reverse=True))
