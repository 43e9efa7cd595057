"""Localisation: does the map mark the place where the class is?"""

import math
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt
from torch import Tensor

from adapters import Undefined
from adapters.options import OptionError
from harness.metrics.case import Case, map_on_cpu, require_nonzero
from harness.metrics.maps import highest
from harness.metrics.metric import Workload, register_metric
from harness.quantus.loops import as_batch, require_quantus, through_quantus
from model_zoo.shapes import (
    Size,
)

TOP_SHARE = 1000 / 224**2

_register = partial(
    register_metric, family="Localisation", better="higher", chance="mask_share", needs_model=False,
    across_models="value", quantus_values="same",
)  # fmt: skip
_register_in_quantus = partial(_register, check=require_quantus, always_in_quantus=True)


def _pixel_count(pixels: Tensor) -> int:
    return int(np.count_nonzero(pixels.numpy()))


def _top(case: Case, count: int, abs: bool) -> Tensor:
    return highest(map_on_cpu(case, abs), count, case.image_seed)


def _share_inside(case: Case, mask: Tensor, count: int, abs: bool) -> float:
    return _pixel_count(_top(case, count, abs) & mask) / count


@_register(
    "pointing_game", title="Pointing game",
    chance=lambda options: None if options["weighted"] else "mask_share", reference="Zhang et al. 2018",
    differences=[
        "One of several equal peaks is drawn: in Quantus a constant map always hits.",
        "`weighted` scores a hit as the share of the image outside the mask; Quantus crashes on it.",
    ],
    meaning="How often the map's strongest point lies in the mask, the area outlined in the data set.",
)  # fmt: skip
def pointing_game(case: Case, *, weighted: bool = False, abs: bool = False) -> float:
    """1 if the map's largest value lies in the mask, else 0."""
    mask = case.mask.cpu()
    return _share_inside(case, mask, 1, abs) * (1 - _pixel_count(mask) / mask.numel() if weighted else 1)


def _check_k(options: dict[str, Any], size: Size) -> None:
    if options["k"] and options["k"] >= math.prod(size):
        raise OptionError("k", f"an image has only {math.prod(size)} pixels. Use fewer.")


@_register(
    "top_k_intersection", title="Top-k intersection", check=_check_k, reference="Theiner et al. 2021",
    chance=lambda options: 1.0 if options["concept_influence"] else "mask_share",
    differences=["k is 2% of the pixels: Quantus's 1,000 at 224 px, which at 32 px would be nearly all."],
    meaning="How many of the map's strongest pixels lie in the mask, the area outlined in the data set.",
)  # fmt: skip
def top_k_intersection(
    case: Case, *, k: PositiveInt | None = None, concept_influence: bool = False, abs: bool = False
) -> float:
    """Share of the k highest pixels that lie in the mask."""
    mask = case.mask.cpu()
    share = _share_inside(case, mask, k or max(1, round(TOP_SHARE * mask.numel())), abs)
    return share * mask.numel() / _pixel_count(mask) if concept_influence else share


@_register(
    "relevance_rank_accuracy", title="Relevance rank accuracy", reference="Arras et al. 2021",
    meaning="How much of the mask the map's strongest pixels fill; not diagnostic accuracy.",
)  # fmt: skip
def relevance_rank_accuracy(case: Case, *, abs: bool = False) -> float:
    """Share of the map's highest pixels that lie in the mask, taking as many as the mask has."""
    mask = case.mask.cpu()
    return _share_inside(case, mask, _pixel_count(mask), abs)


@_register(
    "auc", title="Mask AUC", chance=0.5, reference="Fawcett 2006",
    meaning="How well the map tells pixels inside the mask from those outside; not the model's AUC.",
)  # fmt: skip
def auc(case: Case, *, abs: bool = False) -> float:
    """Area under the ROC curve of the map as a detector of the mask's pixels."""
    if (mask := case.mask.cpu().numpy()).all():
        raise Undefined("full_mask")
    values = map_on_cpu(case, abs).numpy()
    inside, outside = np.sort(values[mask]), np.sort(values[~mask])
    # The share of pairs in which the pixel inside is the higher; a tie counts half.
    wins = outside.searchsorted(inside, "left") + outside.searchsorted(inside, "right")
    return float(wins.mean()) / 2 / len(outside)


