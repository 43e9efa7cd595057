"""A copy of a network in which every step is a module of its own, as rule-based explainers need."""

import operator
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from model_zoo.architectures.bcos import BcosConv, UncentredNorm
from model_zoo.copying import copy_of

RELUS = {functional.relu, torch.relu, "relu", "relu_"}
POOLS: dict[Any, type[nn.Module]] = {
    functional.adaptive_avg_pool2d: nn.AdaptiveAvgPool2d,
    functional.avg_pool2d: nn.AvgPool2d,
    functional.max_pool2d: nn.MaxPool2d,
}
SUMS = {operator.add, torch.add, "add"}
PLAIN_MODULES = (nn.Conv2d, nn.Linear, nn.BatchNorm2d, nn.ReLU, nn.Flatten, *POOLS.values())
REARRANGING = {
    torch.cat,
    torch.flatten,
    getattr,
    operator.getitem,
    "flatten",
    "view",
    "view_as",
    "reshape",
    "size",
    "squeeze",
}


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, BcosConv | UncentredNorm | nn.BatchNorm2d) or super().is_leaf_module(
            module, name
        )


class FaithfulTracer(_Tracer):
    """Refuses what a graph would leave out: hooks, and steps with no derivative or one of their own."""

    @torch.enable_grad()
    def trace(self, root: Any, concrete_args: Any = None) -> fx.Graph:
        for module in root.modules():
            if any(
                hooks for name, hooks in vars(module).items() if name.startswith(("_forward_", "_backward_"))
            ):
                raise ValueError("a module has hooks")
        return super().trace(root, concrete_args)

    def create_node(self, kind: str, target: Any, *arguments: Any, **keywords: Any) -> fx.Node:
        if not torch.is_grad_enabled() or target == "register_hook":
            raise ValueError("a step has a derivative of its own")
        return super().create_node(kind, target, *arguments, **keywords)


def module_graph(
    body: nn.Module, example: Tensor, tracer: type[fx.Tracer] = _Tracer
) -> fx.GraphModule | None:
    """No module runs twice or works in place, and norms are merged into the convolutions before them.

    None if the copy cannot be made to agree with `body`.
    """
    try:
        traced = fx.GraphModule(root := nn.Sequential(copy_of(body)), tracer().trace(root))
        graph = _Rewriter(traced).copy()
        with torch.no_grad():
            return graph if agree(graph(example.clone()), body(example.clone())) else None
    except Exception:  # Tracing fails on control flow that depends on the input, in as many ways.
        return None


def agree(found: Tensor, expected: Tensor) -> bool:
    return bool((found - expected).abs().max() <= 1e-3 * expected.abs().max() + 1e-30)


def module_of(graph: fx.GraphModule, node: fx.Node) -> nn.Module | None:
    return graph.get_submodule(str(node.target)) if node.op == "call_module" else None


def has_relu(graph: fx.GraphModule) -> bool:
    return any(isinstance(module, nn.ReLU) for module in graph.modules())


def is_plain(graph: fx.GraphModule) -> bool:
    """Whether it has only convolutions, linear layers, batch norms, ReLUs, pools, sums and concatenations."""
    return all(
        type(module_of(graph, node)) in PLAIN_MODULES
        or node.op in ("placeholder", "output")
        or node.target in REARRANGING
        or (node.target in SUMS and len(node.all_input_nodes) == 2)
        for node in graph.graph.nodes
    )


class _Rewriter:
    def __init__(self, traced: fx.GraphModule) -> None:
        self.traced, self.graph = traced, fx.Graph()
        self.parts: dict[str, Any] = {}
        self.copies: dict[fx.Node, fx.Node] = {}

    def copy(self) -> fx.GraphModule:
        for node in self.traced.graph.nodes:
            if (modules := self._modules(node)) is None:
                self.copies[node] = self._as_it_is(node)
                continue
            value = self.copies[node.all_input_nodes[0]]
            if modules and self._merges(modules[0], node.all_input_nodes[0], value):
                modules = modules[1:]
            for module in modules:
                if isinstance(module, nn.ReLU):
                    # Captum replaces the gradient of a ReLU's input tensor, so no other step may read that.
                    value = self.graph.call_method("view_as", (value, value))
                value = self.graph.call_module(self._named(module), (value,))
            self.copies[node] = value
        graph = fx.GraphModule(self.parts, self.graph).eval()
        graph.graph.eliminate_dead_code(is_impure_node=lambda node: node.op in ("placeholder", "output"))
        graph.recompile()
        return graph

    def _merges(self, norm: Any, source: fx.Node, copy: fx.Node) -> bool:
        """Merge a batch norm into the convolution before it, if nothing else reads that."""
        is_pair = isinstance(norm, nn.BatchNorm2d) and type(module_of(self.traced, source)) is nn.Conv2d
        if is_pair and len(source.users) == 1:
            self.parts[str(copy.target)] = fuse_conv_bn_eval(self.parts[str(copy.target)], norm.eval())
            return True
        return False

    def _named(self, part: Any) -> str:
        name = f"step{len(self.parts)}"
        self.parts[name] = part
        return name

    def _as_it_is(self, node: fx.Node) -> fx.Node:
        copy = self.graph.node_copy(node, self.copies.__getitem__)
        if node.op in ("get_attr", "call_module"):
            copy.target = self._named(deepcopy(operator.attrgetter(str(node.target))(self.traced)))
        return copy

    def _modules(self, node: fx.Node) -> list[nn.Module] | None:
        """The modules that do this step one after another, or None to keep it as it is."""
        module = module_of(self.traced, node)
        if isinstance(module, nn.ReLU) or (module is None and node.target in RELUS):
            return [nn.ReLU()]
        if isinstance(module, nn.Identity | nn.Dropout | nn.Dropout2d) or node.target is functional.dropout:
            return []
        if isinstance(module, nn.BatchNorm2d | UncentredNorm):
            return _norm_and_activation(deepcopy(module))
        if node.target in POOLS:
            options = {key: value for key, value in node.kwargs.items() if key != "return_indices"}
            return [POOLS[node.target](*node.args[1:], **options)]
        if node.target in ("mean", torch.mean) and _is_over_places(node):
            return [nn.AdaptiveAvgPool2d(1), *([] if node.kwargs.get("keepdim") else [nn.Flatten()])]
        return None


def _is_over_places(node: fx.Node) -> bool:
    axes = node.args[1] if len(node.args) > 1 else node.kwargs.get("dim")
    return isinstance(axes, tuple | list) and set(axes) in ({2, 3}, {-2, -1})


def _norm_and_activation(norm: nn.BatchNorm2d | UncentredNorm) -> list[nn.Module]:
    """timm's norms, and those of a converted network, have their activation inside."""
    if isinstance(norm, UncentredNorm):
        rectifies, norm.rectify = norm.rectify, False
        return [norm, nn.ReLU()] if rectifies else [norm]
    bare, activation = (
        nn.BatchNorm2d(norm.num_features, norm.eps, affine=norm.affine),
        getattr(norm, "act", None),
    )
    bare.load_state_dict(norm.state_dict(), assign=True)
    if activation is None or isinstance(activation, nn.Identity):
        return [bare.requires_grad_(False)]
    return [bare.requires_grad_(False), nn.ReLU() if isinstance(activation, nn.ReLU) else activation]
