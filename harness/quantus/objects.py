"""Quantus's metric objects as our metrics."""

import inspect
import json
import math
from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.digests import fingerprint
from harness.metrics.metric import METRICS, Metric, Options, Workload
from harness.quantus.calling import WITHOUT_MODEL, call_publicly, family_of, score_with
from harness.quantus.classes import PREFIX
from harness.quantus.corrections import (
    direction_of,
    is_a,
    is_quantus_own,
    repair,
    require_offered,
    require_working_options,
)
from harness.quantus.loops import require_quantus
from model_zoo.seeding import seeded_globally
from model_zoo.shapes import (
    Size,
    is_volume,
    size_text,
    usual_channels,
)

LEFT_BY_A_CALL = ("explain_func", "explain_func_kwargs", "batch_size")
TRIAL_PASSES, TRIAL_CLASSES = 50, 2
LAYERS_A_BLOCK = 6
"""About how many layers Quantus randomises in one of a model's blocks."""


@dataclass(frozen=True, kw_only=True)
class QuantusMetric(Metric):
    """A metric whose function calls a Quantus object."""

    template: Any
    """A private copy of that object, which is copied again for each call."""

    @property
    def summary(self) -> str:
        return f"What {self.title} of Quantus gives."

    @property
    def is_builtin(self) -> bool:
        """Never, so that it is seeded by the image and the model is guarded, as for a plug-in."""
        return False

    @cached_property
    def version(self) -> str:
        return f"{self.revision}-{fingerprint(self.template)}"


def from_quantus(metric: Any) -> Metric:
    """Make a Quantus metric object a metric of the harness, with Quantus's own numbers.

    Each image is scored alone, through the object's public call. Quantus gets the network behind the
    encoding, the encoded image, the map, the mask, and the explainer as `explain_func`.

    Args:
        metric: An object of one of Quantus's metric classes, or of your own subclass. It is left unchanged.

    Returns:
        A metric with the class's family and direction. Its version covers the class's code and the object's
        parameters, so a change to either has stored scores computed again.

    Raises:
        ValueError: If it is no Quantus metric, gives no value for one image, or declares no direction.

    Example:
        >>> import quantus
        >>> entry = from_quantus(quantus.Sparseness())
        >>> entry.name, entry.family, entry.better, entry.needs_model
        ('quantus.Sparseness', 'Complexity', 'higher', False)
    """
    require_quantus()
    if inspect.isclass(metric):
        raise ValueError(f"{metric.__name__} is a class. Give an object of it: {metric.__name__}().")
    if not is_a(metric, "Metric"):
        raise ValueError(f"a metric is a name or a Quantus metric object, not a {type(metric).__name__}.")
    cls, family = type(metric), family_of(metric)
    require_offered(cls)
    require_working_options(metric)
    template, is_own = _unused_copy(metric), is_quantus_own(cls)
    namesakes = (m for m in METRICS.loaded() if m.name.replace("_", "") == cls.__name__.lower())
    namesake = next((m for m in namesakes if is_own and m.is_builtin), None)
    entry = QuantusMetric(
        name=PREFIX * is_own + cls.__name__,
        title=cls.__name__,
        function=partial(score_with, template),
        template=template,
        family=family,
        better=direction_of(metric),
        summarised_by="mean",
        across_models=namesake.across_models if namesake else "never",
        reference=namesake.reference if namesake else "",
        meaning=namesake.meaning if namesake else "",
        needs_model=family not in WITHOUT_MODEL,
        uses=["mask"] if family == "Localisation" or not is_own else [],
        axes=("Step", cls.__name__),
        # A subclass may suit only the user's own model, and cost anything.
        check=partial(_try_out, template) if is_own else None,
        workload=_workload_of(template) if is_own else None,
        quantus_values="computed",
        always_in_quantus=True,
        bound_options=_plain_parameters(template),
    )
    _ = entry.version  # Now, since the globals that its code reads may change.
    return entry


def _unused_copy(metric: Any) -> Any:
    shallow = copy(metric)
    vars(shallow).update(evaluation_scores=[], all_evaluation_scores=[], a_axes=None)
    for name in LEFT_BY_A_CALL if hasattr(metric, "explain_func") else ():
        if name not in inspect.signature(type(metric)).parameters:
            vars(shallow).pop(name, None)
    try:
        return deepcopy(shallow)
    except Exception as error:
        raise ValueError(f"{type(metric).__name__} cannot be copied for each image: {error}") from error


