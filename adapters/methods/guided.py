"""A CAM sharpened by another explainer's map."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator
from torch import Tensor

from adapters.cost import SHARED, Cost
from adapters.explainer import EXPLAINERS, Explainer, register
from adapters.options import OptionError
from adapters.probe import Probe
from model_zoo.inspection.traits import layer_needs

DEFAULT = "guided_backprop"


def guide_of(guide: Any) -> tuple[Explainer, dict[str, Any]]:
    """A guide is a method's name, or a mapping of `method` and its options."""
    options = dict(guide) if isinstance(guide, dict) else {"method": guide}
    explainer = EXPLAINERS[str(options.pop("method", ""))]
    if explainer.from_file:
        raise ValueError("a map from a file cannot guide. Multiply the files instead.")
    try:
        return explainer, explainer.resolve(options)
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


def _needs(guide: Guide, layer: str) -> set[str]:
    explainer, options = guide_of(guide)
    return layer_needs(layer) | explainer.needs_with(options)


def _cost(probe: Probe, guide: Guide, **_: Any) -> Cost | None:
    explainer, options = guide_of(guide)
    cost = explainer.cost_of(probe, options)
    return cost and cost + SHARED


def _guided(name: str, tag: str, reference: str) -> Callable[[Any], Any]:
    return register(name, tag=tag, needs=_needs, cost=_cost, reference=reference)


def _guide_map(probe: Probe, guide: Guide) -> Tensor:
    explainer, options = guide_of(guide)
    return probe.explain(explainer.name, **options)


@_guided("guided_gradcam", "GGC", "Selvaraju et al. 2017")
def guided_gradcam(probe: Probe, *, guide: Guide = DEFAULT, layer: str = "features") -> Tensor:
    """Grad-CAM times the guide's map."""
    return probe.explain("gradcam", layer=layer) * _guide_map(probe, guide)


@_guided("guided_gradcam_plus_plus", "GGC++", "Chattopadhay et al. 2018")
def guided_gradcam_plus_plus(probe: Probe, *, guide: Guide = DEFAULT, layer: str = "features") -> Tensor:
    """Grad-CAM++ times the guide's map."""
    return probe.explain("gradcam_plus_plus", layer=layer) * _guide_map(probe, guide)
