"""One pass of one image through a network, written down: each module's call, and the autograd graph."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from model_zoo.inspection.taps import INPUT, POOL, PoolInputs, first_tensor

Edge = tuple[Any, int]
"""A tensor in the autograd graph: the step that made it, and which of that step's results it is."""
WEIGHTED_STEP = re.compile(r"Convolution|(Add|B|Addb)mm|Mm|Linear")
WIDE_MARGIN = 16
"""Pixels, on both sides together."""


@dataclass(eq=False)
class Value:
    """A tensor of the pass, with every name that it goes by."""

    edge: Edge
    shape: torch.Size
    order: int
    names: list[str] = field(default_factory=list)
    """The plainest first."""
    reached: Tensor | None = None
    """Where its gradient is not zero."""

    @cached_property
    def is_spread(self) -> bool:
        """Whether the gradient reaches many places of it: unlike a pooled vector or a class token."""
        if (reached := self.reached) is None or len(self.shape) < 3:
            return False
        counts = [int(reached.movedim(axis, 0).flatten(1).any(1).sum()) for axis in range(reached.ndim)]
        return prod(sorted(counts)[:-1]) > 2


@dataclass(eq=False)
class Call:
    name: str
    module: nn.Module
    input: Value | None
    first: int
    """The order of the first value that can have been made inside it."""
    output: Value | None = None
    returns_tensor: bool = False
    inner: list["Call"] = field(default_factory=list)

    @property
    def has_matrix(self) -> bool:
        """Whether the module itself holds a convolution's or a linear layer's weights."""
        return any(weight.ndim > 1 for weight in self.module.parameters(recurse=False))

    @property
    def pools(self) -> bool:
        return bool(self.input and self.output and not self.output.is_spread and self.input.is_spread)


class Recording:
    """`logits_of` runs `network` on the encoded `image`."""

    @torch.enable_grad()
    def __init__(self, network: nn.Module, logits_of: Callable[[Tensor], Tensor], image: Tensor) -> None:
        self.values: dict[Edge, Value] = {}
        self.axes = image.ndim
        """Of the image, and so of a convolution's feature map."""
        self.calls: list[Call] = []
        """In the order in which they ended."""
        self._running: list[Call] = []
        pooled: list[Value | None] = []
        image = image.detach().requires_grad_()
        with ExitStack() as hooks, PoolInputs(lambda tensor: pooled.append(self._value(tensor))):
            for name, module in network.named_modules():
                if name and not isinstance(module, torch.jit.ScriptModule):
                    begin = partial(self._begin, name)
                    hooks.enter_context(module.register_forward_pre_hook(begin, with_kwargs=True))
                    hooks.enter_context(module.register_forward_hook(self._end))
            copy = image.clone()
            self.image: Edge = (copy.grad_fn, 0)
            logits = logits_of(copy)
        self.logits: Edge = (logits.grad_fn, logits.output_nr)
        self.classes = logits.numel()
        self._name_values(pooled)
        self._ends = logits, image
        self._keep_gradients()

    def _value(self, tensor: Tensor | None) -> Value | None:
        if tensor is None or tensor.grad_fn is None:
            return None
        edge = (tensor.grad_fn, tensor.output_nr)
        return self.values.setdefault(edge, Value(edge, tensor.shape, len(self.values)))

    def _begin(self, name: str, module: nn.Module, *inputs: Any) -> None:
        self._running.append(Call(name, module, self._value(first_tensor(inputs)), len(self.values)))

    def _end(self, _module: nn.Module, _inputs: Any, output: Any) -> None:
        call = self._running.pop()
        call.output, call.returns_tensor = self._value(first_tensor(output)), isinstance(output, Tensor)
        self.calls.append(call)
        for outer in self._running:
            outer.inner.append(call)

    def _name_values(self, pooled: list[Value | None]) -> None:
        total, so_far = Counter(call.name for call in self.calls), Counter[str]()
        for call in self.calls:
            so_far[name := call.name] += 1
            call.name += f"#{so_far[name]}" if total[name] > 1 else ""
        outermost_first = [call for call in reversed(self.calls) if call.output is not call.input]
        outputs = [(c.output, c.name) for c in sorted(outermost_first, key=lambda c: not c.returns_tensor)]
        pools = [(value, POOL + f"#{k}" * (k > 1)) for k, value in enumerate(reversed(pooled), 1)]
        inputs = [(call.input, call.name + INPUT) for call in reversed(self.calls)]
        for value, name in sorted(outputs + pools + inputs, key=lambda pair: "#" in pair[1]):
            if value:
                value.names.append(name)

    def _keep_gradients(self) -> None:
        def keep(value: Value, gradients: tuple[Tensor | None, ...]) -> None:
            gradient = gradients[value.edge[1]]
            value.reached = None if gradient is None else gradient != 0

        with ExitStack() as hooks:
            for value in self.values.values():
                hooks.enter_context(value.edge[0].register_prehook(partial(keep, value)))
            if not self._image_gradient().any():
                self._image_gradient(torch.nan)  # A new head may be all zeros, which do not stop a NaN.

    def _image_gradient(self, factor: float = 1) -> Tensor:
        logits, image = self._ends
        weights = factor * torch.arange(1.0, 1 + self.classes).sin().to(logits).view_as(logits)
        return torch.autograd.grad(logits, image, weights, retain_graph=True)[0]

    def is_cropped(self, maps: Collection[Value]) -> bool:
        """Whether a border of the image reaches no place of these maps."""

        def everywhere(gradients: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
            return tuple(None if gradient is None else gradient + torch.nan for gradient in gradients)

        with ExitStack() as hooks:
            for value in maps:
                hooks.enter_context(value.edge[0].register_prehook(everywhere))
            is_read = (self._image_gradient()[0] != 0).any(0).cpu()
        # Strides without padding, as in Inception, leave a few of the last rows and columns over.
        by_side = (is_read.movedim(axis, 0) for axis in range(is_read.ndim))
        return not all(lines[:2].any() and lines[-max(2, len(lines) // 8) :].any() for lines in by_side)

    def is_padded(self) -> bool:
        """Whether the image itself is given a wider margin than any convolution needs."""
        pads = [edge for edge in upstream([self.logits]) if has_step([edge], "Pad")]
        pads = [edge for edge in pads if not any(map(is_weighted, upstream([edge])))]
        margins = [0]

        def keep(of_inputs: Any, of_outputs: Any) -> None:
            margins.extend(
                new - old for old, new in zip(of_inputs[0].shape, of_outputs[0].shape, strict=True)
            )

        with ExitStack() as hooks:
            for step, _ in pads:
                hooks.enter_context(step.register_hook(keep))
            if pads:
                self._image_gradient()
        return max(margins) >= WIDE_MARGIN


def upstream(edges: Iterable[Edge], stop: Callable[[Edge], object] = lambda _: False) -> set[Edge]:
    """These, and all that they were made from. What `stop` holds for is included, but not gone behind."""
    found, waiting = set(), list(edges)
    while waiting:
        if (edge := waiting.pop())[0] is not None and edge not in found:
            found.add(edge)
            waiting += () if stop(edge) else edge[0].next_functions
    return found


def is_weighted(edge: Edge) -> bool:
    """Whether a convolution or a product of matrices made it."""
    return bool(WEIGHTED_STEP.search(edge[0].name()))


def has_step(edges: Collection[Edge], pattern: str) -> bool:
    return any(re.search(pattern, step.name()) for step, _ in edges)
