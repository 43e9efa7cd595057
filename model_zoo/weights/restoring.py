"""Rebuild the very network that a set of weights belongs to."""

from collections.abc import Sequence
from dataclasses import replace
from math import isqrt

from torch import nn

from model_zoo.architectures.lookup import IMAGENET_MEAN, IMAGENET_STD, Architecture, Shape, torchvision_twin
from model_zoo.card import Variant
from model_zoo.weights import matching
from model_zoo.weights.files import State, Weights


def restore(
    architecture: Architecture, weights: Weights, classes: int, *, keep_head: bool
) -> tuple[nn.Module, Architecture]:
    """The loaded network, and the architecture with the normalisation that these weights expect."""
    if weights.variant != "ordinary" and not architecture.is_bcos:
        raise ValueError("these are a B-cos network's weights. Use its `bcos_` architecture.")
    network, architecture = _closest(architecture, weights, Shape(classes))
    state = _aligned(weights, network)
    if (shape := _shape(state, network, classes, keep_head=keep_head)) != Shape(classes):
        network = architecture.build(shape)
    fresh = [] if keep_head else _heads(network)
    if architecture.trunks and not keep_head and not matching.overlap(state, network.state_dict()):
        state, fresh = _for_trunks(weights, network, architecture.trunks)
    if weights.variant == "bcos":
        # The published files hold a running mean that their norms never use.
        state = {key: value for key, value in state.items() if not key.endswith("running_mean")}
    matching.load_exactly(as_variant(network, weights.variant), state, fresh=fresh)
    return network, _with_normalisation(architecture, weights)


def as_variant(network: nn.Module, variant: Variant) -> nn.Module:
    if variant != "ordinary":
        from model_zoo.architectures.conversion import convert

        convert(network, _heads(network), native=variant == "bcos")
    return network


def _heads(network: nn.Module) -> Sequence[str]:
    """The layers that give logits: ours and timm's networks name them; elsewhere, the last with weights."""
    named = getattr(network, "HEADS", None) or getattr(network, "pretrained_cfg", {}).get("classifier") or ()
    names = [named] if isinstance(named, str) else named
    owners = [name.rpartition(".")[0] for name, _ in network.named_parameters()]
    return [name for name in names if name in owners] or owners[-1:]


def _aligned(weights: Weights, network: nn.Module) -> State:
    return matching.aligned(weights.state, network.state_dict(), _heads(network))


def _closest(architecture: Architecture, weights: Weights, shape: Shape) -> tuple[nn.Module, Architecture]:
    """timm's network, or torchvision's of the same name if the keys are rather its own."""

    def strangers(network: nn.Module) -> int:
        return len(_aligned(weights, network).keys() - network.state_dict().keys())

    network = architecture.build(shape)
    if (
        architecture.pretrained
        and not architecture.is_bcos
        and not architecture.trunks
        and strangers(network)
    ):
        twin = torchvision_twin(architecture.pretrained)
        if twin and strangers(other := twin.build(shape)) < strangers(network):
            return other, twin
    return network, architecture


def _shape(state: State, network: nn.Module, classes: int, *, keep_head: bool) -> Shape:
    """What the tensors say of the number of logits, of grey input and of a transformer's image size."""
    head = next((state.get(f"{name}.weight") for name in _heads(network)), None)
    logits = len(head) if keep_head and head is not None else classes
    if logits != classes and (logits, classes) != (1, 2):
        raise ValueError(
            f"the weights have {logits} logits, but the data set has {classes} classes. "
            "List them all under dataset.classes, or train a new head with `init`."
        )
    first = next((state.get(name) for name, weight in network.named_parameters() if weight.ndim == 4), None)
    grey = first is not None and first.ndim == 4 and first.shape[1] == 1
    own, given = network.state_dict().get("pos_embed"), state.get("pos_embed")
    size = None
    if own is not None and given is not None and own.shape != given.shape and hasattr(network, "patch_embed"):
        size = isqrt(given.shape[1]) * network.get_parameter("patch_embed.proj.weight").shape[-1]
    return Shape(logits, 1 if grey else 3, size)


def _for_trunks(weights: Weights, network: nn.Module, trunks: Sequence[str]) -> tuple[State, list[str]]:
    plain = matching.aligned(weights.state, network.get_submodule(trunks[0]).state_dict(), [])
    state = {
        f"{trunk}.{key}": value for trunk in trunks for key, value in matching.without(plain, ["fc"]).items()
    }
    return state, [name for name, _ in network.named_children() if name not in trunks]


def _with_normalisation(architecture: Architecture, weights: Weights) -> Architecture:
    if weights.card:
        return replace(architecture, mean=weights.card.mean, std=weights.card.std)
    if weights.normalisation:
        return replace(architecture, mean=weights.normalisation[0], std=weights.normalisation[1])
    if architecture.pretrained and any(key.endswith("conv_proj.weight") for key in weights.state):
        return replace(
            architecture, mean=IMAGENET_MEAN, std=IMAGENET_STD
        )  # torchvision's ViTs, unlike timm's.
    return architecture
