"""A CAM sharpened by another explainer's map."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator
from torch import Tensor

from adapters.cost import SHARED, Cost
from adapters.explainer import EXPLAINERS, Claim, Explainer, Sign, register
from adapters.options import OptionError, suited_to
from adapters.probe import Probe
from model_zoo.inspection.traits import layer_needs
from model_zoo.shapes import Size

DEFAULT = "guided_backprop"


def guide_of(guide: Any, sign: Sign | None = None, size: Size = ()) -> tuple[Explainer, dict[str, Any]]:
    """A guide is a method's name, or a mapping of `method` and its options.

    A CAM is never negative, so the product's `sign` is the guide's, unless that is rectified already.
    """
    options = dict(guide) if isinstance(guide, dict) else {"method": guide}
    if sign and options.get("sign", "signed") == "signed":
        options["sign"] = sign
    explainer = EXPLAINERS[str(options.pop("method", ""))]
    if explainer.from_file:
        raise ValueError("a map from a file cannot guide. Multiply the files instead.")
    try:
        return explainer, explainer.resolve(suited_to(size, explainer.function, options))
    except OptionError as error:
        raise ValueError(f"{explainer.name}.{error.option}: {error}") from None


Guide = Annotated[Any, AfterValidator(lambda guide: guide_of(guide) and guide)]


def with_labelled_guide(
    explainer: Explainer, options: Mapping[str, Any], labelled: Mapping[str, Mapping[str, Any]]
) -> dict[str, Any]:
    """A guide may be a label of the suite. `labelled` has each as a mapping of `method` and its options."""

    def written_out(guided: Explainer, given: Mapping[str, Any], around: tuple[str, ...]) -> dict[str, Any]:
        label = given.get("guide")
        if not (_is_guided(guided) and isinstance(label, str) and label in labelled):
            return dict(given)
        if label in around:
            raise ValueError(f'"{label}" guides itself. Choose another guide.')
        guide = labelled[label]
        return {**given, "guide": written_out(EXPLAINERS[guide["method"]], guide, (*around, label))}

    return written_out(explainer, options, ())


def unusual_guide(explainer: Explainer, options: Mapping[str, Any]) -> Explainer | None:
    """The guide, where it is not the one that the method's name is known for."""
    guide = guide_of(options["guide"])[0] if _is_guided(explainer) else None
    return guide if guide and guide.name != DEFAULT else None


def _is_guided(explainer: Explainer) -> bool:
    return explainer.function.__module__ == __name__


def _needs(guide: Guide, layer: str, **_: Any) -> set[str]:
    explainer, options = guide_of(guide)
    return layer_needs(layer) | explainer.needs_with(options)


def _cost(probe: Probe, guide: Guide, **_: Any) -> Cost | None:
    explainer, options = guide_of(guide, size=probe.size)
    cost = explainer.cost_of(probe, options)
    return cost and cost + SHARED


def _claims(guide: Guide, sign: Sign | None, **_: Any) -> Claim | None:
    explainer, options = guide_of(guide, sign)
    return explainer.claim_with(options)


def _hides_pixels(guide: Guide, **_: Any) -> bool:
    explainer, options = guide_of(guide)
    return explainer.hides_pixels_with(options)


_register = partial(
    register, needs=_needs, claims=_claims, hides_pixels=_hides_pixels, cost=_cost, revision=2
)


def _guide_map(probe: Probe, guide: Guide, sign: Sign | None) -> Tensor:
    explainer, options = guide_of(guide, sign, probe.size)
    return probe.explain(explainer.name, **options)


@_register(
    "guided_gradcam", title="Guided Grad-CAM", tag="GGC", reference="Selvaraju et al. 2017",
    meaning="A fine map, kept only where the coarse map of Grad-CAM is strong.",
)  # fmt: skip
def guided_gradcam(
    probe: Probe, *, guide: Guide = DEFAULT, layer: str = "features", sign: Sign | None = None
) -> Tensor:
    """Grad-CAM times the guide's map."""
    return probe.explain("gradcam", layer=layer) * _guide_map(probe, guide, sign)


@_register(
    "guided_gradcam_plus_plus", title="Guided Grad-CAM++", tag="GGC++", reference="Chattopadhay et al. 2018",
    meaning="A fine map, kept only where the coarse map of Grad-CAM++ is strong.",
)  # fmt: skip
def guided_gradcam_plus_plus(
    probe: Probe, *, guide: Guide = DEFAULT, layer: str = "features", sign: Sign | None = None
) -> Tensor:
    """Grad-CAM++ times the guide's map."""
    return probe.explain("gradcam_plus_plus", layer=layer) * _guide_map(probe, guide, sign)
