"""A dense block joins all its features anew for every layer. Here each joining extends the one before."""

from typing import Any

import torch
from torch import Tensor, fx
from torch.autograd import Function
from torch.fx.passes.shape_prop import ShapeProp


def joined_channels(node: fx.Node) -> tuple[Any, ...]:
    """The parts of a concatenation along the channels; none for any other step."""
    if node.target is extended:
        return node.args[:2]
    is_joining = node.target is torch.cat and (*node.args[1:], *node.kwargs.values()) == (1,)
    return tuple(node.args[0]) if is_joining and isinstance(node.args[0], list | tuple) else ()


def chain_joinings(graph: fx.GraphModule, example: Tensor) -> None:
    chains: dict[tuple[Any, ...], list[fx.Node]] = {}
    for node in graph.graph.nodes:
        if parts := joined_channels(node):
            # Taken out, so that no two joinings write behind the same one.
            chains[parts] = [*chains.pop(parts[:-1], []), node]
    if long := [chain for chain in chains.values() if len(chain) > 1]:
        ShapeProp(graph).propagate(example)
    for chain in long:
        if len(shape := chain[-1].meta["tensor_meta"].shape) == 4:
            for index, node in enumerate(chain[1:]):
                node.args, node.kwargs = (chain[index], joined_channels(node)[-1], shape[1], index > 0), {}
                node.target = extended


def extended(first: Tensor, new: Tensor, room: int, has_room: bool) -> Tensor:
    """Both along the channels, in memory with `room` for so many. `first` is copied unless it is there."""
    return _Extended.apply(first, new, room, has_room and first.stride(3) == room)


class _Extended(Function):
    @staticmethod
    def forward(ctx: Any, first: Tensor, new: Tensor, room: int, has_room: bool) -> Tensor:
        count, ctx.split, height, width = first.shape
        memory = first if has_room else first.new_empty(count * height * width * room)
        size, strides = (
            (count, ctx.split + new.shape[1], height, width),
            (height * width * room, 1, width * room, room),
        )
        # Not a view: autograd would take the writing for a change to `first`, whose values stay.
        both = first.new_empty(0).set_(memory.untyped_storage(), 0, size, strides)
        if not has_room:
            both[:, : ctx.split] = first
        both[:, ctx.split :] = new
        return both

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        return gradient[:, : ctx.split], gradient[:, ctx.split :], None, None
