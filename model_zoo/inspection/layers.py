"""Finding a classifier's layers by what they do.

The last feature map is the last tensor, or set of parallel tensors, that all of the logits' gradient passes
through, that gets it at many places, and whose places answer to the matching places of the image.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import torch
from torch import nn

from model_zoo.inspection.recording import Call, Edge, Recording, Value, has_step, is_weighted, upstream
from model_zoo.inspection.taps import INPUT, TOGETHER, is_module

MOVES_PLACES = re.compile(
    "Flip|Rot|Roll|Permute|Transpose|View|Reshape|Index|Gather|Grid|Slice|Select|Split|Unbind|Stack|Shuffle|"
    "Unfold|Im2|Strided|queeze|Expand|Repeat|Mean|Sum|Amax|Adaptive|Fft|[Mm]m"
)
"""The steps of autograd after which a place need no longer be where it was."""
MOST_LAYERS_BEHIND = 4
"""Keys and values of a class token's last attentions may lie behind the last map, but no more."""
MOST_CANDIDATES = 8
Grid = tuple[int, ...]
Grids = Callable[[Sequence[str], Mapping[str, Grid]], dict[str, Grid]]
"""`Classifier.grids`."""


@dataclass(frozen=True)
class Layers:
    """The names of the tensors that explainers and metrics read. None where a network has no such tensor."""

    features: str | None
    """The last feature map."""
    middle: str | None
    pooled: str | None
    """The pooled features, once averaged over any places that they have."""
    blocks: tuple[str, ...]
    """The modules from the head to the stem."""
    doubt: str = field(default="", repr=False)
    """Where a network has feature maps and none is clearly the last: why, and the candidates."""


def find_layers(network: nn.Module, recording: Recording, grids_of: Grids) -> Layers:
    blocks = find_blocks(network, recording)
    with_places = {call.name: call.output for call in recording.calls if _gives_places(call)}
    stages = {name: value for name in blocks if (value := with_places.get(name))}
    nearest, last, is_bypassed = _last_maps(recording)
    pooled = _joined([_pooled(recording, value) for value in last] or [_pooled(recording, None)])
    values = stages | {value.names[0]: value for value in (*nearest, *last)}
    convolutional = convolutional_grids(recording, values)
    grids = grids_of([*values, *(pooled.split(TOGETHER) if pooled else ())], convolutional)
    is_cropped, is_padded = recording.is_cropped(last), recording.is_padded()
    middle = None if last and (is_cropped or is_padded) else _middle(recording, stages, grids)
    found = {grids.get(value.names[0]) for value in last}
    if not last or (len(last) > 1 and (len(found) > 1 or None in found)):
        return Layers(None, middle, pooled, blocks)
    skipped = {grids.get(value.names[0]) for value in nearest} - found - {None}
    doubts = {
        "the places of its last map do not answer to the image's": None in found,
        "it crops the image, so that no map covers the whole": is_cropped,
        "it pads the image, so that its maps cover more": is_padded,
        "part of the evidence goes past its feature maps": is_bypassed,
        "its head reads maps of several depths": skipped
        or _layers_behind(recording, last) > MOST_LAYERS_BEHIND,
        "part of it is TorchScript": any(map(_is_scripted_convolution, network.modules())),
    }
    if causes := [cause for cause, holds in doubts.items() if holds]:
        names = [*dict.fromkeys([*(value.names[0] for value in (*nearest, *last)), *stages])]
        return Layers(None, middle, pooled, blocks, f"{causes[0]}. Candidates: {_listed(names, grids)}")
    features = _joined([value.names[0] for value in last])
    return Layers(features, middle or features, pooled, blocks)


def _listed(names: list[str], grids: dict[str, Grid]) -> str:
    """The first, and those that are feature maps, each with its grid."""
    shown = [name for name in names if name in grids or name == names[0]][:MOST_CANDIDATES]
    return ", ".join(f"{name} ({'×'.join(map(str, grids.get(name, ['places unclear'])))})" for name in shown)


def _joined(names: Sequence[str | None]) -> str | None:
    return None if None in names else TOGETHER.join(dict.fromkeys(map(str, names)))


def _last_maps(recording: Recording) -> tuple[list[Value], list[Value], bool]:
    """Going back from the logits: the maps met first; the first of which none feeds another; and whether
    there is a way to the image past those."""
    in_head, dropped, nearest = upstream([recording.logits], is_weighted), set[Edge](), None
    sources = cache(lambda edge: upstream(edge[0].next_functions))

    @cache
    def is_map(edge: Edge) -> bool:
        value = recording.values.get(edge)
        if not (value and value.is_spread) or _is_inside_pool(recording, value) or _is_view(recording, value):
            return False
        is_of_classes = edge in in_head and recording.classes in value.shape[1:]
        return not is_of_classes and (is_weighted(edge) or any(map(is_weighted, sources(edge))))

    def is_candidate(edge: Edge) -> bool:
        return edge not in dropped and is_map(edge)

    while True:
        reached = upstream([recording.logits], is_candidate)
        front = set(filter(is_candidate, reached))
        values = sorted((recording.values[edge] for edge in front), key=lambda value: value.order)
        nearest = nearest or values
        # Inside a residual block, the shortcut passes a tensor by.
        if not (fed := {edge for edge in front if sources(edge) & front}):
            return nearest, values, recording.image in reached
        dropped.update(fed)


