"""Explainers that are handed over from Python: a function, or an array of finished maps."""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from adapters import Explainer, Probe, Undefined
from adapters.cost import FREE
from harness.digests import fingerprint
from harness.evaluation.arrays import checked_maps
from harness.refusal import Refusal
from model_zoo.shapes import Size


def given_explainer(
    label: str, given: Any, ids: Sequence[str], size: Size, *, is_stored: bool = False
) -> Explainer:
    """An entry to register for the call. `is_stored` hashes a function's code, and all that it reads."""
    shared: dict[str, Any] = {
        "name": f"{label} (given)", "tag": label, "kind": "post_hoc", "needs": (), "claims": None,
        "hides_pixels": False, "one_image": False, "reference": "", "title": label,
        "meaning": (inspect.getdoc(given) or "").partition("\n")[0] if inspect.isfunction(given) else "",
    }  # fmt: skip
    if callable(given):
        content = fingerprint(given) if is_stored else "not stored"
        return Explainer(
            function=_of_probe(given, label), content=content, cost=None, from_file=None, **shared
        )
    maps = dict(zip(ids, checked_maps(given, len(ids), size, label), strict=True))

    def finished(probe: Probe) -> Tensor:
        if probe.ids is None:
            raise Undefined("needs_new_map")
        return torch.stack([maps[image] for image in probe.ids])

    @cache
    def hash_of(image: str) -> str:
        return hashlib.sha256(maps[image].numpy().tobytes()).hexdigest() if is_stored else ""

    return Explainer(function=finished, content="finished maps", cost=FREE, from_file=hash_of, **shared)


def _of_probe(function: Callable[..., Any], label: str) -> Callable[..., Any]:
    """A function of a probe stays as it is. Another gets the network, what that reads, and the targets."""
    parameters = inspect.signature(function).parameters.values()
    required = [
        p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    ]
    if len(required) == 1:
        return lambda probe: function(probe)
    if len(required) != 3:
        raise Refusal(
            f"{label}: an explainer is a function of (model, images, targets), or of one probe, not of "
            f"{required}."
        )

    def network(probe: Probe) -> nn.Module:
        """Grad-CAM by hooks needs weights that take a gradient. The probe puts them back afterwards."""
        return probe.model.own_network().requires_grad_()

    def as_in_quantus(probe: Probe) -> Any:
        inputs, targets = probe.encoded.contiguous().cpu().numpy(), probe.targets.cpu().numpy()
        return function(model=network(probe), inputs=inputs, targets=targets)

    def on_tensors(probe: Probe) -> Any:
        return function(network(probe), probe.encoded.contiguous().clone(), probe.targets)

    takes_more = any(p.kind is p.VAR_KEYWORD for p in parameters)
    return as_in_quantus if takes_more and set(required) == {"model", "inputs", "targets"} else on_tensors
