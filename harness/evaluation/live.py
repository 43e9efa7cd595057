"""A network that lives in the caller's program. It is borrowed for a call, and given back as it was."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, get_args
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from harness.digests import fingerprint
from harness.evaluation.arrays import Z_RANGE, Normalisation, ValueRange, checked_images, size_of
from harness.evaluation.samples import as_images
from harness.refusal import Refusal
from model_zoo import Classifier, Request
from model_zoo.architectures.lookup import Architecture, unwrapped
from model_zoo.building import read_network
from model_zoo.card import Link
from model_zoo.copying import copy_of
from model_zoo.devices import arithmetic
from model_zoo.seeding import CPU, seeded_globally
from model_zoo.spelling import require_among
from model_zoo.target import Task

PLAIN = (bool, int, float, str)
IN_PYTHON = {
    "dataset.classes": "`classes`",
    "set `dataset.task: segmentation`": 'give `harness.classifier(network, task="segmentation")`',
    "set `dataset.task: regression`": 'give `harness.classifier(network, task="regression")`',
    "`dataset.task: segmentation`": "`task`",
    "set dataset.size": "resize the images",
    "dataset.size": "the images' size",
    "--device": "device",
    "--batch-size": "batch_size",
}
_LAST_READING: WeakKeyDictionary[nn.Module, tuple[object, Classifier]] = WeakKeyDictionary()
"""Spares a second call the trial. The classifier is kept without its network, which so can be freed."""


class LiveModel(nn.Module):
    """A network with what the harness cannot see in it, as `harness.classifier` returns it.

    Called on images in [0, 1], shaped (N, C, H, W) or (N, C, D, H, W), it gives their logits: for a
    segmentation, of each pixel. A regression gives its values.

    Example:
        >>> model = LiveModel(nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 2)), mean=0.5, std=0.25)
        >>> model(torch.rand(4, 3, 8, 8)).shape
        torch.Size([4, 2])
    """

    def __init__(
        self,
        network: nn.Module,
        mean: Any = 0.0,
        std: Any = 1.0,
        classes: Sequence[str] | None = None,
        link: Link | None = None,
        layers: Mapping[str, Any] | None = None,
        task: Task = "classification",
        value_range: Any = None,
    ) -> None:
        super().__init__()
        if not isinstance(network, nn.Module):
            raise Refusal(f"model: give a torch.nn.Module, not a {type(network).__name__}.")
        if isinstance(network, LiveModel):
            raise Refusal("model: it comes from `harness.classifier` already. Give its `network`.")
        self.network, self.training = unwrapped(network), False
        self.normalisation: Normalisation = _per_channel(mean, "mean"), _per_channel(std, "std")
        if min(self.normalisation[1]) <= 0:
            raise Refusal("model: `std` must be positive.")
        if min(self.normalisation[0]) > 1:
            raise Refusal("model: `mean` and `std` apply to images in [0, 1]. Divide both by 255.")
        self.value_range = None if value_range is None else _value_range(value_range)
        if self.value_range:
            if self.normalisation != ((0,), (1,)):
                raise Refusal("model: give `value_range`, or `mean` and `std`, not both.")
            self.normalisation = self.value_range.normalisation
        if not isinstance(layers or {}, Mapping) or not all(
            isinstance(name, str) for name in tree_leaves(layers or {})
        ):
            raise Refusal('model: `layers` gives modules by name, as in {"features": "layer4"}.')
        try:
            require_among(["softmax", "sigmoid"], link or "softmax")
            require_among(get_args(Task), task)
            require_among(["features", "middle", "pooled", "blocks"], *layers or ())
        except ValueError as error:
            raise Refusal(f"model: {error}") from None
        self.request = Request(
            "", _class_names(classes), 0, False, 0, *self.normalisation, link, dict(layers or {}), task=task
        )

    def forward(self, images: Tensor) -> Tensor:
        pixels = checked_images(images, self.value_range, any_range=True)
        # Floats go in themselves, so that a gradient reaches them.
        if not (
            isinstance(images, Tensor) and images.is_floating_point() and images.shape[2:] == pixels.shape[2:]
        ):
            images = pixels if pixels.is_floating_point() else pixels / 255
        elif self.value_range:
            images = (images - self.value_range.black) / (self.value_range.white - self.value_range.black)
        with borrowed(self, pixels) as classifier:
            return classifier.unsummed(images.expand_as(pixels).to(classifier.encode.mean))


def _class_names(classes: Any) -> tuple[str, ...]:
    """From a list of names, or a mapping between names and indices, in either direction."""
    if isinstance(classes, Mapping):
        by_index = classes if 0 in classes else {index: name for name, index in classes.items()}
        classes = [by_index.get(index) for index in range(len(classes))]
    is_list = isinstance(classes, Iterable) and not isinstance(classes, str | Set)
    names = list(classes) if is_list else [] if classes is None else [None]
    # A number in another place than its own would be taken for an index when it stands as a label.
    if len(set(names)) < len(names) or any(not isinstance(n, str) and n != i for i, n in enumerate(names)):
        raise Refusal("model: `classes` lists each class's name once, as text, in the order of the logits.")
    return tuple(map(str, names))


def _per_channel(values: Any, name: str) -> tuple[float, ...]:
    try:
        numbers = torch.as_tensor(values, dtype=torch.float64).flatten()
    except (TypeError, ValueError, RuntimeError):
        numbers = torch.empty(0)
    if not len(numbers) or not numbers.isfinite().all():
        raise Refusal(f"model: `{name}` is one number, or one for each channel, not {values!r}.")
    return tuple(numbers.tolist())


def _value_range(given: Any) -> ValueRange:
    if isinstance(given, str) and given == "zscore":
        return Z_RANGE
    with suppress(TypeError, ValueError):
        black, white = map(float, given)
        if not isinstance(given, str) and 0 < white - black < math.inf:
            return ValueRange(black, white)
    raise Refusal(f'model: `value_range` is "zscore", or black and white as in (-1, 1), not {given!r}.')


def scale_of(model: Any, normalised: bool) -> Normalisation | ValueRange | None:
    """What the caller's images have been through, if they are not in [0, 1]."""
    if isinstance(model, LiveModel) and model.value_range:
        return model.value_range
    if not normalised:
        return None
    if isinstance(model, Classifier):
        return model.card.mean, model.card.std
    return model.normalisation if isinstance(model, LiveModel) else ((0.0,), (1.0,))


