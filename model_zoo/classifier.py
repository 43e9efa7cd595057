"""The classifier: images in [0, 1] go in, a logit a class comes out."""

import gc
import hashlib
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from model_zoo.architectures.bcos import explanation_mode
from model_zoo.card import Card
from model_zoo.encoding import Encoding
from model_zoo.inspection.layers import Layers
from model_zoo.inspection.layouts import Layout, can_have_places, find_layout, halves_swapped
from model_zoo.inspection.outputs import Output
from model_zoo.inspection.taps import TOGETHER, is_module, submodule, tapped
from model_zoo.patterns import patterns
from model_zoo.shapes import Size, is_volume, places
from model_zoo.target import Region
from model_zoo.weights.files import Weights

T = TypeVar("T")
ROLES = ("features", "middle", "pooled")
# Beside the classifiers, so that copying one does not copy these.
_DERIVED: WeakKeyDictionary[nn.Module, dict[str, tuple[Any, Any]]] = WeakKeyDictionary()


class Network(nn.Module):
    """The user's network behind the encoding, giving a number for each class.

    One logit z for two classes becomes (−z, z). A regression's values stand in the place of logits, and a
    segmentation's logits are summed over the `region`.
    """

    output: Output
    writes_input = False
    """Whether the body changes its input in place."""

    def __init__(self, body: nn.Module, card: Card) -> None:
        super().__init__()
        self.body, self.task, self.region = body, card.task, Region()
        self.bias = -math.log(len(card.classes) - 1) if card.is_bcos and len(card.classes) > 2 else 0.0

    def forward(self, encoded: Tensor) -> Tensor:
        return self.logits(self.scores(encoded))

    def scores(self, encoded: Tensor) -> Tensor:
        return self.output.scores(self.body, encoded.clone() if self.writes_input else encoded)

    def logits(self, scores: Tensor) -> Tensor:
        """From the scores that the body, or a rewritten copy of it, gives."""
        return self.summed(self.unsummed(scores))

    def unsummed(self, scores: Tensor) -> Tensor:
        logits = self.output.as_logits(scores)
        if self.task == "regression":
            return logits
        return logits + self.bias if self.output.width > 1 else torch.cat([-logits, logits], dim=1)

    def summed(self, logits: Tensor) -> Tensor:
        if self.task == "segmentation":
            return self.region.sums(self.output.enlarged(logits))
        return logits.flatten(1)


@dataclass
class WatchedLayer:
    """A layer's tensors in one pass: one, or one for each parallel branch."""

    layouts: list[Layout | None]
    tensors: list[Tensor] = field(default_factory=list)

    def as_map(self, tensors: Sequence[Tensor]) -> Tensor:
        """These tensors, or their gradients, as one (N, C, *grid)."""
        maps = [layout.as_map(tensor) for layout, tensor in zip(self.layouts, tensors, strict=True) if layout]
        return maps[0] if len(maps) == 1 else torch.cat(maps, dim=1)

    @property
    def activation(self) -> Tensor:
        return self.as_map([tensor.detach() for tensor in self.tensors])

    def as_vectors(self, images: int) -> Tensor:
        """(N, features): a map is averaged over its places."""
        pairs = zip(self.layouts, map(Tensor.detach, self.tensors), strict=True)
        parts = [layout.as_map(t) if layout else t.reshape(images, -1) for layout, t in pairs]
        return torch.cat([part.mean(places(part)) if part.ndim > 2 else part for part in parts], dim=1)


