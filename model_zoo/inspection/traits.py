"""What a classifier may have, and an explainer may need."""

from collections.abc import Callable
from typing import NamedTuple

from torch import fx

from model_zoo.classifier import Classifier
from model_zoo.graph import has_relu, is_plain, module_graph


class Trait(NamedTuple):
    description: str
    holds: Callable[[Classifier], bool]


def graph_of(model: Classifier) -> fx.GraphModule | None:
    return model.derived("graph", lambda: module_graph(model.network.body, model.example()))


def _has_attention(model: Classifier) -> bool:
    from timm.layers import Attention
    from timm.models import VisionTransformer

    body = model.network.body
    is_vit = isinstance(body, VisionTransformer) and body.global_pool in ("token", "avg")
    blocks = body.get_submodule("blocks").children() if is_vit else ()
    return is_vit and all(isinstance(getattr(block, "attn", None), Attention) for block in blocks)


def _in_graph(test: Callable[[fx.GraphModule], bool]) -> Callable[[Classifier], bool]:
    return lambda model: (graph := graph_of(model)) is not None and test(graph)


TRAITS = {
    "feature_map": Trait("a feature map", lambda model: model.layers.features is not None),
    "bcos": Trait("a B-cos network", lambda model: model.card.is_bcos),
    "attention": Trait("a timm ViT", _has_attention),
    "relu": Trait("ReLUs", _in_graph(has_relu)),
    "plain_layers": Trait("a plain ReLU network", _in_graph(is_plain)),
}


def described(traits: set[str]) -> str:
    return " and ".join(trait.description for name, trait in TRAITS.items() if name in traits)


def lacking(model: Classifier, needs: set[str]) -> set[str]:
    return {name for name in needs if not TRAITS[name].holds(model)}
