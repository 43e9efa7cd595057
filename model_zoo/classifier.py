"""The classifier: RGB in [0, 1] goes in, a logit a class comes out."""

import gc
import hashlib
import math
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from model_zoo.architectures.bcos import explanation_mode
from model_zoo.card import Card
from model_zoo.encoding import Encoding
from model_zoo.inspection.layers import Layers
from model_zoo.inspection.taps import INPUT, POOL_INPUT, tap
from model_zoo.spelling import suggestion
from model_zoo.weights.files import Weights

T = TypeVar("T")
# Beside the classifiers, so that copying one does not copy these.
_DERIVED: WeakKeyDictionary[nn.Module, dict[str, tuple[Any, Any]]] = WeakKeyDictionary()


class Network(nn.Module):
    """The network behind the encoding. A body with one logit z for two classes gives (−z, z)."""

    def __init__(self, body: nn.Module, card: Card) -> None:
        super().__init__()
        self.body, self.classes = body, len(card.classes)
        self.bias = -math.log(self.classes - 1) if card.is_bcos and self.classes > 2 else 0.0

    def forward(self, encoded: Tensor) -> Tensor:
        return self.logits(self.body(encoded))

    def logits(self, output: Tensor) -> Tensor:
        output = output.reshape(output.shape[0], -1)
        return output + self.bias if output.shape[1] == self.classes else torch.cat([-output, output], dim=1)


class Classifier(nn.Module):
    """Carries its encoding, link and named layers, so that nothing else asks which architecture it is."""

    layers: Layers
    size: int
    resizable: bool
    """Whether it also takes larger images."""
    is_passing = False
    """Whether it is one of many short-lived copies, which do not repay preparing a faster form."""

    def __init__(self, body: nn.Module, card: Card, *, title: str = "", code: str = "") -> None:
        """`code` tells apart bodies that have the same layers and weights but compute differently."""
        super().__init__()
        self.title, self.code = title, code
        self.card, self.encode, self.network = card, Encoding(card), Network(body, card)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.encode(images))

    @property
    def device(self) -> torch.device:
        return self.encode.mean.device

    @property
    def traced_size(self) -> int:
        """Below 64 px a deep network's last feature map has one place, and looks like its pooled features."""
        return self.size * math.ceil(64 / self.size) if self.resizable else self.size

    def example(self, size: int | None = None, count: int = 1) -> Tensor:
        """Encoded images of noise, always the same."""
        side = size or self.size
        image = torch.rand(count, 3, side, side, generator=torch.Generator().manual_seed(0))
        return self.encode(image.to(self.encode.mean))

    def derived(self, name: str, make: Callable[[], T]) -> T:
        """Something made from the model, such as a rewritten copy. It is kept until the model changes."""
        state = list(self._state())
        known = _DERIVED.setdefault(self, {})
        if name not in known or known[name][0] != state:
            known[name] = state, make()
        return known[name][1]

    def forget_derived(self) -> None:
        """At once: a traced graph refers to itself, and would wait long for the collector."""
        if _DERIVED.pop(self, None):
            gc.collect()

    def _state(self) -> Iterator[object]:
        """What a copy takes over: each module's mode, hooks and tensors."""
        for module in self.modules():
            yield module.training, vars(module).get("explaining")
            yield from (*module._forward_pre_hooks, *module._forward_hooks)
            yield from (*module._backward_pre_hooks, *module._backward_hooks)
            for tensor in (*module._parameters.values(), *module._buffers.values()):
                if tensor is not None:
                    yield tensor.data_ptr(), tensor._version

    def weights(self) -> Weights:
        return Weights(self.network.body.state_dict(), self.card)

    def digest(self) -> str:
        """A hash of all that decides this classifier's outputs and maps."""
        facts = (
            self.card.model_dump_json(exclude={"seen"}),
            self.layers,
            self.code,
            self.title,
            self.network.body,
        )
        digest = hashlib.sha256(re.sub(r" at 0x\w+", "", repr(facts)).encode())
        for tensor in (*self.parameters(), *self.buffers()):
            digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def layer(self, name: str) -> nn.Module:
        """A module by its name in the bare network, or by its role: features, middle or pooled."""
        if (path := self._path(name)) == POOL_INPUT or path.endswith(INPUT):
            raise ValueError(f'no module puts out the layer "{name}" of this model. Name a module instead.')
        return self.module(path)

    def _path(self, name: str) -> str:
        path = getattr(self.layers, name) if name in ("features", "middle", "pooled") else name
        if path is None:
            raise ValueError(f"the model has no {name} layer that can be found. Name it under `layers`.")
        return path

    def module(self, path: str) -> nn.Module:
        try:
            return self.network.body.get_submodule(path)
        except AttributeError:
            names = (name for name, _ in self.network.body.named_modules() if name)
            raise ValueError(f'the model has no layer "{path}". {suggestion(path, names)}') from None

    @contextmanager
    def tapping(self, name: str, *, copy: bool = False) -> Iterator[list[Tensor]]:
        """Collect what a layer puts out."""
        outputs: list[Tensor] = []
        # These roles mean the tensor as the pool sees it; any other layer is kept from in-place steps.
        with tap(self._path(name), self.module, outputs, copy=copy or name not in ("features", "pooled")):
            yield outputs

    def explanation_mode(self) -> AbstractContextManager[None]:
        return explanation_mode(self.network)

    def use_memory_format(self, memory_format: torch.memory_format) -> None:
        self.encode.memory_format = memory_format
        for weight in self.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.to(memory_format=memory_format)
