"""Information bottleneck attribution: how many bits of a middle layer the target needs at each place."""

import math
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map

from adapters.cost import Cost, Count
from adapters.explainer import register
from adapters.maps import blurred
from adapters.passes import batches, of_targets
from adapters.probe import Probe
from model_zoo.fast import lean
from model_zoo.inspection.taps import first_tensor
from model_zoo.inspection.traits import layer_needs
from model_zoo.shapes import places

BACKGROUND_IMAGES = 32
OPEN = 5.0
"""The mask's first logit: nearly all of the layer gets through."""


@register(
    "iba",
    title="IBA",
    meaning="Information bottleneck attribution marks what noise cannot drown without changing the answer.",
    tag="IBA",
    claims="positive",
    needs=lambda layer, **_: layer_needs(layer) | {"classes"},
    one_image=True,
    # Only the layers above the bottleneck see the draws.
    cost=lambda _, steps, draws, **__: Cost(forward=steps, gradient=steps * draws / 2),
    reference="Schulz et al. 2020",
)
def iba(
    probe: Probe,
    *,
    layer: str = "middle",
    steps: Count = 10,
    draws: Count = 10,
    beta: PositiveFloat = 10,
    rate: PositiveFloat = 1,
    sigma: NonNegativeFloat = 1,
) -> Tensor:
    """How much information the model needs from each place of a layer, when the rest is replaced by noise."""
    activation = _output(probe, layer, probe.images)
    std, mean = _statistics(probe, layer, activation)
    standard = (activation - mean) / std
    logits, (generator,) = torch.full_like(standard, OPEN).requires_grad_(), probe.generators("iba")
    optimiser = torch.optim.Adam([logits], rate)

    def mask() -> Tensor:
        return blurred(logits.sigmoid(), 4 * math.ceil(sigma) + 1, sigma) if sigma else logits.sigmoid()

    for _ in range(steps):
        optimiser.zero_grad()
        noise = torch.randn(draws, *standard.shape[1:], generator=generator).to(standard)
        (beta * capacity(standard, mask()).mean()).backward()
        for rows in batches(draws, probe.batch_size, noise.device):
            passed = mean + std * torch.lerp(noise[rows], standard, mask())
            (_surprise(probe, layer, passed).sum() / draws).backward(inputs=[logits])
        optimiser.step()
    return capacity(standard, mask()) / math.log(2)


def capacity(standard: Tensor, mask: Tensor) -> Tensor:
    """The divergence, in nats, of N(mask·standard, (1 − mask)²) from the noise N(0, 1)."""
    noise_share = (1 - mask).clamp(min=1e-6)
    return ((mask * standard) ** 2 + noise_share**2 - 1) / 2 - noise_share.log()


@torch.no_grad()
def _output(probe: Probe, layer: str, images: Tensor) -> Tensor:
    def of_batch(batch: Tensor) -> Tensor:
        with probe.model.watching(layer) as watched:
            probe.model(batch)
        return watched.activation

    return torch.cat([of_batch(batch) for batch in images.split(probe.batch_size)])


def _statistics(probe: Probe, layer: str, activation: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's deviation and mean over background images."""
    background, axes = probe.background(BACKGROUND_IMAGES), (0, *places(activation))
    variance, mean = probe.remembered(
        ("iba", layer, background.shape),
        lambda: torch.var_mean(_output(probe, layer, background), axes, keepdim=True),
    )
    # The image counts too: a channel that only it wakes would otherwise carry endless bits.
    own = (activation - mean).square().mean(axes, keepdim=True)
    return variance.lerp(own, 1 / (len(background) + 1)).sqrt().clamp(min=1e-12), mean


def _surprise(probe: Probe, layer: str, passed: Tensor) -> Tensor:
    """−log p(target) with each row of `passed` as the layer's output. The layers below run once."""

    (layout,) = probe.model.layouts(layer)
    assert layout is not None

    def swap(_module: Any, _inputs: Any, output: Any) -> Any:
        own: Any = first_tensor(output)
        swapped = torch.cat([own] * len(passed), layout.batch_axis)
        layout.as_map(swapped).copy_(passed)
        return tree_map(lambda part: swapped if part is own else part, output)

    with probe.model.layer(layer).register_forward_hook(swap):
        logits = lean(probe.network, probe.encoded)
    is_softmax = probe.model.card.link == "softmax"
    return -of_targets(
        logits.log_softmax(1) if is_softmax else functional.logsigmoid(logits),
        probe.targets.expand(len(logits)),
    )
