"""Explainers made of the logit's gradient by the encoded input."""

from collections.abc import Callable
from functools import partial
from itertools import chain, islice

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from adapters.baselines import Baseline, Imputer, averaged, draws_of, imputers
from adapters.cost import SHARED, Cost, Count, Steps
from adapters.explainer import register
from adapters.passes import batches, default_batch_size, input_gradient
from adapters.probe import Probe
from model_zoo.devices import sent
from model_zoo.seeding import CPU

OTHER_IMAGES = {"name": "sampled", "draws": 16}


@register(
    "gradient", title="Gradient", tag="G", claims="magnitude", cost=SHARED, reference="Simonyan et al. 2014",
    meaning="Marks the pixels where a tiny change would move the model's answer most.",
)  # fmt: skip
def gradient(probe: Probe) -> Tensor:
    """Magnitude of the gradient."""
    return probe.gradient.abs()


@register(
    "input_x_gradient", title="Input × Gradient", tag="I×G", claims="signed", cost=SHARED,
    reference="Shrikumar et al. 2017",
    meaning="Weighs each pixel's value by how strongly the model's answer reacts to it.",
)  # fmt: skip
def input_x_gradient(probe: Probe) -> Tensor:
    """The input times the gradient."""
    return probe.encoded * probe.gradient


@register(
    "integrated_gradients", title="Integrated Gradients", tag="IG", claims="signed",
    cost=lambda _, steps, baseline: Cost(gradient=steps * draws_of(baseline)),
    reference="Sundararajan et al. 2017",
    meaning="Fades the image in from a blank one, and credits each pixel with its part in the answer.",
)  # fmt: skip
def integrated_gradients(probe: Probe, *, steps: Steps = 50, baseline: Baseline = "neutral") -> Tensor:
    """Each pixel's difference from a baseline image, times its mean gradient on the way from there."""
    return averaged(probe, baseline, partial(_along_path, probe, steps))


def _along_path(probe: Probe, steps: int, imputer: Imputer) -> Tensor:
    """An affine stem keeps the path straight, so it runs forward at the two ends and backward once."""
    start, end, network = probe.model.encode(imputer.filling), probe.encoded, probe.quick_network
    means: list[Tensor] = []
    for images in batches(len(probe), probe.batch_size, start.device):
        ends = network.affine(last := end[images].requires_grad_())
        path = network.affine(start[images]), ends.detach()
        mean = _mean_gradient(network.rest, *path, probe.targets[images], steps, probe.batch_size)
        means += torch.autograd.grad(ends, last, mean)
    return (end - start) * torch.cat(means)


def _mean_gradient(
    network: Callable[[Tensor], Tensor],
    start: Tensor,
    end: Tensor,
    targets: Tensor,
    steps: int,
    batch_size: int,
) -> Tensor:
    nodes, weights = np.polynomial.legendre.leggauss(steps)
    total, count = torch.zeros_like(end), len(end)
    for batch in map(Tensor.tolist, batches(steps, max(1, batch_size // count), CPU)):
        points = [torch.lerp(start, end, (nodes[step] + 1) / 2) for step in batch]
        gradients = input_gradient(
            network, torch.cat(points) if batch[1:] else points[0], targets.repeat(len(batch))
        )
        for step, part in zip(batch, gradients.split(count), strict=True):
            total.add_(part, alpha=weights[step] / 2)
    return total


def _fixed_batch_size(probe: Probe) -> int:
    """Noise is drawn a batch at a time, so `--batch-size` must not reach it."""
    return default_batch_size(CPU, probe.size)


@register(
    "smoothgrad", title="SmoothGrad", tag="SG", claims="magnitude", one_image=True,
    cost=lambda _, samples, noise: Cost(gradient=samples), reference="Smilkov et al. 2017",
    meaning="Marks the pixels that the answer reacts to most, averaged over noisy copies of the image.",
)  # fmt: skip
def smoothgrad(probe: Probe, *, samples: Count = 50, noise: NonNegativeFloat = 0.15) -> Tensor:
    """Mean magnitude of the gradient by the image, under Gaussian noise of this deviation."""
    image, (generator,) = probe.images, probe.generators("smoothgrad")
    total, network = torch.zeros_like(image), probe.quick_network
    # Drawn as Captum's NoiseTunnel does on a CPU, so that the map is the same for any device and batch size.
    draws = chain.from_iterable(
        torch.randn(len(part), *image.shape[1:], generator=generator)
        for part in torch.arange(samples).split(_fixed_batch_size(probe))
    )
    for batch in batches(samples, probe.batch_size, CPU):
        noisy = image + noise * sent(torch.stack(list(islice(draws, len(batch)))), image.device)
        targets = probe.targets.expand(len(batch))
        total += input_gradient(lambda x: network(probe.model.encode(x)), noisy, targets).abs().sum(0)
    return total / samples


@register(
    "gradient_shap", title="Gradient SHAP", tag="GS", claims="signed", one_image=True,
    cost=lambda _, samples, **__: Cost(gradient=samples), reference="Erion et al. 2021",
    meaning="Fades the image in from other images, and credits each pixel with its part in the answer.",
)  # fmt: skip
def gradient_shap(probe: Probe, *, samples: Count = 50, baseline: Baseline = OTHER_IMAGES) -> Tensor:
    """Integrated gradients averaged over random baseline images, at one random step for each."""
    from captum.attr import GradientShap

    weights, ways = zip(*imputers(probe, baseline), strict=True)
    starts = probe.model.encode(torch.cat([imputer.filling for imputer in ways]))
    # Captum picks rows alike, so each baseline gets rows in proportion to its weight.
    rows = np.repeat(np.arange(len(ways)), np.rint(np.divide(weights, min(weights))).astype(int))
    method, starts = GradientShap(partial(_in_format, probe)), starts[rows]
    sizes = [len(batch) for batch in batches(samples, _fixed_batch_size(probe), CPU)]
    maps = [size * method.attribute(probe.encoded, starts, size, target=int(probe.targets)) for size in sizes]
    return torch.stack(maps).sum(0) / samples


def _in_format(probe: Probe, encoded: Tensor) -> Tensor:
    return probe.quick_network(encoded.contiguous(memory_format=probe.model.encode.memory_format))
