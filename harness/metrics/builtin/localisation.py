"""Does the evidence lie where the class is?"""

from torch import Tensor

from adapters import Undefined
from harness.metrics.bridge import as_batch, require_quantus, through_quantus
from harness.metrics.case import Case, nonzero
from harness.metrics.metric import Workload, register_metric


@register_metric(
    "focus",
    family="Localisation",
    better="higher",
    title="Focus",
    chance=0.5,
    uses=["mosaic"],
    work=lambda *_: Workload(maps=4),
    check=require_quantus,
    reference="Arias-Duart et al. 2022",
    differs=["We build the mosaics, for any model: Quantus builds none."],
    across_models="value", quantus_values="same",
)  # fmt: skip
def focus(case: Case) -> float:
    """Share of positive attribution on the two tiles of a 2×2 mosaic that show the target class."""
    mosaic = case.mosaic
    if not case.model.resizable:
        raise Undefined("fixed_input_size")
    probe = case.shared("mosaic probe", lambda: case.beside(mosaic.image[None], [case.seed("mosaic")]))
    evidence = _evidence(nonzero(case.explain(probe)[0]))
    return through_quantus("Focus", case, map_=evidence, image=mosaic.image, c_batch=[mosaic.is_target])


@register_metric(
    "attribution_localisation", family="Localisation", better="higher", title="Att. Loc.",
    chance="mask_share", check=require_quantus, reference="Kohlbrenner et al. 2020",
    across_models="value", quantus_values="redefined", needs_model=False,
    differs=["Only positive attribution counts: Quantus counts evidence against the class as a hit."],
)  # fmt: skip
def attribution_localisation(case: Case) -> float:
    """Share of positive attribution inside the mask, or the target finding's boxes."""
    masks = as_batch(case.mask[None])
    return through_quantus("AttributionLocalisation", case, map_=_evidence(case.map), s_batch=masks)


@register_metric(
    "relevance_mass_accuracy", family="Localisation", better="higher", title="Mass Acc.", chance="mask_share",
    check=require_quantus, reference="Arras et al. 2021",
    across_models="value", quantus_values="redefined", needs_model=False,
    differs=["The positive part, or magnitudes: Quantus divides signed sums, which can give any number."],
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