def convolutional_grids(recording: Recording, values: Mapping[str, Value]) -> dict[str, Grid]:
    """Of those that are laid out as the image is."""
    return {name: tuple(value.shape[2:]) for name, value in values.items() if _keeps_places(recording, value)}


def _keeps_places(recording: Recording, value: Value) -> bool:
    """Whether convolutions and steps that work place by place lead from the image to it."""
    is_one_map = len(value.shape) == recording.axes and value.shape[0] == 1
    return is_one_map and recording.image in upstream(
        [value.edge], lambda e: MOVES_PLACES.search(e[0].name())
    )


def _is_view(recording: Recording, value: Value) -> bool:
    """Whether no module puts it out, and it only slices or turns what one does."""
    sources = upstream([value.edge], lambda edge: not has_step([edge], "Slice|Transpose|Permute"))
    named = (recording.values[edge] for edge in sources if edge in recording.values)
    return not is_module(value.names[0]) and any(is_module(source.names[0]) for source in named)


def _is_inside_pool(recording: Recording, value: Value) -> bool:
    """Whether it is a working value of a generalised mean, a pooling layer, or an attention that pools."""
    if has_step([value.edge], "^Pow"):
        return True
    around = (c for c in recording.calls if c.output and c.first <= value.order < c.output.order)
    call = next((call for call in around if call.pools), None)
    if not (call and call.input and call.output) or any(inner.pools for inner in reversed(call.inner)):
        return False
    steps = upstream([call.output.edge], call.input.edge.__eq__) - {call.input.edge}
    return not call.inner or (has_step(steps, "Softmax|Attention") and not has_step(steps, "Convolution"))


def _layers_behind(recording: Recording, last: list[Value]) -> int:
    behind = upstream([recording.logits], (edges := {value.edge for value in last}).__contains__) - edges
    outputs = (call.output for call in recording.calls if call.has_matrix and not call.inner)
    return sum(value.edge in behind and value.is_spread for value in outputs if value)


def _is_scripted_convolution(module: nn.Module) -> bool:
    return isinstance(module, torch.jit.ScriptModule) and any(p.ndim > 2 for p in module.parameters())


def _gives_places(call: Call) -> bool:
    sizes = call.output.shape if call.output and call.output is not call.input else ()
    return len(sizes) in (3, 4, 5) and sum(size > 1 for size in sizes) > 1


def _middle(recording: Recording, stages: dict[str, Value], grids: dict[str, Grid]) -> str | None:
    """The block nearest the middle whose output is a feature map that nothing goes past."""
    names = list(stages)
    for name in sorted(names, key=lambda name: abs(names.index(name) - (len(names) - 1) // 2)):
        is_map = name in grids and stages[name].is_spread
        if is_map and recording.image not in upstream([recording.logits], stages[name].edge.__eq__):
            return name
    return None


def _pooled(recording: Recording, features: Value | None) -> str | None:
    """After a map, the first vector that a module gives; after tokens, what the head reads."""
    since_attention = upstream([recording.logits], lambda edge: has_step([edge], "Bmm|Attention"))

    def gives_later_vector(call: Call) -> bool:
        if not (call.input and (output := call.output)) or output.edge not in since_attention:
            return False
        is_later = not features or (
            output.order > features.order and features.edge in upstream([output.edge])
        )
        return is_later and sum(size > 1 for size in output.shape) < 2

    vectors = list(filter(gives_later_vector, recording.calls))
    heads = [call for call in vectors if call.has_matrix and call.input and len(call.input.shape) < 3]
    if features is None:
        first = next(reversed(heads), None)
    else:
        first = next(iter(heads if len(features.shape) == 3 else vectors), None)
    if first is None:
        return features.names[0] if features else None
    has_weights = next(first.module.parameters(recurse=False), None) is not None
    is_past_pool = first.has_matrix or (has_weights and not first.pools)
    return first.name + INPUT * is_past_pool


def find_blocks(network: nn.Module, recording: Recording) -> tuple[str, ...]:
    """The children that have weights, last called first. One that does nearly all the work is opened up."""
    called = [call.name.partition("#")[0] for call in recording.calls]

    def calls_in(block: str) -> list[int]:
        return [i for i, name in enumerate(called) if f"{name}.".startswith(f"{block}.")]

    def has_weights(module: nn.Module) -> bool:
        return next(module.parameters(), None) is not None

    def parts(module: nn.Module, prefix: str) -> Iterator[str]:
        for name, child in module.named_children():
            if len(calls_in(prefix + name)) > 0.75 * len(called) and any(map(has_weights, child.children())):
                yield from parts(child, f"{prefix}{name}.")
            elif has_weights(child):
                yield prefix + name

    blocks = list(parts(network, ""))
    # TorchScript's calls are not seen, so there the order of definition decides.
    order = {block: (max(calls_in(block), default=-1), not called and i) for i, block in enumerate(blocks)}
    return tuple(sorted(blocks, key=order.__getitem__, reverse=True))
