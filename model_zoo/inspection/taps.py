"""Reading the tensors inside a network as it runs.

A tensor is named by the module that puts it out, `name`, or that reads it, `name:input`. `name#2` is the
second call of a module that runs several times. `<pool>` is what enters the last function that pools or
flattens a map, and `<pool>#2` the one before that. `a + b` are parallel branches, read as one layer.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from model_zoo.spelling import suggestion

POOL, INPUT = "<pool>", ":input"
TOGETHER = " + "
NAME = re.compile(rf"(?P<module>.*?)(#(?P<call>[1-9]\d*))?(?P<input>{INPUT})?")
POOLS = {
    functional.adaptive_avg_pool2d, functional.adaptive_max_pool2d, functional.avg_pool2d,
    functional.max_pool2d, functional.adaptive_avg_pool3d, functional.adaptive_max_pool3d,
    functional.avg_pool3d, functional.max_pool3d, torch.mean, Tensor.mean, torch.amax, Tensor.amax,
    torch.flatten, Tensor.flatten, Tensor.view, Tensor.reshape,
}  # fmt: skip


def is_module(name: str) -> bool:
    """Whether the tensor is simply a module's output."""
    return not any(mark in name for mark in (POOL, INPUT, TOGETHER, "#"))


def first_tensor(value: Any) -> Tensor | None:
    """A module may wrap its result in a tuple or mapping, as those of Hugging Face do."""
    if isinstance(value, Mapping | tuple | list):
        parts = value.values() if isinstance(value, Mapping) else value
        return next((tensor for part in parts if (tensor := first_tensor(part)) is not None), None)
    return value if isinstance(value, Tensor) else None


def submodule(network: nn.Module, name: str) -> nn.Module:
    try:
        # TorchScript has no `get_submodule` of its own.
        return nn.Module.get_submodule(network, name)
    except AttributeError:
        names = (name for name, _ in network.named_modules() if name)
        raise ValueError(f'the model has no layer "{name}". {suggestion(name, names)}') from None


class PoolInputs(TorchFunctionMode):
    """Hands `keep` the input of every function that pools a feature map whole, or flattens it."""

    def __init__(self, keep: Callable[[Tensor], None]) -> None:
        super().__init__()
        self.keep = keep
        self._pooled: Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **kwargs or {})
        reads_map = func in POOLS and args and args[0].ndim in (4, 5) and args[0] is not self._pooled
        if reads_map and isinstance(output, Tensor) and (output.ndim < 4 or output.shape[2:].numel() == 1):
            self.keep(args[0])
            self._pooled = output
        return output


@contextmanager
def tapped(network: nn.Module, name: str) -> Iterator[Callable[[], Tensor]]:
    """Watch one pass. Yields a function that afterwards gives the tensor of this name."""
    parts: Any = NAME.fullmatch(name)
    tensors: list[Any] = []

    def keep_output(_module: nn.Module, _inputs: Any, output: Any) -> Tensor | None:
        tensors.append(first_tensor(output))
        return output.clone() if isinstance(output, Tensor) else None  # Later steps may work in place.

    def result() -> Tensor:
        call = int(parts["call"] or 1)
        if parts["module"] == POOL:
            tensors[:] = tensors[-call:][:1]
        elif len(tensors) >= call and (parts["call"] or len(tensors) == 1):
            tensors[:] = [tensors[call - 1]]
        if len(tensors) != 1:
            hint = f'Name one call, as in "{parts["module"]}#1".' if tensors else "Choose another."
            raise ValueError(f'the layer "{name}" runs {len(tensors)} times in a pass. {hint}')
        if (tensor := tensors.pop()) is None:
            raise ValueError(f'the layer "{name}" gives no tensor. Choose another.')
        return tensor

    if parts["module"] == POOL:
        watcher: Any = PoolInputs(tensors.append)
    elif isinstance(module := submodule(network, parts["module"]), torch.jit.ScriptModule):
        raise ValueError(f'the layer "{name}" is TorchScript, which cannot be watched.')
    elif parts["input"]:
        watcher = module.register_forward_pre_hook(
            lambda _, *inputs: tensors.append(first_tensor(inputs)), with_kwargs=True
        )
    else:
        watcher = module.register_forward_hook(keep_output)
    with watcher:
        yield result
