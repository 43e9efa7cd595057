"""Reading the tensors inside a network as it runs."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from math import isqrt
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

POOL_INPUT = "<pool>"
"""In place of a module's name: what enters the last global pool, where no module puts that out."""
INPUT = ":input"
"""After a module's name: what it reads, not what it puts out."""
POOLS = {
    functional.adaptive_avg_pool2d, functional.adaptive_max_pool2d, functional.avg_pool2d,
    functional.max_pool2d, torch.mean, Tensor.mean, torch.amax, Tensor.amax,
}  # fmt: skip


def as_feature_map(output: Tensor) -> Tensor:
    """A layer's output as (N, C, H, W), be it channels-last or a square of tokens behind class tokens."""
    if output.ndim == 3:
        side = isqrt(output.shape[1])
        return output[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    if output.ndim == 4:
        return output.permute(0, 3, 1, 2) if output.shape[1] == output.shape[2] != output.shape[3] else output
    return output.flatten(1)[..., None, None]


def has_places(output: Any) -> bool:
    return isinstance(output, Tensor) and output.ndim in (3, 4) and as_feature_map(output).shape[-1] > 1


class GlobalPools(TorchFunctionMode):
    """Tells `seen` the input and output of every step that pools a map to one vector."""

    def __init__(self, seen: Callable[[Tensor, Tensor], None]) -> None:
        super().__init__()
        self.seen = seen

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **kwargs or {})
        is_pool = func in POOLS and args and args[0].ndim == 4 and isinstance(output, Tensor)
        if is_pool and has_places(args[0]) and output.numel() == args[0].shape[:2].numel():
            self.seen(args[0], output)
        return output


def tap(
    path: str, find: Callable[[str], nn.Module], outputs: list[Tensor], *, copy: bool
) -> AbstractContextManager[Any]:
    """Collect into `outputs`. With `copy`, later in-place steps do not reach what is collected."""

    def keep_last(pooled: Tensor, _: Tensor) -> None:
        outputs[:] = [pooled]

    def keep(_module: nn.Module, _inputs: Any, output: Any) -> Tensor | None:
        if not isinstance(output, Tensor):
            raise ValueError(f'the layer "{path}" puts out a {type(output).__name__}, not one tensor.')
        outputs.append(output)
        return output.clone() if copy else None

    if path == POOL_INPUT:
        return GlobalPools(keep_last)
    if path.endswith(INPUT):
        return find(path.removesuffix(INPUT)).register_forward_pre_hook(
            lambda _, inputs: outputs.append(inputs[0])
        )
    return find(path).register_forward_hook(keep)
