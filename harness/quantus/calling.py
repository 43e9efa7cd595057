"""Call a Quantus metric object on one image, as its user's own script would, and read the result."""

import inspect
import logging
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from copy import deepcopy
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from adapters import Undefined
from harness.metrics.case import Case, require_nonzero
from harness.metrics.maps import require_varying
from harness.metrics.score import Curve, Score
from harness.quantus.corrections import is_a, is_quantus_own, repair
from harness.quantus.loops import as_batch
from model_zoo import Card
from model_zoo.copying import copy_of
from model_zoo.randomising import in_use
from model_zoo.shapes import usual_channels

WITHOUT_MODEL = ("Localisation", "Complexity")


def family_of(metric: Any) -> str:
    category = getattr(metric, "evaluation_category", None)
    name = str(getattr(category, "value", category))
    return "Other" if name == "None" else name


def score_with(template: Any, case: Case) -> Score:
    """Score the case with a fresh copy of the metric, since a call leaves scores and the model in it."""
    metric, is_own, family = deepcopy(template), is_quantus_own(type(template)), family_of(template)
    arguments: dict[str, Any] = {"a_batch": _as_attributions(case.map), "s_batch": None}
    if family == "Localisation" or (not is_own and case.context.mask is not None):
        arguments["s_batch"] = as_batch(case.mask[None])
    # A subclass may read the image or the model whatever its family, so it gets them if there are any.
    if family in WITHOUT_MODEL and (is_own or case.context.probe is None):
        # Quantus reads only the image's shape. Code that reads its values gets NaN, and no wrong number.
        unknown = np.full((1, usual_channels(case.map.shape), *case.map.shape), np.nan, np.float32)
        arguments |= {"model": None, "x_batch": unknown, "y_batch": np.zeros(1, int)}
    else:
        arguments |= _model_arguments(metric, case)
    return _as_score(metric, call_publicly(metric, **arguments), aggregate=template.return_aggregate)


def call_publicly(metric: Any, **arguments: Any) -> Any:
    """The metric's `__call__` with those of these arguments that it takes. It never aggregates."""
    from quantus.helpers.model.pytorch_model import PyTorchModel

    unset = dict.fromkeys(["explain_func", "explain_func_kwargs", "model_predict_kwargs"])
    arguments = unset | {"channel_first": True} | arguments
    if _default_softmax(metric) is None:
        arguments.setdefault("softmax", False)
    parameters = inspect.signature(metric).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        arguments = {name: value for name, value in arguments.items() if name in parameters}
    metric.return_aggregate = False
    # Quantus calls logging.info, which would set up the whole program's logging if it found no handler.
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return metric(**arguments)
    finally:
        logging.root.removeHandler(handler)
        # These caches would keep every network that Quantus has seen, each randomised copy too.
        for method in vars(PyTorchModel).values():
            if hasattr(method, "cache_clear"):
                method.cache_clear()


def _default_softmax(metric: Any) -> bool | None:
    """Whether the metric reads probabilities unless told otherwise. None if it has no default."""
    for cls in type(metric).__mro__:
        if "__call__" in vars(cls) and (found := inspect.signature(cls.__call__).parameters.get("softmax")):
            return None if found.default is found.empty else bool(found.default)
    return None


class _Link(nn.Module):
    """The classifier's link as a layer. Quantus knows only the softmax."""

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card = card

    def forward(self, logits: Tensor) -> Tensor:
        return self.card.probabilities(logits)


def _model_arguments(metric: Any, case: Case) -> dict[str, Any]:
    model, encoded = case.model, case.probe.encoded
    has_no_other_class = len(model.card.classes) < 2 and is_a(metric, "RandomLogit")
    if has_no_other_class or (_default_softmax(metric) and not model.card.classifies):
        raise Undefined("needs_classes")
    if model.card.task == "segmentation" and is_a(metric, "Continuity"):
        raise Undefined("fixed_region")
    network = model.own_network()  # Quantus goes by the layers' names, order and types.
    is_bare = network is model.network.body
    needs_link = _default_softmax(metric) and not (is_bare and model.card.link == "softmax")
    given = nn.Sequential(network, _Link(model.card)).eval() if needs_link else network
    explain_func = _explain_func(case, network, lambda module: module[0] if needs_link else module)
    repair(metric, network, len(model.card.classes), explain_func)
    return {
        "model": given,
        "x_batch": as_batch(encoded[0]),
        "y_batch": np.array([case.target]),
        "explain_func": explain_func,
        "device": str(model.device),
    } | ({"softmax": False} if needs_link else {})


def _explain_func(case: Case, network: nn.Module, unlinked: Callable[[Any], nn.Module]) -> Callable[..., Any]:
    """The case's explainer, for whichever inputs and network, or copy of it, Quantus hands over."""
    original, changed_inputs = case.probe.encoded, count()

    def explain_func(model: nn.Module, inputs: Any, targets: Any, **_: Any) -> NDArray[np.float32]:
        is_copy = (handed := unlinked(model)) is not network
        classifier = copy_of(case.model, {id(network): handed}) if is_copy else case.model
        inputs = torch.as_tensor(inputs).to(original, copy=True)
        targets = torch.as_tensor(targets).to(case.probe.targets)
        maps = []
        with in_use(classifier, 0) if is_copy else nullcontext():
            for encoded, target in zip(inputs.split(1), targets.view(-1, 1), strict=True):
                # An explainer that samples draws afresh for each changed input, and alike for each model.
                is_changed = not torch.equal(encoded, original)
                seed = case.seed("changed input", next(changed_inputs)) if is_changed else case.image_seed
                probe = case.probe.reading(classifier, encoded, target, [seed])
                maps.append(_as_attributions(case.explain(probe)[0]))
        return np.concatenate(maps)

    return explain_func


def _as_attributions(map_: Tensor) -> NDArray[np.float32]:
    """(1, 1, *size). The maps that Quantus's public call refuses get a status in place of its error."""
    if require_varying(require_nonzero(map_), "constant_map").max() < 0:
        raise Undefined("no_positive_attribution")
    return as_batch(map_[None])


def _as_score(metric: Any, result: Any, aggregate: bool) -> Score:
    """A series becomes a curve. Its value is Quantus's area under it, or else its mean."""
    if not isinstance(result, Mapping):
        (result,) = result if np.iterable(result) else [result]
    series = np.array(list(result.values()) if isinstance(result, Mapping) else result, float).squeeze()
    if series.ndim > 1:
        raise ValueError(f"the metric gave an array of shape {series.shape}, not a number or a series")
    if series.ndim == 0:
        value, curves = float(series), []
    else:
        has_area = hasattr(type(metric), "get_auc_score")
        value = float((metric.aggregate_func if aggregate else np.trapezoid if has_area else np.mean)(series))
        curves = [Curve.of("map", range(1, len(series) + 1), series)]
    return Score(None, "nan_in_quantus", curves=curves) if np.isnan(value) else Score(value, curves=curves)
