"""Localisation: do the pixels that the map ranks first lie in the mask?"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from pydantic import Field, PositiveInt
from torch import Tensor

from adapters import Undefined
from adapters.options import OptionError
from harness.metrics.bridge import as_batch, through_quantus
from harness.metrics.bridged.regions import signed
from harness.metrics.case import Case
from harness.metrics.metric import register_metric
from harness.metrics.removal import ranks

TOP_SHARE = 1000 / 224**2

localising: Callable[..., Any] = partial(register_metric, family="Localisation", better="higher")


def _by_rank(name: str, case: Case, abs: bool, **options: Any) -> float:
    """Quantus gets a map without ties: it would take them by position, or call any tied peak a hit."""
    masks, untied = as_batch(case.mask[None]), -ranks(signed(case, abs), case.probe.seeds[0])
    return float(through_quantus(name, case, map_=untied, options=options, s_batch=masks))


@localising(
    "pointing_game", title="Pointing", chance="mask_share", reference="Zhang et al. 2018",
    differs=[
        "One of several equal peaks is drawn: in Quantus a constant map always hits.",
        "`weighted` scores a hit as the share of the image outside the mask; Quantus crashes on it.",
    ],
)  # fmt: skip
def pointing_game(case: Case, *, weighted: bool = False, abs: bool = False) -> float:
    """1 if the map's largest value lies in the mask, else 0."""
    return _by_rank("PointingGame", case, abs) * (float((~case.mask).double().mean()) if weighted else 1)


def _top_fits(options: dict[str, Any], size: int) -> None:
    if options["k"] and options["k"] >= size**2:
        raise OptionError("k", f"an image has only {size**2} pixels. Use fewer.")


@localising(
    "top_k_intersection", title="Top-k", chance="mask_share", check=_top_fits,
    reference="Theiner et al. 2021",
    differs=["k is 2% of the pixels: Quantus's 1,000 at 224 px, which would be nearly all of them at 32 px."],
)  # fmt: skip
def top_k_intersection(
    case: Case, *, k: PositiveInt | None = None, concept_influence: bool = False, abs: bool = False
) -> float:
    """Share of the k highest pixels that lie in the mask."""
    k = k or max(1, round(TOP_SHARE * case.mask.numel()))
    return _by_rank("TopKIntersection", case, abs, k=k, concept_influence=concept_influence)


@localising("relevance_rank_accuracy", title="Rank Acc.", chance="mask_share", reference="Arras et al. 2021")
def relevance_rank_accuracy(case: Case, *, abs: bool = False) -> float:
    """Share of the highest pixels, as many as the mask has, that lie in the mask."""
    return _by_rank("RelevanceRankAccuracy", case, abs)


@localising("auc", title="Mask AUC", chance=0.5, reference="Fawcett 2006")
def auc(case: Case, *, abs: bool = False) -> float:
    """Area under the ROC curve of the map as a detector of the mask's pixels."""
    if case.mask.all():
        raise Undefined("full_mask")
    return through_quantus("AUC", case, options={"abs": abs}, s_batch=as_batch(case.mask[None]))


@localising("iou", title="IoU")
def iou(
    case: Case, *, threshold: Annotated[float, Field(gt=0, le=1)] | None = None, abs: bool = False
) -> Tensor:
    """Intersection over union of the mask and as many highest pixels, or those at `threshold` of the peak."""
    mask, map_ = case.mask.cpu(), signed(case, abs)
    if threshold and map_.max() <= 0:
        raise Undefined("no_positive_attribution")
    marked = map_ >= threshold * map_.max() if threshold else ranks(map_, case.probe.seeds[0]) < mask.sum()
    return (marked & mask).double().sum() / (marked | mask).sum()
