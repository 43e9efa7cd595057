"""Rewrite a network's traced graph so that it does less. Only rounding tells the result from the network."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn

from model_zoo.architectures.bcos import BcosConv, UncentredNorm
from model_zoo.architectures.bcos_kernels import per_channel
from model_zoo.classifier import Classifier
from model_zoo.devices import is_large
from model_zoo.fast.joining import chain_joinings
from model_zoo.fast.steps import Affine, BcosConvolution, Convolution
from model_zoo.graph import FaithfulTracer, agree, module_graph, module_of
from model_zoo.shapes import is_volume, mean_side

POINTWISE = 1, 1, 0
"""A step's window, stride and padding."""
LEAST_SIZE = 96
"""A smaller image does not repay the second that tracing takes."""


@dataclass(frozen=True)
class Fused:
    """`logits(rest(stem(x)))` is the network's output."""

    stem: nn.Module
    """Affine, so that along a straight path it need run only at the ends."""
    rest: fx.GraphModule
    logits: Callable[[Tensor], Tensor]

    def __call__(self, encoded: Tensor) -> Tensor:
        return self.after_stem(self.stem(encoded))

    def after_stem(self, x: Tensor) -> Tensor:
        return self.logits(self.rest(x))


def fused(model: Classifier) -> Fused | None:
    """None where it would not pay, or the network cannot be traced. Its steps are for 2D images only."""
    if model.is_short_lived or is_volume(model.size) or mean_side(model.size) < LEAST_SIZE:
        return None
    return model.derived("fused", lambda: fuse(model) if is_large(model) else None)


@torch.no_grad()
def fuse(model: Classifier) -> Fused | None:
    """None unless the result has the network's logits and gradient on the trial images."""
    example = model.example()
    if (graph := module_graph(model, FaithfulTracer)) is None:
        return None
    try:
        fast = Fused(_rewrite(graph, example[:1]), graph, model.network.logits)
        (found, gradient), (expected, plain) = (_trial(network, example) for network in (fast, model.network))
    except torch.OutOfMemoryError:
        raise
    except Exception:  # A user's network may use a known layer in any unknown way.
        return None
    # Rounding tips a few ReLUs over, which moves a gradient far more than a logit.
    return fast if agree(found, expected) and (gradient - plain).norm() <= 0.05 * plain.norm() else None


@torch.enable_grad()
def _trial(network: Callable[[Tensor], Tensor], example: Tensor) -> tuple[Tensor, Tensor]:
    x = example.detach().requires_grad_()
    logits = network(x.clone())
    return logits.detach(), torch.autograd.grad(logits[:, -1].sum(), x)[0]


def _rewrite(graph: fx.GraphModule, example: Tensor) -> nn.Module:
    """In place. It gives the stem, which it takes out."""
    _freeze(graph)
    if example.is_cpu:  # Where the copying is known to matter.
        chain_joinings(graph, example)
    _shrink_first(graph)
    stem = _take_stem(graph)
    for rewrite in (_join_relus, _join_norms, _join_scales):
        rewrite(graph)
    graph.delete_all_unused_submodules()
    graph.recompile()
    return stem


def _freeze(graph: fx.GraphModule) -> None:
    for node in list(graph.graph.nodes):
        module = module_of(graph, node)
        if node.target == "view_as" and node.args[0] is node.args[1]:
            _drop(node)
        elif isinstance(module, nn.Conv2d) and Convolution.suits(module):
            setattr(graph, node.target, Convolution(module))
        elif isinstance(module, nn.BatchNorm2d) and module.running_var is not None:
            setattr(graph, node.target, Affine(module))
        elif type(module) is BcosConv:
            setattr(graph, node.target, BcosConvolution(module))
    for (_, step), (node, norm) in _pairs(graph, BcosConvolution, UncentredNorm):
        # The layer's output goes with the signed square of its filter.
        scale = norm.scale().view(-1, 1, 1, 1)
        step.weight = step.weight * scale.sign() * scale.abs().sqrt()
        _drop(node)


def _shrink_first(graph: fx.GraphModule) -> None:
    """Where two steps commute, the pool goes first and leaves the other a quarter of the places."""
    pairs = _pairs(graph, Convolution, nn.AvgPool2d)
    averaged = [pair for pair in pairs if pair[0][1].reach == POINTWISE and _tile(pair[1][1])]
    for (first, _), (second, _) in [*averaged, *_pairs(graph, nn.ReLU, nn.MaxPool2d)]:
        first.target, second.target = second.target, first.target


def _take_stem(graph: fx.GraphModule) -> nn.Module:
    image = next(iter(graph.graph.nodes))
    stem = _only_reader(graph, image)
    if isinstance(stem, Convolution):
        _drop(*image.users)
    return stem if isinstance(stem, Convolution) else nn.Identity()


def _join_relus(graph: fx.GraphModule) -> None:
    for kind in (Convolution, BcosConvolution):
        for (_, step), (relu, _) in _pairs(graph, kind, nn.ReLU):
            step.rectifies = True
            _drop(relu)


def _join_norms(graph: fx.GraphModule) -> None:
    for (norm, affine), (relu, _) in _pairs(graph, Affine, nn.ReLU):
        nodes = [norm, relu]
        if tile := _tile(_only_reader(graph, relu)):
            nodes += relu.users
        if isinstance(after := _only_reader(graph, nodes[-1]), Convolution) and after.reach == POINTWISE:
            after.norm, after.tile = affine, tile or 1
            _drop(*nodes)


def _join_scales(graph: fx.GraphModule) -> None:
    for node in list(graph.graph.nodes):
        if isinstance(norm := module_of(graph, node), UncentredNorm):
            nodes = [node, *node.users] if isinstance(_only_reader(graph, node), nn.ReLU) else [node]
            if isinstance(after := _only_reader(graph, nodes[-1]), BcosConvolution):
                after.scale, after.rectifies_first = per_channel(norm.scale()), len(nodes) > 1
                _drop(*nodes)


def _only_reader(graph: fx.GraphModule, node: fx.Node) -> nn.Module | None:
    return module_of(graph, next(iter(node.users))) if len(node.users) == 1 else None


def _tile(pool: nn.Module | None) -> int | None:
    """The side of an average pool's windows, if they only touch."""
    if not isinstance(pool, nn.AvgPool2d) or pool.padding or pool.ceil_mode or pool.divisor_override:
        return None
    return pool.stride if isinstance(pool.stride, int) and pool.stride == pool.kernel_size else None


def _pairs(graph: fx.GraphModule, first: type, second: type) -> list[tuple[tuple[fx.Node, Any], ...]]:
    """Steps of these two kinds, where the second alone reads the first."""

    def found() -> Iterator[tuple[tuple[fx.Node, Any], ...]]:
        for node in graph.graph.nodes:
            pair = tuple((step, module_of(graph, step)) for step in (node, *node.users))
            if [type(module) for _, module in pair] == [first, second]:
                yield pair

    return list(found())


def _drop(*nodes: fx.Node) -> None:
    for node in nodes:
        node.replace_all_uses_with(node.all_input_nodes[0])
        node.graph.erase_node(node)
