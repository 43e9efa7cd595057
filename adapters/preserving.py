"""Keep a model from what a plug-in does to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

from torch import nn


@contextmanager
def preserved(model: nn.Module) -> Iterator[None]:
    """On leaving, the model's layers, hooks, mode and weights are as they were."""
    attributes = [
        (module, {k: copy(v) if isinstance(v, dict) else v for k, v in vars(module).items()})
        for module in model.modules()
    ]
    tensors = [(t, t.detach().clone(), t.requires_grad) for t in (*model.parameters(), *model.buffers())]
    try:
        yield
    finally:
        for module, before in attributes:
            vars(module).clear()
            vars(module).update(before)
        for tensor, values, requires_grad in tensors:
            # Through `data`, so that a pass that other explainers still share stays valid.
            tensor.data.copy_(values)
            tensor.requires_grad_(requires_grad).grad = None
