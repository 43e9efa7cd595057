"""Do the pixels that the map ranks first lie in the mask?"""

from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt
from torch import Tensor

from adapters import Undefined
from adapters.options import OptionError
from harness.metrics.case import Case
from harness.metrics.metric import register_metric
from harness.metrics.ranking import highest
from harness.metrics.regions import on_host

TOP_SHARE = 1000 / 224**2

localising = partial(register_metric, family="Localisation", better="higher")


def _size(pixels: Tensor) -> int:
    return int(np.count_nonzero(pixels.numpy()))


def _top(case: Case, count: int, abs: bool) -> Tensor:
    return highest(on_host(case, abs), count, case.image_seed)


def _share_inside(case: Case, mask: Tensor, count: int, abs: bool) -> float:
    return _size(_top(case, count, abs) & mask) / count


@localising(
    "pointing_game", title="Pointing", chance=lambda options: None if options["weighted"] else "mask_share",
    reference="Zhang et al. 2018",
    across_models="value", quantus_values="same", needs_model=False,
    differs=[
        "One of several equal peaks is drawn: in Quantus a constant map always hits.",
        "`weighted` scores a hit as the share of the image outside the mask; Quantus crashes on it.",
    ],
)  # fmt: skip
def pointing_game(case: Case, *, weighted: bool = False, abs: bool = False) -> float:
    """1 if the map's largest value lies in the mask, else 0."""
    mask = case.mask.cpu()
    return _share_inside(case, mask, 1, abs) * (1 - _size(mask) / mask.numel() if weighted else 1)


def _top_fits(options: dict[str, Any], size: int) -> None:
    if options["k"] and options["k"] >= size**2:
        raise OptionError("k", f"an image has only {size**2} pixels. Use fewer.")


@localising(
    "top_k_intersection", title="Top-k", check=_top_fits, reference="Theiner et al. 2021",
    chance=lambda options: 1.0 if options["concept_influence"] else "mask_share",
    across_models="value", quantus_values="same", needs_model=False,
    differs=["k is 2% of the pixels: Quantus's 1,000 at 224 px, which would be nearly all of them at 32 px."],
)  # fmt: skip
def top_k_intersection(
    case: Case, *, k: PositiveInt | None = None, concept_influence: bool = False, abs: bool = False
) -> float:
    """Share of the k highest pixels that lie in the mask."""
    mask = case.mask.cpu()
    share = _share_inside(case, mask, k or max(1, round(TOP_SHARE * mask.numel())), abs)
    return share * mask.numel() / _size(mask) if concept_influence else share


@localising(
    "relevance_rank_accuracy", title="Rank Acc.", chance="mask_share", reference="Arras et al. 2021",
    across_models="value", quantus_values="same", needs_model=False,
)  # fmt: skip
def relevance_rank_accuracy(case: Case, *, abs: bool = False) -> float:
    """Share of the highest pixels, as many as the mask has, that lie in the mask."""
    mask = case.mask.cpu()
    return _share_inside(case, mask, _size(mask), abs)


@localising(
    "auc", title="Mask AUC", chance=0.5, reference="Fawcett 2006",
    across_models="value", quantus_values="same", needs_model=False,
)  # fmt: skip
def auc(case: Case, *, abs: bool = False) -> float:
    """Area under the ROC curve of the map as a detector of the mask's pixels."""
    if (mask := case.mask.cpu().numpy()).all():
        raise Undefined("full_mask")
    values = on_host(case, abs).numpy()
    inside, outside = np.sort(values[mask]), np.sort(values[~mask])
    # The share of pairs in which the pixel inside is the higher; a tie counts half.
    wins = outside.searchsorted(inside, "left") + outside.searchsorted(inside, "right")
    return float(wins.mean()) / 2 / len(outside)


@localising(
    "iou", title="IoU",
    across_models="value", needs_model=False,
)  # fmt: skip
def iou(
    case: Case, *, threshold: Annotated[float, Field(gt=0, le=1)] | None = None, abs: bool = False
) -> float:
    """Intersection over union of the mask and as many highest pixels, or those at `threshold` of the peak."""
    mask = case.mask.cpu()
    marked = _near_peak(on_host(case, abs), threshold) if threshold else _top(case, _size(mask), abs)
    return _size(marked & mask) / _size(marked | mask)


def _near_peak(map_: Tensor, share: float) -> Tensor:
    if (peak := float(map_.max())) <= 0:
        raise Undefined("no_positive_attribution")
    return map_.double() >= share * peak