def task_of(model: Any) -> Task:
    if isinstance(model, Classifier):
        return model.card.task
    return model.request.task if isinstance(model, LiveModel) else "classification"


@contextmanager
def borrowed(
    model: Any, images: Tensor, *, device: torch.device | None = None, **asked: Any
) -> Iterator[Classifier]:
    """The classifier of a `LiveModel` or a bare module, tried on these checked images.

    It runs the caller's very module, in eval mode, where that is in float32 and on the `device`; else a copy.
    `asked` are fields of its `Request` that the data decides.
    """
    with torch.inference_mode(False), arithmetic(tf32=False):
        if isinstance(model, Classifier):
            yield model
            return
        live = model if isinstance(model, LiveModel) else LiveModel(model)
        network, request = live.network, replace(live.request, size=size_of(images), **asked)
        if any(map(nn.parameter.is_lazy, network.parameters())):
            raise Refusal("model: its lazy layers have no weights yet. Load or train them first.")
        weights = [
            tensor for tensor in (*network.parameters(), *network.buffers()) if tensor.is_floating_point()
        ]
        device = device or (weights[0].device if weights else CPU)
        if any((w.dtype, w.device) != (torch.float32, device) or w.is_inference() for w in weights):
            network = copy_of(network).float().to(device)
        state = request, device, _structure(network)
        known, classifier = _LAST_READING.pop(network, (None, None))
        with _given_back(network):
            if classifier is None or known != state:
                classifier = _tried(network, request, as_images(images[:2].movedim(1, -1).numpy(), device))
            classifier.network.body, classifier.may_have_changed = network, True
            try:
                yield classifier
            finally:
                del classifier.network.body
                _LAST_READING[network] = state, classifier


def _tried(network: nn.Module, request: Request, images: Tensor) -> Classifier:
    own = Architecture(type(network).__name__, lambda _: network)
    try:
        with seeded_globally(0):
            return read_network(
                network, request, images, own, note="those of the given module", is_borrowed=True
            )
    except ValueError as error:
        raise Refusal(f"model: {in_python_terms(error)}") from error


def in_python_terms(error: Exception) -> str:
    """A message names a suite's keys and the command's options, which a caller does not have."""
    message = str(error)
    for in_suite, in_python in IN_PYTHON.items():
        message = message.replace(in_suite, in_python)
    return message


@contextmanager
def _given_back(network: nn.Module) -> Iterator[None]:
    """Inside, the network is in eval mode, its weights take no gradient, and theirs are put aside."""
    modes = {module: module.training for module in network.modules()}
    unfrozen = [weight for weight in network.parameters() if weight.requires_grad]
    gradients = {weight: weight.grad for weight in network.parameters()}
    try:
        for weight in gradients:
            weight.grad = None
        if any(modes.values()):
            network.eval()
        for weight in unfrozen:
            weight.requires_grad_(False)
        yield
    finally:
        if any(modes.values()):
            network.train(modes[network])  # A module may do more in `train` than set its flag.
        for module, was_training in modes.items():
            module.training = was_training
        for weight in unfrozen:
            weight.requires_grad_()
        for weight, gradient in gradients.items():
            weight.grad = gradient


def code_of(network: nn.Module) -> str:
    """A hash of its classes and settings: a change to those may show on few images."""
    return fingerprint([(type(module), _settings(module)) for module in network.modules()])


def _settings(module: nn.Module) -> list[object]:
    return [value for name, value in vars(module).items() if type(value) in PLAIN and name != "training"]


def _structure(network: nn.Module) -> list[object]:
    """Changes with all but the weights' values: a layer, a setting, a hook or a class's `forward`."""
    return [
        (
            id(module),
            type(module).__dict__.get("forward"),
            _settings(module),
            [weight.shape for weight in module._parameters.values() if weight is not None],
            [*module._forward_hooks, *module._forward_pre_hooks],
        )
        for module in network.modules()
    ]
