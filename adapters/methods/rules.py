"""Explainers that change the backward pass by a rule for each kind of layer. They work on a copy."""

import warnings
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from adapters.cost import Cost
from adapters.explainer import CLAIMS, Sign, register
from adapters.methods.canonical import Stepwise, canonical
from adapters.passes import of_targets
from adapters.probe import Probe

Composite = Literal[
    "epsilon_plus_flat", "epsilon_plus", "epsilon_alpha2_beta1_flat", "epsilon_alpha2_beta1",
    "epsilon_gamma_box", "epsilon",
]  # fmt: skip


_register_rectified_gradient = partial(
    register, needs=["relu"], claims=lambda sign: CLAIMS[sign], cost=Cost(gradient=1), revision=2
)


def _with_sign(gradient: Tensor, sign: Sign) -> Tensor:
    """A gradient's sign says "brighter", not "for the class", so the default is each channel's magnitude."""
    if sign == "absolute":
        return gradient.abs()
    return gradient.sum(1).relu() if sign == "positive" else gradient


@_register_rectified_gradient(
    "guided_backprop", title="Guided Backprop", tag="GB", reference="Springenberg et al. 2015",
    meaning="Traces the answer back to the pixels, keeping only signals that raise it.",
)  # fmt: skip
def guided_backprop(probe: Probe, *, sign: Sign = "absolute") -> Tensor:
    """Magnitude of the gradient, with only its positive part let back through each ReLU."""
    with probe.preparing():
        from captum.attr import GuidedBackprop

    with warnings.catch_warnings(action="ignore"):  # Captum announces its hooks.
        method = GuidedBackprop(Stepwise(probe.model))
        return _with_sign(method.attribute(probe.encoded.requires_grad_(), probe.targets), sign)


def _propagated(probe: Probe, network: nn.Module, composite: Any, *, from_logit: bool = False) -> Tensor:
    encoded = probe.encoded.requires_grad_()
    with composite.context(network):
        logits = network(encoded)
        # Relevance starts from each logit itself, which in a segmentation differs from pixel to pixel.
        weighted = logits * logits.detach() if from_logit else logits
        summed = probe.model.network.summed(weighted) if weighted.ndim > 2 else weighted
        return torch.autograd.grad(of_targets(summed, probe.targets).sum(), encoded)[0]


def _canonical(probe: Probe) -> nn.Module:
    with probe.preparing():
        return probe.model.derived("canonical", partial(canonical, probe.model))


@register(
    "lrp", title="LRP", tag="LRP", claims="signed", needs=["plain_layers"], cost=Cost(gradient=3),
    reference="Bach et al. 2015",
    meaning="Layer-wise relevance propagation shares the answer out to the pixels, layer by layer.",
)  # fmt: skip
def lrp(probe: Probe, *, composite: Composite = "epsilon_plus_flat") -> Tensor:
    """Layer-wise relevance propagation: the logit is shared out to the pixels by Zennit's rules."""
    from zennit import composites, rules, types

    if composite == "epsilon":
        chosen = composites.LayerMapComposite([*composites.layer_map_base(), (types.Linear, rules.Epsilon())])
    elif composite == "epsilon_gamma_box":
        black, white = (probe.model.encode(torch.full_like(probe.images, value)) for value in (0, 1))
        chosen = composites.EpsilonGammaBox(low=black, high=white)
    else:
        chosen = composites.COMPOSITES[composite]()
    # Starting from 1 would flip the map of a negative logit.
    return _propagated(probe, _canonical(probe), chosen, from_logit=True)


@register(
    "excitation_backprop", title="Excitation Backprop", tag="EB", claims="positive", needs=["plain_layers"],
    cost=Cost(gradient=3), reference="Zhang et al. 2016",
    meaning="Traces the answer back to the pixels along the connections that strengthen it.",
)  # fmt: skip
def excitation_backprop(probe: Probe) -> Tensor:
    """The probability of reaching each pixel from the class, going back along positive weights."""
    from zennit.composites import ExcitationBackprop

    return _propagated(probe, _canonical(probe), ExcitationBackprop())


@_register_rectified_gradient(
    "deconvnet", title="DeconvNet", tag="Dec", reference="Zeiler and Fergus 2014",
    meaning="Runs the network backwards, to show the patterns that it responds to.",
)  # fmt: skip
def deconvnet(probe: Probe, *, sign: Sign = "absolute") -> Tensor:
    """Magnitude of the gradient, rectified at each ReLU whatever the forward pass did there."""
    from zennit.composites import DeconvNet

    return _with_sign(_propagated(probe, Stepwise(probe.model), DeconvNet()), sign)
