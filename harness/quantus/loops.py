"""Quantus's inner loops, for the built-in metrics that it computes and for `engine: quantus`.

Each call has a fresh metric object and one image, so nothing else moves its score.
"""

import warnings
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from adapters import Probe
from adapters.baselines import Imputer
from harness.metrics.case import Case
from harness.metrics.noise import Noise, noisy_probe


def require_quantus(*_: object) -> None:
    """Raise if Quantus would not import. Only its OpenCV needs system libraries that pip does not bring."""
    try:
        import cv2  # noqa: F401
    except ImportError as error:
        raise ValueError(
            f"Quantus needs OpenCV, which does not load ({error}). On Debian or Ubuntu, run "
            "`apt-get install libgl1 libglib2.0-0`."
        ) from error


def through_quantus(
    name: str,
    case: Case,
    *,
    options: Mapping[str, Any] = {},
    map_: Tensor | None = None,
    image: Tensor | None = None,
    model: Callable[[Tensor], Tensor] | None = None,
    methods: Mapping[str, Callable[..., Any]] = {},
    **inputs: Any,
) -> Any:
    """What this Quantus metric gives for the case, or for the map, image or model put in its place.

    It goes in at `evaluate_batch`, because the public call refuses constant and all-negative maps, for
    which most formulas are defined. `model` reads a tensor on the CPU. `methods` replace those of this one
    metric object.
    """
    import quantus

    metric = getattr(quantus, name)(disable_warnings=True, return_aggregate=False, **options)
    vars(metric).update(methods)
    if image is None:  # Without a model, Quantus reads only its shape.
        image = case.map[None] if case.context.probe is None else case.image
    with warnings.catch_warnings(), np.errstate(divide="ignore", invalid="ignore"):
        warnings.simplefilter("ignore")
        (result,) = metric.evaluate_batch(
            model=_as_model(case, model or (lambda images: case.model(images.to(case.model.device)))),
            x_batch=as_batch(image),
            y_batch=np.array([0 if case.context.probe is None else case.target]),
            a_batch=_prepared(metric, case.map if map_ is None else map_),
            **inputs,
        )
    return result


def hiding_through_quantus(
    name: str, case: Case, imputer: Imputer, link: Callable[[Tensor], Tensor], **arguments: Any
) -> Any:
    """Have Quantus hide whole pixels: in place of the image it gets a one-channel mask of those kept."""

    def model(kept: Tensor) -> Tensor:
        return link(case.model(imputer(kept[:, 0].to(case.model.device) == 0)))

    arguments["options"] |= {"perturb_baseline": 0.0}
    return through_quantus(name, case, image=torch.ones_like(case.image[:1]), model=model, **arguments)


def noise_through_quantus(
    name: str,
    case: Case,
    samples: list[int],
    noise: Noise,
    options: dict[str, Any],
    **methods: Callable[..., Any],
) -> float:
    """Quantus's loop over the draws that `on_noisy_copies` makes."""
    probes = (noisy_probe(case, [sample], noise) for sample in samples)
    current: list[Probe] = []

    def perturb(arr: Any, **_: Any) -> Any:
        current[:] = [next(probes)]
        return as_batch(current[0].images.flatten())

    def explain(*_: Any) -> Any:
        return as_batch(case.explain(current[0]))

    options = {"nr_samples": len(samples), "perturb_func": perturb, **options}
    return through_quantus(name, case, options=options, methods={"explain_batch": explain, **methods})


def as_batch(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().cpu().numpy()[None].copy()


def _prepared(metric: Any, map_: Tensor) -> NDArray[np.float64]:
    maps = as_batch(map_).astype(np.float64)[:, None]
    if metric.normalise:
        maps = metric.normalise_func(maps)
    return np.abs(maps) if metric.abs else maps


def _as_model(case: Case, function: Callable[[Tensor], Tensor]) -> SimpleNamespace:
    """All that Quantus asks of a model. Its own wrapper adds a softmax, leaves hooks, and is never freed."""

    @torch.no_grad()
    def predict(images: NDArray[Any]) -> NDArray[Any]:
        return function(torch.tensor(images, dtype=torch.float32)).cpu().numpy()

    def pooled(images: NDArray[Any], *_: Any) -> NDArray[Any]:
        probe = case.beside(torch.as_tensor(images, device=case.model.device), [0] * len(images))
        return probe.pooled.cpu().numpy()

    return SimpleNamespace(
        predict=predict, shape_input=lambda images, *_, **__: images, get_hidden_representations=pooled
    )
