"""DeepLift through Captum, on a copy of the network for which its sums come out."""

import warnings
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from adapters.baselines import Baseline, Draws, Hider, averaged, draws_of
from adapters.cost import Cost
from adapters.explainer import register
from adapters.methods.canonical import Stepwise
from adapters.passes import of_targets
from adapters.probe import Probe
from model_zoo import Classifier

INCOMPLETE = 1e-4
"""A map may miss the change in the logit by this share of its total magnitude."""


class RescaledMaxPool(nn.Module):
    """For a batch of images followed by their baselines, as Captum passes them.

    Captum's own rule is lost behind a ReLU and drops a share where windows overlap. Here the change goes
    to the image's winner and the baseline's, by the rescale rule for max(a, b) = b + relu(a − b).
    """

    def __init__(self, pool: nn.MaxPool2d) -> None:
        super().__init__()
        pool.return_indices = True
        self._pool = pool.forward  # Not a child, or Captum would hook it.

    def forward(self, both: Tensor) -> Tensor:
        maxima, places = self._pool(both.detach())
        ours, theirs = (both.flatten(2).gather(2, p.flatten(2).repeat(2, 1, 1)) for p in places.chunk(2))
        lead, deficit = (ours - theirs).detach().chunk(2)
        share = torch.where(lead > deficit, lead / (lead - deficit), 1).repeat(2, 1, 1)
        mixed = torch.lerp(theirs, ours, share)
        return maxima + (mixed - mixed.detach()).view_as(maxima)


def _prepared(model: Classifier) -> nn.Module:
    network = Stepwise(model)
    network.graph = deepcopy(network.graph)
    for name, layer in list(network.graph.named_children()):
        if isinstance(layer, nn.MaxPool2d):
            network.graph.register_module(name, RescaledMaxPool(layer))
    return network


@register(
    "deeplift",
    tag="DL",
    needs=["plain_layers"],
    cost=lambda _, baseline: Cost(gradient=2 * draws_of(baseline)),
    reference="Shrikumar et al. 2017",
)
def deeplift(probe: Probe, *, baseline: Baseline = "neutral") -> Tensor:
    """The logit's change from a baseline, shared out by the rescale rule."""
    with probe.preparing():
        from captum.attr import DeepLift

        method = DeepLift(probe.model.derived("deeplift", partial(_prepared, probe.model)))
    return averaged(probe, baseline, partial(_from_baseline, probe, method))


def _from_baseline(probe: Probe, method: Any, hider: Hider) -> Tensor:
    start, passes = probe.model.encode(hider.filling), []
    # Captum's own delta would take two more passes for logits that it has just computed.
    with (
        method.model.register_forward_hook(lambda _, __, logits: passes.append(logits.detach())),
        warnings.catch_warnings(action="ignore"),
    ):
        maps = method.attribute(probe.encoded.requires_grad_(), start, probe.targets).detach()
    ends, starts = (of_targets(logits, probe.targets) for logits in passes[0].chunk(2))
    missed = (maps.sum((1, 2, 3)) - (ends - starts)).abs()
    if (missed > INCOMPLETE * maps.abs().sum((1, 2, 3)) + 1e-3).any():
        raise ArithmeticError("DeepLift's map does not sum to the change in the logit")
    return maps


@register(
    "deep_shap",
    tag="DS",
    needs=["plain_layers"],
    cost=lambda _, samples: Cost(gradient=2 * samples),
    reference="Lundberg and Lee 2017",
)
def deep_shap(probe: Probe, *, samples: Draws = 16) -> Tensor:
    """DeepLift averaged over this many other images as baselines."""
    return probe.explain("deeplift", baseline={"name": "sampled", "draws": samples})
