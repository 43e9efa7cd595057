"""Explainers that hide whole segments, and learn from the logits what each is worth."""

from collections.abc import Callable
from functools import partial
from math import isqrt
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from adapters.baselines import Baseline, Imputer, averaged, draws_of
from adapters.cost import Cost, Count, Grid
from adapters.explainer import register
from adapters.maps import Undefined
from adapters.probe import Probe
from model_zoo.seeding import derive_seed

Segments = Grid | Literal["quickshift"]
Game = Callable[[Tensor], Tensor]
"""From rows of 1 (kept) and 0 (hidden), a column a segment, to the target's logits."""
KERNEL_WIDTH = 0.25
PARTITION_BATCH = 32


def segment(probe: Probe, segments: Segments) -> Tensor:
    """Each pixel's segment: a cell of an n×n grid, row by row, or a Quickshift superpixel as in LIME."""
    image = probe.images[0]
    if segments == "quickshift":
        from skimage.segmentation import quickshift

        pixels = image.clamp(0, 1).permute(1, 2, 0).cpu().double().numpy()
        return torch.as_tensor(quickshift(pixels, 0.2, 4, 200, rng=0), device=image.device)
    side = image.shape[-1]
    cells = min(segments, side)
    along = torch.arange(side, device=image.device) * cells // side
    return along[:, None] * cells + along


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
    hides_pixels=True,
    one_image=True,
    cost=_sampling_cost,
    reference="Ribeiro et al. 2016",
)
def lime(
    probe: Probe, *, samples: Count = 16_000, segments: Segments = "quickshift", baseline: Baseline = "black"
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
    hides_pixels=True,
    one_image=True,
    cost=_sampling_cost,
    reference="Lundberg and Lee 2017",
    revision=2,
)
def kernel_shap(
    probe: Probe, *, samples: Count = 1000, segments: Segments = 8, baseline: Baseline = "neutral"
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
    hides_pixels=True,
    one_image=True,
    cost=lambda probe, samples, segments, baseline: Cost(
        samples * len(segment(probe, segments).unique()) * draws_of(baseline)
    ),
    reference="Štrumbelj and Kononenko 2010",
)
def shapley_sampling(
    probe: Probe, *, samples: Count = 25, segments: Segments = 8, baseline: Baseline = "neutral"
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
    probe: Probe, *, samples: Count = 1600, grid: Grid = 32, baseline: Baseline = "telea"
) -> Tensor:
    """Shapley values of ever finer halves of the image, as the shap package computes them for images."""
    import shap

    def solve(game: Game, count: int) -> Any:
        masker = shap.maskers.Partition(np.zeros((1, count)), clustering=halving_tree(isqrt(count)))
        explainer = shap.PartitionExplainer(lambda kept: game(torch.tensor(kept)).double().numpy(), masker)
        # Its batch size decides which halves it opens next, so it is fixed.
        return explainer(
            np.ones((1, count)), max_evals=samples, batch_size=PARTITION_BATCH, silent=True
        ).values

    labels = segment(probe, grid)
    return _by_segment(probe, labels, baseline, solve) / labels.flatten().bincount()[labels]


def halving_tree(side: int) -> np.ndarray:
    """The cells of a grid, split along the longer side again and again, as SciPy's linkage matrix."""
    joins: list[tuple[int, int, int, int]] = []

    def node(cells: np.ndarray) -> int:
        if cells.size == 1:
            return cells.item()
        axis = int(cells.shape[1] > cells.shape[0])
        first, second = map(node, np.split(cells, [cells.shape[axis] // 2], axis))
        joins.append((first, second, 0, cells.size))
        return side**2 + len(joins) - 1

    node(np.arange(side**2).reshape(side, side))
    return np.array(joins, dtype=float)
