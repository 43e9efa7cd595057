"""Explainers that hide whole segments, and learn from the logits what each is worth."""

import warnings
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Annotated, Any, Literal

import numpy as np
import torch
from torch import Tensor

from adapters.baselines import Baseline, Imputer, averaged, draws_of
from adapters.cost import Cost, Count, Grid
from adapters.explainer import register
from adapters.maps import Undefined
from adapters.options import OnVolumes
from adapters.probe import Probe
from model_zoo.seeding import derive_seed
from model_zoo.shapes import Size, grid_numbers, is_volume

Segments = Grid | Literal["quickshift", "slic"]
Cells = Annotated[Segments, OnVolumes(4)]
Game = Callable[[Tensor], Tensor]
"""From rows of 1 (kept) and 0 (hidden), a column a segment, to the target's logits."""
KERNEL_WIDTH = 0.25
PARTITION_BATCH = 32
LAB_RANGE = 100
"""Superpixels weigh colour against distance in the units of Lab, which only RGB has."""


def superpixels(image: Tensor, method: str) -> Tensor:
    """Each pixel's segment, numbered from 0, on the CPU. Only `slic` divides volumes."""
    from skimage import segmentation

    is_rgb = len(image) == 3 and not is_volume(image.shape[1:])
    pixels = image.movedim(0, -1).cpu().double().numpy()
    if method == "quickshift":
        colours = pixels.clip(0, 1) if is_rgb else LAB_RANGE * pixels
        labels = segmentation.quickshift(colours, 0.2, 4, 200, convert2lab=is_rgb, rng=0)
    elif method == "slic" and is_rgb:
        labels = segmentation.slic(pixels)
    elif method == "slic":
        # Unsmoothed, a noisy scan falls into specks, which are then all merged into one segment.
        labels = segmentation.slic(pixels, compactness=10 / LAB_RANGE, sigma=1, convert2lab=False)
    else:
        with warnings.catch_warnings(action="ignore"):  # It asks whether more than three channels are meant.
            labels = segmentation.felzenszwalb(pixels)
    return torch.tensor(labels).unique(return_inverse=True)[1]