@_register(
    "iou", title="Mask overlap", chance=None, quantus_values="absent",
    meaning="How well the map's strongest area overlaps the mask, as intersection over union.",
)  # fmt: skip
def iou(
    case: Case, *, threshold: Annotated[float, Field(gt=0, le=1)] | None = None, abs: bool = False
) -> float:
    """How well the map's highest pixels overlap the mask, as intersection over union.

    It takes as many pixels as the mask has, or those that reach `threshold` times the peak.
    """
    mask = case.mask.cpu()
    marked = _near_peak(case, threshold, abs) if threshold else _top(case, _pixel_count(mask), abs)
    return _pixel_count(marked & mask) / _pixel_count(marked | mask)


def _near_peak(case: Case, share: float, abs: bool) -> Tensor:
    evidence = _evidence(map_on_cpu(case, abs)).double()
    return evidence >= share * evidence.max()


@_register_in_quantus(
    "focus", title="Focus", needs_model=True, needs_classes=True, chance=0.5, uses=["mosaic"],
    workload=lambda *_: Workload(maps=4), reference="Arias-Duart et al. 2022",
    differences=["We build the mosaics, for any model: Quantus builds none."],
    meaning="In a mosaic of four images, how much of the map falls on the two of the explained class.",
)  # fmt: skip
def focus(case: Case) -> float:
    """Share of positive attribution on the two tiles of a 2×2 mosaic that show the target class."""
    mosaic = case.mosaic
    if not case.model.resizable:
        raise Undefined("fixed_input_size")
    probe = case.shared("mosaic probe", lambda: case.beside(mosaic.image[None], [case.seed("mosaic")]))
    evidence = _evidence(require_nonzero(case.explain(probe)[0]))
    # The tiles of a volume's mosaic lie side by side in every slice.
    evidence = evidence.reshape(-1, *evidence.shape[-2:]).sum(0)
    return through_quantus("Focus", case, map_=evidence, image=evidence[None], c_batch=[mosaic.is_target])


def _quantus_localisation(case: Case) -> float:
    masks = as_batch(case.mask[None])
    return through_quantus("AttributionLocalisation", case, map_=_evidence(case.map), s_batch=masks)


@_register(
    "attribution_localisation", title="Attribution localisation", reference="Kohlbrenner et al. 2020",
    quantus_values="redefined", quantus_loop=_quantus_localisation,
    differences=["Only positive attribution counts: Quantus counts evidence against the class as a hit."],
    meaning="How much of the map's evidence lies in the mask, the area outlined in the data set.",
)  # fmt: skip
def attribution_localisation(case: Case) -> float:
    """Share of positive attribution inside the mask, or the target finding's boxes."""
    mask, evidence = case.mask.cpu(), _evidence(map_on_cpu(case, abs=False)).double()
    return float((evidence * mask).sum() / evidence.sum())


@_register_in_quantus(
    "relevance_mass_accuracy", title="Relevance mass accuracy", reference="Arras et al. 2021",
    quantus_values="redefined",
    differences=["The positive part, or magnitudes: Quantus divides signed sums, which can give anything."],
    meaning="How much of the map's weight lies in the mask; not diagnostic accuracy.",
)  # fmt: skip
def relevance_mass_accuracy(case: Case, *, abs: bool = False) -> float:
    """Share of positive attribution inside the mask; with `abs`, of the magnitudes."""
    masks, evidence = as_batch(case.mask[None]), _evidence(case.map.abs() if abs else case.map)
    return through_quantus("RelevanceMassAccuracy", case, map_=evidence, s_batch=masks)


def _evidence(map_: Tensor) -> Tensor:
    """The positive part. Quantus would count negative evidence too, and score its absence as 0."""
    if not (map_ > 0).any():
        raise Undefined("no_positive_attribution")
    return map_.clamp(min=0)