class Classifier(nn.Module):
    """A network with all that is known of it, so that nothing else asks which architecture it is.

    Called on images in [0, 1], shaped (N, C, H, W) or (N, C, D, H, W), it gives a logit for each class. That
    of a segmentation is the sum over a region, and a regression has its value in that place.

    Attributes:
        card: Its normalisation, task, link and classes.
        channels: Those of the images that it takes: 3 for pictures, whether in colour or grey.
        size: Their sides, (H, W) or (D, H, W).
        layers: The names of its last feature map, middle layer, pooled features and blocks.
        network: The network behind the normalisation; `network.body` is the module as it was given.
    """

    layers: Layers
    trial_images: Tensor
    """A few images of the data set, on which every faster copy must give what the network gives."""
    traced_size: Size
    """The size at which its layers are found."""
    resizable = False
    """Whether it also takes larger images."""
    is_short_lived = False
    """Whether it is one of many copies that run too little to repay preparing a faster form."""
    is_absent = False
    """Whether it only stands in for the unknown model of finished maps."""
    is_borrowed = False
    """Whether its network is the caller's own, whose weights must stay as they are."""
    may_have_changed = False
    """Whether the caller has had the network since anything was derived from it."""
    weights_note = ""
    """Which weights it has, for people."""
    unusual_weights: str | None = None
    """The name of its set of weights, where their file also holds another under a more usual name."""
    frozen: Collection[str] = ()
    """The parameters that came frozen, which training leaves as they are."""

    def __init__(self, body: nn.Module, card: Card, *, title: str = "", code: str = "") -> None:
        """`code` tells apart bodies that have the same layers and weights but compute differently."""
        super().__init__()
        self.title, self.code = title, code
        self.card, self.encode, self.network = card, Encoding(card), Network(body, card)
        self._answer: list[float] = []
        self._layouts: dict[str, Layout | None] = {}

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.encode(images))

    def unsummed(self, images: Tensor) -> Tensor:
        """As calling it, but a segmentation keeps a logit for each class and pixel."""
        network = self.network
        return network.output.enlarged(network.unsummed(network.scores(self.encode(images))))

    @property
    def region(self) -> Tensor | None:
        """The pixels over which a segmentation's logits are summed. None for any other task."""
        return self.network.region.mask

    @property
    def device(self) -> torch.device:
        return self.encode.mean.device

    @property
    def channels(self) -> int:
        return self.trial_images.shape[1]

    @property
    def size(self) -> Size:
        return tuple(self.trial_images.shape[2:])

    def declare_input(self, images: Tensor) -> None:
        """It takes images like these, which become its trial images."""
        self.trial_images, self.traced_size = images.cpu(), tuple(images.shape[2:])
        self.encode.expect(images)

    def patterns(self, count: int, size: Size | None = None) -> Tensor:
        """Fixed images with its channels, on its device. By default, of its size."""
        return patterns(size or self.size, count, self.channels).to(self.encode.mean)

    def example(self) -> Tensor:
        """The trial images, encoded."""
        return self.encode(self.trial_images.to(self.encode.mean))

    def derived(self, name: str, make: Callable[[], T]) -> T:
        """Something made from the model, such as a rewritten copy. It is kept until the model changes."""
        if self.may_have_changed:
            self.may_have_changed, before, self._answer = False, self._answer, self._quick_answer()
            if before != self._answer:
                _DERIVED.pop(self, None)
        state = list(self._state())
        known = _DERIVED.setdefault(self, {})
        if name not in known or known[name][0] != state:
            known[name] = state, make()
        return known[name][1]

    @torch.no_grad()
    def _quick_answer(self) -> list[float]:
        """It shows a change to any weight or setting, also one made behind torch's back."""
        with suppress(Exception):
            if self.resizable:
                return (
                    self(self.patterns(1, (32, 32, 32) if is_volume(self.size) else (64, 64)))
                    .flatten()
                    .tolist()
                )
        return self.network(self.example()[:1]).flatten().tolist()

    @torch.no_grad()
    def own_network(self) -> nn.Module:
        """From encoded images to logits: the user's own module if it gives just those, else its wrapper."""

        def is_plain() -> bool:
            output, logits = self.network.body(self.example()[:1]), self.network(self.example()[:1])
            return (
                isinstance(output, Tensor) and output.shape == logits.shape and torch.allclose(output, logits)
            )

        return self.network.body if self.derived("gives plain logits", is_plain) else self.network

    def forget_derived(self) -> None:
        """Free those now: a traced graph refers to itself, and would wait long for the collector."""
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
        """A hash of its weights, structure and settings, and of the layers that its maps come from."""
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
        if not is_module(path := TOGETHER.join(self._paths(name))):
            raise ValueError(f'no module puts out the layer "{name}" of this model. Name a module instead.')
        return self.module(path)

    def module(self, path: str) -> nn.Module:
        return submodule(self.network.body, path)

    @property
    def has_middle_layer(self) -> bool:
        return self.layers.middle is not None and is_module(self.layers.middle)

    def _paths(self, name: str) -> list[str]:
        if (path := getattr(self.layers, name) if name in ROLES else name) is not None:
            return path.split(TOGETHER)
        if name == "features" and self.layers.doubt:
            raise ValueError(
                f"it is unclear which layer is the network's last feature map: {self.layers.doubt}. "
                "Choose one with `layers: {features: NAME}`, or leave out the explainers that need it."
            )
        raise ValueError(f"the model has no {name} layer that can be found. Name it under `layers`.")

    def layouts(self, name: str) -> list[Layout | None]:
        """Of a layer's tensor, or of each of its parallel branches. None for one that is no feature map."""
        paths = self._paths(name)
        if unknown := [path for path in paths if path not in self._layouts]:
            tensors = self._responses(unknown)
            self._layouts |= {path: find_layout(tensors[path], self.size, is_named=True) for path in unknown}
        return [self._layouts[path] for path in paths]

    @contextmanager
    def watching(self, name: str) -> Iterator[WatchedLayer]:
        """Watch a layer, by its name or role, in one pass. Its tensors are there when the block ends."""
        paths, layer = self._paths(name), WatchedLayer(self.layouts(name))
        if None in layer.layouts and name != "pooled":
            raise ValueError(
                f'the layer "{TOGETHER.join(paths)}" is no feature map: it gives one vector an image, or its '
                "places do not answer to the image's. Choose an earlier layer."
            )
        with ExitStack() as taps:
            results = [taps.enter_context(tapped(self.network.body, path)) for path in paths]
            yield layer
        layer.tensors = [result() for result in results]

    def grids(self, paths: Sequence[str], known: Mapping[str, Size]) -> dict[str, Size]:
        """The grid, at the traced size, of each of these tensors that is a feature map.

        The `known` ones are laid out as the image is, on these grids, and need not be watched.
        """
        grids = {path: grid for path, grid in known.items() if math.prod(grid) > 1}
        self._layouts |= {path: Layout(size=self.size) if path in grids else None for path in known}
        others = [path for path in paths if path not in known]
        for path, tensor in self._responses(others).items() if others else ():
            if not can_have_places(tensor, self.size):
                self._layouts[path] = None
            elif layout := find_layout(tensor, self.size):
                self._layouts[path], grids[path] = layout, tuple(layout.as_map(tensor).shape[2:])
        return grids

    @torch.no_grad()
    def _responses(self, paths: Sequence[str]) -> dict[str, Tensor]:
        with ExitStack() as taps:
            results = {path: taps.enter_context(tapped(self.network.body, path)) for path in set(paths)}
            self(halves_swapped(*self.patterns(2, self.traced_size)))
        return {path: result() for path, result in results.items()}

    @torch.enable_grad()
    def check_layer(self, name: str) -> None:
        """Raise `ValueError` unless the layer can be watched, and is a map that a gradient reaches."""
        if name in ROLES and getattr(self.layers, name):
            return  # The trial has checked it.
        image = self.patterns(1, self.traced_size).requires_grad_()
        with self.watching(name) as layer:
            logits = self(image)
        if len({layout.as_map(t).shape[2:] for layout, t in zip(layer.layouts, layer.tensors) if layout}) > 1:  # noqa: B905
            raise ValueError(f'the branches of "{name}" have different grids. Name one of them.')
        # A NaN goes wherever a gradient can, also through a head that is still all zeros.
        gradients = torch.autograd.grad(logits, layer.tensors, logits * torch.nan, materialize_grads=True)
        if not (layer.as_map(gradients) != 0).any():
            raise ValueError(
                f'no gradient reaches the places of the layer "{TOGETHER.join(self._paths(name))}", so its '
                "maps would be empty. In a transformer, choose one before the last attention."
            )

    def explanation_mode(self) -> AbstractContextManager[None]:
        return explanation_mode(self.network)

    def use_memory_format(self, memory_format: torch.memory_format) -> None:
        self.encode.memory_format = memory_format
        for weight in self.parameters():
            if weight.ndim == self.trial_images.ndim and not self.is_borrowed:
                weight.data = weight.data.to(memory_format=memory_format)
