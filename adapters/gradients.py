"""Explainers made of the logit's gradient by the encoded input."""

from typing import Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from adapters.cost import SHARED, Cost
from adapters.explainer import register
from adapters.passes import batches, input_gradient
from adapters.probe import Probe


@register("gradient", tag="G", cost=SHARED)
def gradient(probe: Probe) -> Tensor:
    """Magnitude of the gradient."""
    return probe.gradient.abs()


@register("input_x_gradient", tag="I×G", cost=SHARED)
def input_x_gradient(probe: Probe) -> Tensor:
    """The input times the gradient."""
    return probe.encoded * probe.gradient


@register("integrated_gradients", tag="IG", cost=lambda _, steps, **__: Cost(gradient=steps))
def integrated_gradients(
    probe: Probe, *, steps: PositiveInt = 50, baseline: Literal["neutral", "black"] = "neutral"
) -> Tensor:
    """The change from a baseline times the mean gradient on the straight path to the input."""
    colour = probe.model.encode.neutral * (baseline == "neutral")
    start = probe.model.encode(colour.expand_as(probe.images))
    change, targets = probe.encoded - start, probe.targets
    nodes, weights = (
        torch.tensor(x).to(start).view(-1, 1, 1, 1) for x in np.polynomial.legendre.leggauss(steps)
    )
    total = torch.zeros_like(change)
    for batch in batches(len(probe) * steps, probe.batch_size, start.device):
        image, step = batch // steps, batch % steps
        points = start[image] + (nodes[step] + 1) / 2 * change[image]
        points = points.contiguous(memory_format=probe.model.encode.memory_format)
        total.index_put_(
            (image,),
            input_gradient(probe.network, points, targets[image]) * weights[step] / 2,
            accumulate=True,
        )
    return change * total
