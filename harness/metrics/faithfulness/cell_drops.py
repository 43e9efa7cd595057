"""Hide each cell of a grid alone, and hold maps to the logit's drops. All explainers share the passes."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adapters import Undefined
from adapters.baselines import Baseline, draws_of, imputers
from adapters.explainer import Claim
from adapters.maps import smoothed
from adapters.methods import controls
from harness.metrics.case import Case
from harness.metrics.maps import require_varying, spearman
from harness.metrics.metric import Workload, register_metric
from harness.metrics.removal import logit, mean_over_draws, original_logits, outputs_without_each
from model_zoo.encoding import grey
from model_zoo.seeding import generator_for
from model_zoo.shapes import (
    Size,
    on_own_axes,
    second_side,
)

CELLS = 64
CELLS_A_SIDE, PUBLISHED_CELLS_A_SIDE = {2: 8, 3: 4}, {2: 4, 3: 3}
"""By the number of sides."""
FEWEST_CELLS = 24
LEAST_CHANGE = 0.5 / 255
"""A cell whose pixels change by less than this on average has not been hidden."""
ROUNDING = 1e-5
"""The share of a value that single precision may get wrong."""
TEXTURE_SIGMA = 1.5
RIM_SHARE, NEAR_SHARE = 1 / 32, 1 / 10
"""Of the side: the deviations of the blurs that give a region's rim and its surroundings."""

_register = partial(
    register_metric, family="Faithfulness", better="higher", chance=0.0, uses=(), across_models="value"
)


class Cells(NamedTuple):
    """A grid on one image, on the CPU."""

    numbers: Tensor
    """Each pixel's cell."""
    kept: Tensor
    """The numbers of the cells that count."""

    def sums(self, plane: Tensor) -> Tensor:
        totals = torch.zeros(CELLS, dtype=torch.float64)
        return totals.index_add_(0, self.numbers.flatten(), plane.cpu().double().flatten())[self.kept]

    @property
    def areas(self) -> Tensor:
        return self.sums(torch.ones_like(self.numbers))


def cell_numbers(size: Size, cells_a_side: int, shifts: Tensor) -> Tensor:
    """Each pixel's cell, with the inner lines of the grid moved along each side by these shares of a cell.

    Every other row is numbered backwards. Each cell then lies beside the one before it, so that a pass need
    compute only what has changed.
    """
    numbers, *others = on_own_axes([
        ((torch.arange(side) + 0.5) * cells_a_side / side - shift).floor().clamp(0, cells_a_side - 1).long()
        for side, shift in zip(size, shifts, strict=True)
    ])  # fmt: skip
    for along in others:
        numbers = numbers * cells_a_side + torch.where(numbers % 2 == 0, along, cells_a_side - 1 - along)
    return numbers


def _fills(baseline: Baseline | None, size: Size) -> Baseline:
    sigma = second_side(size) / 10
    return baseline or [{"name": "blur", "sigma": sigma, "window": 2 * round(3 * sigma) + 1}, "mean"]


def _changes(case: Case, fills: Baseline) -> list[Tensor]:
    """For each fill, how far it is from each pixel."""
    return [(imputer.filling[0] - case.image).abs().mean(0) for _, imputer in imputers(case.probe, fills)]


def _shifted_cells(case: Case, fills: Baseline) -> Cells:
    """Only those count that show something: black ones do not, nor those that a fill leaves as they are."""
    size = case.probe.size
    shifts = torch.rand(len(size), generator=generator_for(case.seed("grid"))) - 0.5
    numbers = cell_numbers(size, CELLS_A_SIDE[len(size)], shifts)
    cells = Cells(numbers, numbers.unique())
    changes = torch.stack([cells.sums(change) for change in (case.image.mean(0), *_changes(case, fills))])
    return Cells(numbers, cells.kept[changes.amin(0) >= LEAST_CHANGE * cells.areas])


def _drops(case: Case, cells: Cells, fills: Baseline) -> Tensor:
    def measure() -> Tensor:
        outputs = mean_over_draws(outputs_without_each(case, cells.numbers, fills, logit))
        return float(original_logits(case)[0, case.target]) - outputs[cells.kept]

    drops = case.shared(("drops", cells.numbers.numpy().tobytes(), len(cells.kept), repr(fills)), measure)
    if drops.abs().max() <= ROUNDING * float(original_logits(case).abs().max()):
        raise Undefined("no_effect")
    return drops


def _cells_and_drops(case: Case, fills: Baseline) -> tuple[Cells, Tensor]:
    cells = case.shared(("cells", repr(fills)), lambda: _shifted_cells(case, fills))
    if len(cells.kept) < FEWEST_CELLS:
        raise Undefined("too_few_cells")
    return cells, _drops(case, cells, fills)