def segment(probe: Probe, segments: Segments) -> Tensor:
    """Each pixel's segment: a cell of a grid with so many along each side, row by row, or a superpixel."""
    if isinstance(segments, str):
        return superpixels(probe.images[0], segments).to(probe.model.device)
    cells = [torch.arange(side) * min(segments, side) // side for side in probe.size]
    return grid_numbers(cells).to(probe.model.device)


def _needs(segments: Segments, **_: Any) -> set[str]:
    return {"planar"} if segments == "quickshift" else set()


def _by_segment(
    probe: Probe, labels: Tensor, baseline: Baseline, solve: Callable[[Game, int], Any]
) -> Tensor:
    """Each pixel gets the value that `solve` finds for its segment."""
    count = int(labels.max()) + 1

    def game(imputer: Imputer, kept: Tensor) -> Tensor:
        hidden = (kept == 0).to(labels.device)
        return probe.target_logits(len(kept), lambda rows: imputer(hidden[rows][:, labels])).cpu()

    def values(imputer: Imputer) -> Tensor:
        if count == 1:
            return game(imputer, torch.tensor([[0], [1]])).diff()
        return torch.as_tensor(solve(partial(game, imputer), count)).flatten().float()

    return averaged(probe, baseline, values).to(labels.device)[labels][None]


def _sampling_cost(_: Probe, samples: int, baseline: Baseline, **__: Any) -> Cost:
    return Cost(samples * draws_of(baseline))


@register(
    "lime",
    title="LIME",
    meaning="Hides random segments of the image, and estimates each one's effect on the answer.",
    tag="LIME",
    claims="signed",
    needs=_needs,
    hides_pixels=True,
    one_image=True,
    cost=_sampling_cost,
    reference="Ribeiro et al. 2016",
)
def lime(
    probe: Probe,
    *,
    samples: Annotated[Count, OnVolumes(2000)] = 16_000,
    segments: Annotated[Segments, OnVolumes("slic")] = "quickshift",
    baseline: Baseline = "black",
) -> Tensor:
    """Each segment's weight in a linear model of the logit, fitted on images with random segments hidden."""
    from sklearn.linear_model import Ridge

    def solve(game: Game, count: int) -> Any:
        kept = np.random.RandomState(derive_seed(probe.seeds[0], "lime")).randint(0, 2, (samples, count))
        kept[0] = 1
        cosine_distance = 1 - np.sqrt(kept.mean(1))
        nearness = np.exp(-((cosine_distance / KERNEL_WIDTH) ** 2) / 2)
        # With few segments most rows repeat.
        distinct, row = np.unique(kept.astype(bool), axis=0, return_inverse=True)
        return Ridge(alpha=1).fit(kept, game(torch.tensor(distinct)).double().numpy()[row], nearness).coef_

    return _by_segment(probe, segment(probe, segments), baseline, solve)


@register(
    "kernel_shap",
    title="Kernel SHAP",
    meaning="Estimates each segment's fair share of the answer, from images with segments hidden.",
    tag="KS",
    claims="signed",
    needs=_needs,
    hides_pixels=True,
    one_image=True,
    cost=_sampling_cost,
    reference="Lundberg and Lee 2017",
    revision=2,
)
def kernel_shap(
    probe: Probe, *, samples: Count = 1000, segments: Cells = 8, baseline: Baseline = "neutral"
) -> Tensor:
    """Shapley values of the segments, by weighted regression."""
    from captum.attr import KernelShap

    def solve(game: Game, count: int) -> Any:
        if samples <= count:
            raise Undefined("too_few_samples")
        whole = torch.ones(1, count)
        return KernelShap(game).attribute(whole, n_samples=samples, perturbations_per_eval=probe.batch_size)

    return _by_segment(probe, segment(probe, segments), baseline, solve)


@register(
    "shapley_sampling",
    title="Shapley sampling",
    meaning="Reveals segments in random orders, and averages what each adds to the answer.",
    tag="SS",
    claims="signed",
    needs=_needs,
    hides_pixels=True,
    one_image=True,
    cost=lambda probe, samples, segments, baseline: Cost(
        samples * len(segment(probe, segments).unique()) * draws_of(baseline)
    ),
    reference="Štrumbelj and Kononenko 2010",
)
def shapley_sampling(
    probe: Probe, *, samples: Count = 25, segments: Cells = 8, baseline: Baseline = "neutral"
) -> Tensor:
    """Shapley values of the segments, from this many random orders of adding them."""
    from captum.attr import ShapleyValueSampling

    def solve(game: Game, count: int) -> Any:
        whole, batch_size = torch.ones(1, count), min(probe.batch_size, count)
        return ShapleyValueSampling(game).attribute(
            whole, n_samples=samples, perturbations_per_eval=batch_size
        )

    return _by_segment(probe, segment(probe, segments), baseline, solve)


@register(
    "partition_shap",
    title="Partition SHAP",
    meaning="Shares the answer out among ever smaller halves of the image, by hiding them.",
    tag="SHAP",
    claims="signed",
    hides_pixels=True,
    one_image=True,
    cost=_sampling_cost,
    reference="Lundberg and Lee 2017",
)
def partition_shap(
    probe: Probe,
    *,
    samples: Count = 1600,
    grid: Annotated[Grid, OnVolumes(8)] = 32,
    baseline: Annotated[Baseline, OnVolumes("blur")] = "telea",
) -> Tensor:
    """Shapley values of ever finer halves of the image, as the shap package computes them for images."""
    import shap

    cells = tuple(min(grid, side) for side in probe.size)

    def solve(game: Game, count: int) -> Any:
        masker = shap.maskers.Partition(np.zeros((1, count)), clustering=halving_tree(cells))
        explainer = shap.PartitionExplainer(lambda kept: game(torch.tensor(kept)).double().numpy(), masker)
        # Its batch size decides which halves it opens next, so it is fixed.
        return explainer(
            np.ones((1, count)), max_evals=samples, batch_size=PARTITION_BATCH, silent=True
        ).values

    labels = segment(probe, grid)
    return _by_segment(probe, labels, baseline, solve) / labels.flatten().bincount()[labels]


def halving_tree(grid: Size) -> np.ndarray:
    """The cells of a grid, split along the longest side again and again, as SciPy's linkage matrix."""
    joins: list[tuple[int, int, int, int]] = []

    def node(cells: np.ndarray) -> int:
        if cells.size == 1:
            return cells.item()
        axis = int(np.argmax(cells.shape))
        first, second = map(node, np.split(cells, [cells.shape[axis] // 2], axis))
        joins.append((first, second, 0, cells.size))
        return prod(grid) + len(joins) - 1

    node(np.arange(prod(grid)).reshape(grid))
    return np.array(joins, dtype=float)
