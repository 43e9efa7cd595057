"""What a classifier may have, and an explainer may need."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import fx

from model_zoo.classifier import Classifier
from model_zoo.graph import graph_of, has_relu, is_plain
from model_zoo.inspection.attention import tokens_of
from model_zoo.shapes import is_volume


class Trait(NamedTuple):
    description: str
    holds: Callable[[Classifier], bool]


def _has_feature_map(model: Classifier) -> bool:
    """Also where it is unclear which is the last: asking for that is then refused, with the candidates."""
    return bool(model.layers.features or model.layers.doubt)


def _is_eager(model: Classifier) -> bool:
    return not any(isinstance(module, torch.jit.ScriptModule) for module in model.modules())


def _in_graph(test: Callable[[fx.GraphModule], bool]) -> Callable[[Classifier], bool]:
    return lambda model: (graph := graph_of(model)) is not None and test(graph)


TRAITS = {
    "feature_map": Trait("a feature map that all evidence passes through", _has_feature_map),
    "middle_layer": Trait("a middle layer that all evidence passes through", lambda m: m.has_middle_layer),
    "planar": Trait("2D images", lambda model: not is_volume(model.size)),
    "classes": Trait("a model that classifies whole images", lambda model: model.card.classifies),
    "bcos": Trait("a B-cos network", lambda model: model.card.is_bcos),
    "attention": Trait("a plain vision transformer", lambda model: tokens_of(model) is not None),
    "relu": Trait("ReLUs", _in_graph(has_relu)),
    "plain_layers": Trait("a plain ReLU network", _in_graph(is_plain)),
    "eager": Trait("a network that is not TorchScript", _is_eager),
}


def described(traits: set[str]) -> str:
    return " and ".join(trait.description for name, trait in TRAITS.items() if name in traits)


def lacking(model: Classifier, needs: set[str]) -> set[str]:
    return {name for name in needs if not TRAITS[name].holds(model)}


def layer_needs(layer: str, **_: object) -> set[str]:
    """What an explainer needs for its `layer`. One that is named needs nothing: it is checked itself."""
    return {"features": {"feature_map"}, "middle": {"middle_layer"}}.get(layer, set())
