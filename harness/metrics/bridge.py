"""The one way into Quantus. Each call has a fresh metric and one image, so nothing else moves its score."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from adapters.baselines import Hider
from harness.metrics.case import Case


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
    which most formulas are defined. `methods` replace those of this one metric object.
    """
    import quantus

    metric = getattr(quantus, name)(disable_warnings=True, return_aggregate=False, **options)
    vars(metric).update(methods)
    maps = as_batch(case.map if map_ is None else map_).astype(np.float64)[:, None]
    if metric.normalise:
        maps = metric.normalise_func(maps)
    # The classifier's output is final: Quantus must neither add a softmax nor look for one.
    wrapped = quantus.PyTorchModel(
        Function(model or case.model), True, softmax=False, device=str(case.model.device)
    )
    # Quantus would hook layers by name, and leave the hooks there after an error.
    vars(wrapped)["get_hidden_representations"] = lambda images, *_: _pooled(case, images)
    with warnings.catch_warnings(), np.errstate(divide="ignore", invalid="ignore"):
        warnings.simplefilter("ignore")
        (result,) = metric.evaluate_batch(
            model=wrapped,
            x_batch=as_batch(case.image if image is None else image),
            y_batch=np.array([case.target]),
            a_batch=np.abs(maps) if metric.abs else maps,
            **inputs,
        )
    return result


def hiding_through_quantus(
    name: str, case: Case, hider: Hider, link: Callable[[Tensor], Tensor], **arguments: Any
) -> Any:
    """Quantus hides single colour values. Those of a one-channel keep-mask are whole pixels."""
    keep = torch.ones_like(case.image[:1])
    arguments["options"] |= {"perturb_baseline": 0.0}
    return through_quantus(
        name, case, image=keep, model=lambda k: link(case.model(hider(k[:, 0] == 0))), **arguments
    )


def as_batch(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().cpu().numpy()[None].copy()


def _pooled(case: Case, images: NDArray[Any]) -> NDArray[Any]:
    probe = case.beside(torch.as_tensor(images, device=case.model.device), [0] * len(images))
    return probe.pooled.cpu().numpy()


class Function(nn.Module):
    """A function of images as the module that Quantus asks for, hiding any layers behind it."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = lambda images: function(images)
        self.eval()

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        return self.function(images)
