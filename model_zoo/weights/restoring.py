"""Rebuild the very network that a set of weights belongs to."""

import re
from collections.abc import Sequence
from dataclasses import replace
from math import isqrt
from typing import NamedTuple

from torch import nn

from model_zoo.architectures.lookup import IMAGENET_MEAN, IMAGENET_STD, Architecture, Shape, torchvision_twin
from model_zoo.card import Variant
from model_zoo.weights import matching
from model_zoo.weights.files import State, Weights

PUBLISHED_BCOS = re.compile(r"(conv0|conv1)\.linear\.weight$")


class Restored(NamedTuple):
    network: nn.Module
    architecture: Architecture
    """With the normalisation that these weights expect."""
    variant: Variant
    chosen: matching.Chosen


def restore(
    architecture: Architecture, weights: Weights, asked: Shape, *, keep_head: bool, choice: str | None = None
) -> Restored:
    """`choice` names one of the file's sets of weights."""
    network, architecture = _closest(architecture, weights, asked)
    variant = _variant(weights, network)
    if variant != "ordinary" and not architecture.is_bcos:
        raise ValueError("these are a B-cos network's weights. Use its `bcos_` architecture.")
    chosen = matching.chosen_set(weights, network.state_dict(), _heads(network), choice)
    state = chosen.state
    shape = _shape(state, network, asked, keep_head=keep_head)
    if shape != asked and not architecture.is_users:
        network = architecture.build(shape)
    fresh = [] if keep_head else _heads(network)
    if not keep_head and variant == "ordinary":
        state = _for_other_channels(state, network)
    if architecture.trunks and not keep_head and not matching.overlap(state, network.state_dict()):
        chosen = matching.chosen_set(
            weights, network.get_submodule(architecture.trunks[0]).state_dict(), [], choice
        )
        state, fresh = _for_trunks(chosen.state, network, architecture.trunks)
    if variant == "bcos":
        # The published files hold a running mean that their norms never use.
        state = {key: value for key, value in state.items() if not key.endswith("running_mean")}
    matching.load_exactly(as_variant(network, variant), state, fresh=fresh)
    return Restored(network, _with_normalisation(architecture, weights), variant, chosen)


def as_variant(network: nn.Module, variant: Variant) -> nn.Module:
    if variant != "ordinary":
        from model_zoo.architectures.conversion import convert

        convert(network, _heads(network), native=variant == "bcos")
    return network


def _names(weights: Weights) -> list[str]:
    return [key for state in (weights.state, *weights.nested.values()) for key in state]


def _variant(weights: Weights, network: nn.Module) -> Variant:
    """The `bcos` package's names tell its weights, unless the network has such names itself (LeViT)."""
    if weights.card:
        return weights.card.variant
    in_file, in_network = (
        any(map(PUBLISHED_BCOS.search, keys)) for keys in (_names(weights), network.state_dict())
    )
    return "bcos" if in_file and not in_network else "ordinary"


def _heads(network: nn.Module) -> Sequence[str]:
    """The layers that give logits: ours and timm's networks name them; elsewhere, the last with a matrix."""
    named = getattr(network, "HEADS", None) or getattr(network, "pretrained_cfg", {}).get("classifier") or ()
    names = [named] if isinstance(named, str) else named
    owners = [name.rpartition(".")[0] for name, weight in network.named_parameters() if weight.ndim > 1]
    return [name for name in names if name in owners] or owners[-1:]


def _closest(architecture: Architecture, weights: Weights, shape: Shape) -> tuple[nn.Module, Architecture]:
    """timm's network, or torchvision's of the same name if the keys are rather its own."""
    network = architecture.build(shape)
    is_timm = architecture.pretrained and not architecture.is_bcos and not architecture.trunks
    if is_timm and (strangers := matching.strangers(weights, network.state_dict())):
        twin = torchvision_twin(str(architecture.pretrained))
        if twin and matching.strangers(weights, (other := twin.build(shape)).state_dict()) < strangers:
            return other, twin
    return network, architecture


def _shape(state: State, network: nn.Module, asked: Shape, *, keep_head: bool) -> Shape:
    """What the tensors say of the number of logits, of grey input and of a transformer's image size."""
    own, classes = network.state_dict(), asked.logits
    key = next((f"{name}.weight" for name in _heads(network)), "")
    is_other = keep_head and key in state and key in own and len(state[key]) != len(own[key])
    logits = len(state[key]) if is_other else classes
    if logits != classes and (logits, classes) != (1, 2):
        raise ValueError(
            f"the weights have {logits} logits, but the data set has {classes} classes. "
            "List them all under dataset.classes, or train a new head with `init`."
        )
    first = state.get(_first_filters(network))
    grey = first is not None and first.ndim == 4 and first.shape[1] == 1
    size, places = None, state.get("pos_embed")
    if (
        places is not None
        and own.get("pos_embed", places).shape != places.shape
        and hasattr(network, "patch_embed")
    ):
        size = isqrt(places.shape[1]) * network.get_parameter("patch_embed.proj.weight").shape[-1]
    return Shape(logits, 1 if grey and asked.channels == 3 else asked.channels, size)


def _first_filters(network: nn.Module) -> str:
    return next((name for name, weight in network.named_parameters() if weight.ndim == 4), "")


def _for_other_channels(state: State, network: nn.Module) -> State:
    """Filters for RGB are repeated over another number of channels, and keep their strength."""
    from timm.models import adapt_input_conv

    if (key := _first_filters(network)) not in state or state[key].ndim != 4 or state[key].shape[1] != 3:
        return state
    channels = network.get_parameter(key).shape[1]
    return state if channels == 3 else state | {key: adapt_input_conv(channels, state[key])}


def _for_trunks(plain: State, network: nn.Module, trunks: Sequence[str]) -> tuple[State, list[str]]:
    headless = matching.without(plain, ["fc"])
    state = {f"{trunk}.{key}": value for trunk in trunks for key, value in headless.items()}
    return state, [name for name, _ in network.named_children() if name not in trunks]


def _with_normalisation(architecture: Architecture, weights: Weights) -> Architecture:
    if weights.card:
        return replace(architecture, mean=weights.card.mean, std=weights.card.std)
    if weights.normalisation:
        return replace(architecture, mean=weights.normalisation[0], std=weights.normalisation[1])
    if architecture.pretrained and any(key.endswith("conv_proj.weight") for key in _names(weights)):
        # torchvision's ViTs, unlike timm's.
        return replace(architecture, mean=IMAGENET_MEAN, std=IMAGENET_STD)
    return architecture
