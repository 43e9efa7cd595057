"""A copy of a network in which every step is a module of its own, as rule-based explainers need."""

import operator
from copy import deepcopy
from typing import Any, get_args

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from model_zoo.architectures.bcos import BcosConv, PaddedAverage, UncentredNorm
from model_zoo.classifier import Classifier
from model_zoo.copying import copy_of
from model_zoo.inspection.outputs import LINKS, Output

RELUS = {functional.relu, torch.relu, torch.relu_, "relu", "relu_"}
POOLS: dict[Any, type[nn.Module]] = {
    functional.adaptive_avg_pool2d: nn.AdaptiveAvgPool2d,
    functional.avg_pool2d: nn.AvgPool2d,
    functional.max_pool2d: nn.MaxPool2d,
    functional.adaptive_avg_pool3d: nn.AdaptiveAvgPool3d,
    functional.avg_pool3d: nn.AvgPool3d,
    functional.max_pool3d: nn.MaxPool3d,
}
SUMS = {operator.add, torch.add, "add"}
Convolution = nn.Conv2d | nn.Conv3d
BatchNorm = nn.BatchNorm2d | nn.BatchNorm3d
Dropout = nn.Dropout | nn.Dropout2d | nn.Dropout3d
PLAIN_MODULES = (*get_args(Convolution | BatchNorm), nn.Linear, nn.ReLU, nn.Flatten, *POOLS.values())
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


UPDATES = {
    getattr(operator, f"i{name}"): getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "pow")
}
"""What `x += y` and its like call, each with the form that leaves x as it is."""


class _Proxy(fx.Proxy):
    """torch's own records `x += y` as `x + y`, which is wrong wherever x has a second name."""


def _recorded(update: Any) -> Any:
    return lambda x, y: x.tracer.create_proxy("call_function", update, (x, y), {})


for _update in UPDATES:
    setattr(_Proxy, f"__{_update.__name__}__", _recorded(_update))


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        is_step = isinstance(module, BcosConv | UncentredNorm | PaddedAverage | BatchNorm)
        return is_step or super().is_leaf_module(module, name)

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)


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


def graph_of(model: Classifier) -> fx.GraphModule | None:
    return model.derived("graph", lambda: module_graph(model))


@torch.no_grad()
def module_graph(model: Classifier, tracer: type[fx.Tracer] = _Tracer) -> fx.GraphModule | None:
    """The network's scores, with no module that runs twice or in place, and norms merged into convolutions.

    None if the copy cannot be made to agree with the network on the trial images.
    """
    network, example = model.network, model.example()
    try:
        traced = fx.GraphModule(root := _Scores(copy_of(network.body), network.output), tracer().trace(root))
        if network.output.before_link:
            _end_before_link(traced)
        _InPlaceSteps(traced, garbage_collect_values=False).run(example[:1].clone())
        graph = _Rewriter(traced, len(model.size)).copy()
        return graph if agree(network.logits(graph(example.clone())), network(example.clone())) else None
    except torch.OutOfMemoryError:
        raise
    except Exception:  # Tracing fails on control flow that depends on the input, in as many ways.
        return None


class _Scores(nn.Module):
    def __init__(self, body: nn.Module, output: Output) -> None:
        super().__init__()
        self.body, self.output = body, output

    def forward(self, encoded: Tensor) -> Tensor:
        return self.output.pick(self.body(encoded))


def _end_before_link(traced: fx.GraphModule) -> None:
    *steps, end = traced.graph.nodes
    for node in steps:
        is_module = isinstance(module_of(traced, node), nn.Softmax | nn.LogSoftmax | nn.Sigmoid)
        if is_module or node.target in LINKS or getattr(Tensor, str(node.target), None) in LINKS:
            end.args = (node.all_input_nodes[0],)