def _as_claimed(drops: Tensor, claim: Claim) -> Tensor:
    return {"signed": drops, "positive": drops.relu(), "magnitude": drops.abs()}[claim]


def _blind_features(case: Case, fills: Baseline) -> list[Tensor]:
    """What is known of each pixel without the model, and the region of a segmentation."""
    image, region = case.image, case.model.region
    brightness, change = grey(image[None]), torch.stack(_changes(case, fills)).mean(0)
    return [
        torch.ones_like(image[0]),
        controls.centre(case.probe)[0],
        controls.edges(case.probe)[0],
        1 - brightness[0, 0],
        image.amax(0) - image.amin(0),
        (image - image.mean(tuple(range(1, image.ndim)), keepdim=True)).abs().mean(0),
        (brightness - smoothed(brightness, TEXTURE_SIGMA)).abs()[0, 0],
        change,
        *([] if region is None else _region_features(region.to(image), change)),
    ]


def _region_features(region: Tensor, change: Tensor) -> list[Tensor]:
    """Hiding matters near the region for any network. Without all of these, its blur would be informative."""
    side = second_side(region.shape)
    soft, near = (smoothed(region[None, None], share * side)[0, 0] for share in (RIM_SHARE, NEAR_SHARE))
    return [region, soft * (1 - soft), near, near * change]


def _blind_basis(case: Case, cells: Cells, fills: Baseline) -> Tensor:
    """Orthonormal columns that span a constant and the blind features' sums over the cells."""
    sums = [cells.sums(feature) for feature in _blind_features(case, fills)]
    columns = torch.nn.functional.normalize(torch.stack([torch.ones_like(sums[0]), *sums], dim=1), dim=0)
    basis, strengths, _ = torch.linalg.svd(columns, full_matrices=False)
    # A grey image has no saturation, and some features may repeat others.
    return basis[:, strengths > ROUNDING]


def partial_correlation(first: Tensor, second: Tensor, basis: Tensor) -> float:
    """Pearson's r of what the basis leaves of both, or 0 where it leaves only rounding of either."""
    both = torch.stack([first, second])
    left = both - both @ basis @ basis.T
    lengths = left.norm(dim=1)
    if (lengths <= ROUNDING * both.norm(dim=1)).any():
        return 0.0
    return float((left[0] @ left[1] / lengths.prod()).clamp(-1, 1))


def _workload(options: dict[str, Any], size: Size) -> Workload:
    if options.get("published"):
        return Workload(
            1 + PUBLISHED_CELLS_A_SIDE[len(size)] ** len(size) * draws_of(options["baseline"] or "neutral")
        )
    return Workload(1 + CELLS * draws_of(_fills(options["baseline"], size)))


@_register(
    "added_faithfulness", title="Added faithfulness", workload=_workload, controls=controls.HELD_OUT,
    meaning="How well the map predicts which parts the model needs, beyond what the image alone suggests.",
)  # fmt: skip
def added_faithfulness(case: Case, *, baseline: Baseline | None = None) -> float:
    """How much the map tells about the model that cannot be told from the image alone.

    Pearson r, over an 8×8 grid (4×4×4 on a volume), of each cell's attribution and the logit's drop when
    that cell is hidden, after regressing model-blind features out of both.
    """
    fills = _fills(baseline, case.probe.size)
    cells, drops = _cells_and_drops(case, fills)
    basis = case.shared(("blind features", repr(fills)), lambda: _blind_basis(case, cells, fills))
    return partial_correlation(cells.sums(case.map_even_if_zero), _as_claimed(drops, case.claim), basis)


@_register(
    "single_deletion", title="Single deletion", workload=_workload, reference="Hesse et al. 2024",
    meaning="How well the map ranks the image's parts by the effect of hiding each one alone.",
)  # fmt: skip
def single_deletion(case: Case, *, published: bool = False, baseline: Baseline | None = None) -> float:
    """How well the map ranks the cells of a grid by the logit's drop when each is hidden alone.

    Spearman ρ, on the cells and passes of `added_faithfulness`.
    """
    if published:
        size = case.probe.size
        numbers = cell_numbers(size, PUBLISHED_CELLS_A_SIDE[len(size)], torch.zeros(len(size)))
        cells = Cells(numbers, numbers.unique())
        drops = _drops(case, cells, baseline or "neutral")
    else:
        cells, drops = _cells_and_drops(case, _fills(baseline, case.probe.size))
        drops = _as_claimed(drops, case.claim)
    # For each pixel, or the large cells of a shifted grid would lead on both sides, whatever the map.
    attributions = require_varying(cells.sums(case.map) / cells.areas, "constant_attribution")
    return spearman(attributions, require_varying(drops / cells.areas, "constant_output"))
