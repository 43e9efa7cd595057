"""Copies of a network in the forms that Captum's and Zennit's rules assume."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from model_zoo import Classifier
from model_zoo.fast import lean
from model_zoo.graph import SUMS, BatchNorm, Convolution, agree, graph_of, module_of


class Stepwise(nn.Module):
    """The network behind the encoding, with a module for every step."""

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        graph = graph_of(model)
        assert graph is not None
        self.graph, self.logits = graph, model.network.logits

    def forward(self, encoded: Tensor) -> Tensor:
        return self.logits(lean(self.graph, encoded))


def canonical(model: Classifier) -> fx.GraphModule:
    """A plain network without batch norms, with sums as layers and a logit a class."""
    from zennit.layer import Sum

    graph = deepcopy(Stepwise(model).graph)
    for node in list(graph.graph.nodes):
        if isinstance(norm := module_of(graph, node), BatchNorm):
            graph.set_submodule(str(node.target), _as_convolution(norm))
        elif node.target in SUMS:
            graph.add_module(name := f"sum_{node.name}", Sum(dim=0))
            with graph.graph.inserting_before(node):
                stacked = graph.graph.call_function(torch.stack, (list(node.args),))
                node.replace_all_uses_with(graph.graph.call_module(name, (stacked,)))
            graph.graph.erase_node(node)
    _both_classes(graph, len(model.card.classes))
    graph.recompile()
    example = model.example()
    with torch.no_grad():
        if not agree(model.network.summed(graph.requires_grad_(False)(example)), model.network(example)):
            raise ArithmeticError("rewriting the network changed the logits")
    return graph


def _as_convolution(norm: BatchNorm) -> nn.Module:
    """A norm that follows no convolution, as in DenseNet, is a linear layer under the same rule as any."""
    channels, kind = norm.num_features, nn.Conv3d if isinstance(norm, nn.BatchNorm3d) else nn.Conv2d
    identity: Any = nn.utils.skip_init(kind, channels, channels, 1, groups=channels, bias=False)
    nn.init.ones_(identity.to(norm.running_var).weight)
    return fuse_conv_bn_eval(identity.eval(), norm)


def _both_classes(graph: fx.GraphModule, classes: int) -> None:
    """One logit z becomes (−z, z) inside the head: the rules look at the signs of its weights."""
    head = [module for module in graph.children() if isinstance(module, nn.Linear | Convolution)][-1]
    if len(head.weight) < classes:
        for name, values in list(head.named_parameters()):
            setattr(head, name, nn.Parameter(torch.cat([-values, values])))