class _InPlaceSteps(fx.Interpreter):
    """Runs a graph to see which steps overwrite their input, and makes later readers read their result.

    Raises where a change reaches a reader through another view of the same memory.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._versions: dict[fx.Node, int] = {}

    def run_node(self, node: fx.Node) -> Any:
        def overwritten() -> list[fx.Node]:
            read = (source for source in node.all_input_nodes if source in self._versions)
            return [source for source in read if self.env[source]._version != self._versions[source]]

        if overwritten():
            raise ValueError("a step reads a view of what another has overwritten")
        result = super().run_node(node)
        for source in overwritten():
            if result is not self.env[source] or source.op == "get_attr":
                raise ValueError("a step overwrites something other than its result")
            source.replace_all_uses_with(node, lambda reader: reader is not node and reader not in self.env)
            node.meta["overwrites"] = source
        if isinstance(result, Tensor):
            self._versions[node] = result._version
        return result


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
    def __init__(self, traced: fx.GraphModule, sides: int) -> None:
        self.traced, self.sides, self.graph = traced, sides, fx.Graph()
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
        is_pair = isinstance(norm, BatchNorm) and type(module_of(self.traced, source)) in get_args(
            Convolution
        )
        if is_pair and len(source.users) == 1:
            self.parts[str(copy.target)] = fuse_conv_bn_eval(self.parts[str(copy.target)], norm.eval())
            return True
        return False

    def _named(self, part: Any) -> str:
        name = f"step{len(self.parts)}"
        self.parts[name] = part
        return name

    def _as_it_is(self, node: fx.Node) -> fx.Node:
        inputs = {source: self.copies[source] for source in node.all_input_nodes}
        if (source := node.meta.get("overwrites")) and node.target not in UPDATES and not _has_switch(node):
            inputs[source] = self.graph.call_method("clone", (inputs[source],))
        copy = self.graph.node_copy(node, inputs.__getitem__)
        copy.target = UPDATES.get(node.target, node.target)
        if "inplace" in node.kwargs:
            copy.update_kwarg("inplace", False)
        if node.op in ("get_attr", "call_module"):
            part = deepcopy(operator.attrgetter(str(node.target))(self.traced))
            copy.target = self._named(_out_of_place(part))
        return copy

    def _modules(self, node: fx.Node) -> list[nn.Module] | None:
        """The modules that do this step one after another, or None to keep it as it is."""
        module = module_of(self.traced, node)
        if isinstance(module, nn.ReLU) or (module is None and node.target in RELUS):
            return [nn.ReLU()]
        if isinstance(module, nn.Identity | Dropout) or node.target is functional.dropout:
            return []
        if isinstance(module, BatchNorm | UncentredNorm):
            return _norm_and_activation(deepcopy(module))
        if node.target in POOLS and len(node.all_input_nodes) == 1:
            options = {key: value for key, value in node.kwargs.items() if key != "return_indices"}
            return [POOLS[node.target](*node.args[1:], **options)]
        if node.target in ("mean", torch.mean) and _is_over_places(node, self.sides):
            pool = nn.AdaptiveAvgPool3d if self.sides == 3 else nn.AdaptiveAvgPool2d
            return [pool(1), *([] if node.kwargs.get("keepdim") else [nn.Flatten()])]
        return None


def _has_switch(node: fx.Node) -> bool:
    """Whether the step can be told not to work in place."""
    return "inplace" in node.kwargs or node.op == "call_module"


def _out_of_place(part: Any) -> Any:
    if isinstance(part, nn.Module) and "inplace" in vars(part):
        vars(part)["inplace"] = False
    return part


def _is_over_places(node: fx.Node, sides: int) -> bool:
    axes = node.args[1] if len(node.args) > 1 else node.kwargs.get("dim")
    return isinstance(axes, tuple | list) and set(axes) in ({*range(2, 2 + sides)}, {*range(-sides, 0)})


def _norm_and_activation(norm: BatchNorm | UncentredNorm) -> list[nn.Module]:
    """timm's norms, and those of a converted network, have their activation inside."""
    if isinstance(norm, UncentredNorm):
        rectifies, norm.rectify = norm.rectify, False
        return [norm, nn.ReLU()] if rectifies else [norm]
    kind = nn.BatchNorm3d if isinstance(norm, nn.BatchNorm3d) else nn.BatchNorm2d
    bare, activation = (
        kind(norm.num_features, norm.eps, affine=norm.affine),
        getattr(norm, "act", None),
    )
    bare.load_state_dict(norm.state_dict(), assign=True)
    if activation is None or isinstance(activation, nn.Identity):
        return [bare.requires_grad_(False)]
    return [
        bare.requires_grad_(False),
        nn.ReLU() if isinstance(activation, nn.ReLU) else _out_of_place(activation),
    ]