def _plain_parameters(metric: Any) -> Options:
    """The constructor's arguments as the object holds them, for run.json. A function goes by its name."""
    held = getattr(getattr(metric, "perturb_func", None), "keywords", {}) | vars(metric)
    held = {name.removeprefix("_"): value for name, value in held.items()}
    names = [name for cls in type(metric).__mro__[:-1] for name in inspect.signature(cls).parameters]
    parameters = {}
    for name in names:
        value = held.get(name)
        value = getattr(value.func if isinstance(value, partial) else value, "__name__", value)
        is_for_display = name in ("disable_warnings", "display_progressbar", "default_plot_func")
        if isinstance(value, bool | int | float | str | list | tuple) and not is_for_display:
            parameters[name] = json.loads(json.dumps(value, default=str))
    return parameters


def _workload_of(metric: Any) -> Callable[[Options, Size], Workload] | None:
    """An estimate for the classes that explain again, or whose one call may take too long to be timed."""
    parameters = _plain_parameters(metric)
    samples = parameters.get("nr_samples") or parameters.get("nr_steps") or 1
    if "features_in_step" in parameters:
        return partial(_hiding_workload, parameters["features_in_step"], samples)
    if parameters.get("skip_layers") is False:
        return partial(_fixed_workload, Workload(maps=samples, maps_a_block=samples * LAYERS_A_BLOCK))
    if family_of(metric) in ("Robustness", "Randomisation") or is_a(metric, "InputInvariance"):
        return partial(_fixed_workload, Workload(maps=samples))
    return None


def _hiding_workload(features_in_step: int, samples: int, _options: Options, size: Size) -> Workload:
    return Workload(
        forward_each=samples * math.ceil(usual_channels(size) * math.prod(size) / features_in_step)
    )


def _fixed_workload(workload: Workload, _options: Options, _size: Size) -> Workload:
    return workload


class _TrialOver(BaseException):
    """Ends a trial that has gone well for long enough. Quantus catches no BaseException."""


class _TrialNetwork(nn.Module):
    """Costs next to nothing at any image size, and never changes its prediction."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        convolution = nn.Conv3d if is_volume(size) else nn.Conv2d
        self.first, self.passes = convolution(usual_channels(size), TRIAL_CLASSES, 1, stride=8), 0

    def forward(self, images: Tensor) -> Tensor:
        self.passes += 1
        if self.passes > TRIAL_PASSES:
            raise _TrialOver
        return self.first(images).tanh().flatten(2).mean(2) + 3 * torch.arange(TRIAL_CLASSES)


def _try_out(template: Any, _options: Options, size: Size) -> None:
    """Quantus checks most options only when called, so call it on noise of the images' size."""
    if getattr(template, "_layer_names", None) or getattr(template, "_layer_indices", None):
        return  # They are the layers of the user's model.
    metric = deepcopy(template)
    with seeded_globally(0):
        network, map_ = _TrialNetwork(size).eval(), np.random.rand(1, 1, *size).astype(np.float32)
        rows, columns = np.indices(size)[-2:] / max(size)
        image = np.stack([rows, columns, np.sin(9 * rows) * np.cos(9 * columns)])
        image = image[-usual_channels(size) :].astype(np.float32)

        def explain_func(model: nn.Module, inputs: Any, *_: Any, **__: Any) -> Any:
            network(torch.tensor(inputs, dtype=torch.float32))
            return map_ + np.random.rand(*map_.shape).astype(np.float32)

        try:
            repair(metric, network, TRIAL_CLASSES, explain_func)
            result = call_publicly(
                metric, model=network, x_batch=image[None], y_batch=np.array([1]), a_batch=map_.copy(),
                s_batch=map_ > 0.5, explain_func=explain_func, device="cpu",
            )  # fmt: skip
            if isinstance(result, list) and (not np.size(result) or np.isinf(result).any()):
                raise ValueError(f"it gives {result}")
        except _TrialOver:
            pass
        except Exception as error:
            raise ValueError(
                f"Quantus fails with these options on images of {size_text(size)}. "
                f"{type(error).__name__}: {error}"
            ) from error
