"""What a network returns, and the way from that back to logits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from model_zoo.shapes import Size, resized, size_text
from model_zoo.target import Task

Kind = Literal["logits", "softmax", "log_softmax", "sigmoid"]
LINKS = {
    getattr(owner, name)
    for owner in (torch, Tensor, functional, torch.special)
    for name in ("softmax", "log_softmax", "sigmoid", "expit")
    if hasattr(owner, name)
}
KINDS = {
    "logits": "logits",
    "softmax": "probabilities that sum to 1",
    "log_softmax": "logarithms of probabilities",
    "sigmoid": "independent probabilities",
}
LARGE_WEIGHT = 10.0
ROUNDING = 1e-4
STRIDES = (1, 2, 4, 8, 16, 32)
MAIN_KEYS = ("logits", "out")
"""Under which Hugging Face's and torchvision's networks return their answer."""


@dataclass(frozen=True)
class Output:
    """Where a network's scores are in what it returns, and what they are."""

    width: int
    """Scores an image, or a pixel of a segmentation: one a class, or one for two classes."""
    key: str | int | None = None
    """Their attribute, key or position, if they are not returned bare."""
    kind: Kind = "logits"
    before_link: bool = False
    """Whether the network ends in a plain softmax or sigmoid, whose input is read in place of its output."""
    grid: Size = ()
    """A segmentation's places."""
    enlarged_to: Size = ()
    """The image's size, where that grid is coarser."""

    def __str__(self) -> str:
        way = ", read before its last step" if self.before_link else ", turned back into logits"
        coarse = f", enlarged from {size_text(self.grid)}" if self.enlarged_to else ""
        dense = " for each pixel" * bool(self.grid)
        return KINDS[self.kind] + dense + self.where + way * (self.kind != "logits") + coarse

    @property
    def where(self) -> str:
        return "" if self.key is None else f" (its output's {self.key!r})"

    def pick(self, returned: Any) -> Tensor:
        if isinstance(returned, Tensor | fx.Proxy):
            return returned  # type: ignore[return-value]
        # Some networks return more while they train, with the logits first.
        key = 0 if self.key is None else self.key
        is_indexed = isinstance(key, int) or isinstance(returned, Mapping)
        return returned[key] if is_indexed else getattr(returned, str(key))

    def scores(self, body: Callable[[Tensor], Any], encoded: Tensor) -> Tensor:
        if not self.before_link:
            return self.pick(body(encoded))
        with _LastLink() as link:
            body(encoded)
        return link.input

    def enlarged(self, logits: Tensor) -> Tensor:
        """A segmentation's, at the image's size."""
        return resized(logits, self.enlarged_to) if self.enlarged_to else logits

    def shaped(self, scores: Tensor) -> Tensor:
        """With the axes that the network may have squeezed away: a batch of one, or a single channel."""
        return scores.reshape(-1, self.width, *self.grid)

    def as_logits(self, scores: Tensor) -> Tensor:
        """(N, width), and for a segmentation its grid after those."""
        # A network under its own autocast gives half precision.
        scores = self.shaped(scores).to(torch.promote_types(scores.dtype, torch.float32))
        if self.kind == "logits" or self.before_link:
            return scores
        precision = torch.finfo(scores.dtype)
        if self.kind == "sigmoid":
            return scores.clamp(min=precision.tiny).log() - (1 - scores).clamp(min=precision.eps / 2).log()
        logs = scores.clamp(min=precision.tiny).log() if self.kind == "softmax" else scores
        # Centred, since the logarithm of a probability that is rounded to 1 has no gradient left.
        return logs - logs.mean(1, keepdim=True)


class _LastLink(TorchFunctionMode):
    """Keeps what the last softmax or sigmoid read."""

    input: Tensor = torch.empty(0)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in LINKS:
            self.input = args[0] if args else kwargs["input"]
        return func(*args, **kwargs or {})


@torch.no_grad()
def read_output(
    body: nn.Module, encoded: Tensor, returned: Any, classes: int | None, task: Task = "classification"
) -> Output:
    """How to read what `body` has `returned` for these images. `classes` is None where it is not known."""
    size = tuple(encoded.shape[2:])
    key, scores = _scores_in(returned, len(encoded), classes, size if task == "segmentation" else None)
    if not scores.is_floating_point() or scores.numel() % len(encoded):
        raise ValueError(
            f"for {len(encoded)} images the network gives {scores.dtype} of shape {tuple(scores.shape)}. "
            f"It must give {'values' if task == 'regression' else 'logits or probabilities'}, with a row for "
            "each image."
        )
    if task == "segmentation":
        output = _of_pixels(key, scores, size)
    else:
        _refuse_maps(scores, size)
        output = Output(scores.numel() // len(encoded), key)
    if task == "regression":  # A value between 0 and 1 is a value too.
        return output
    scores = output.shaped(scores)
    if _kind(scores) == "logits":
        return output
    # Small logits can look like probabilities, but not once the head's weights are large.
    extremes = _with_large_head(body, encoded, output)
    kind = _kind(torch.cat([scores, extremes]))
    if kind == "logits" or (kind == "sigmoid" and not (extremes > 0.25).any()):
        return output
    direct = replace(output, kind=kind, before_link=True)
    if (logits := direct.scores(body, encoded.clone())).numel() == scores.numel():
        logits = direct.as_logits(logits)
        linked = logits.sigmoid() if kind == "sigmoid" else getattr(logits, kind)(1)
        if torch.allclose(linked, scores.to(linked), rtol=1e-5, atol=1e-7):
            return direct
    return replace(output, kind=kind)


def _is_map(tensor: Tensor) -> bool:
    return sum(size > 1 for size in tensor.shape[1:]) > 1


def _refuse_maps(scores: Tensor, size: Size) -> None:
    if scores.ndim == 3 and _is_map(scores) and scores.shape[1:] != size:
        raise ValueError(
            f"for {len(scores)} images the network gives the shape {tuple(scores.shape)}, as with several "
            "heads or members. It must give one logit a class: average them, or choose one."
        )
    if _is_map(scores):
        raise ValueError(
            f"the network gives a map of shape {tuple(scores.shape[1:])} for each image, as in segmentation. "
            "If it segments, set `dataset.task: segmentation`. Otherwise pool the map to one number a class."
        )


def _covers(scores: Tensor, size: Size) -> bool:
    """Whether its last axes are the image's, or coarser by one stride. A cropped map does not."""
    grid = scores.shape[-len(size) :]
    return scores.ndim - len(size) in (1, 2) and any(
        all(places > 1 and abs(side - stride * places) < stride for side, places in zip(size, grid))  # noqa: B905
        for stride in STRIDES
    )


def _of_pixels(key: str | int | None, scores: Tensor, size: Size) -> Output:
    if not _is_map(scores):
        raise ValueError(
            f"the network gives {scores[0].numel()} number(s) an image, and no map. "
            "If it does not segment, remove `dataset.task: segmentation`."
        )
    if not _covers(scores, size):
        raise ValueError(
            f"for an image of {size_text(size)} the network gives the shape {tuple(scores.shape[1:])}, so it "
            "is unclear which pixel each score is for. Let it return the classes, then the image's axes."
        )
    grid = tuple(scores.shape[-len(size) :])
    width = scores.shape[1] if scores.ndim == len(size) + 2 else 1
    return Output(width, key, grid=grid, enlarged_to=() if grid == size else size)


def _scores_in(
    returned: Any, images: int, classes: int | None, size: Size | None
) -> tuple[str | int | None, Tensor]:
    """`size` is the image's, where scores are wanted for each of its pixels."""
    if isinstance(returned, Tensor):
        return None, returned
    parts: Mapping[Any, Any]
    if isinstance(getattr(returned, "logits", None), Tensor):
        return "logits", returned.logits
    if isinstance(returned, Mapping):
        parts = returned
    else:
        parts = dict(enumerate(returned)) if isinstance(returned, tuple | list) else {}
    tensors = {key: part for key, part in parts.items() if isinstance(part, Tensor)}
    widths = (classes, 1) if classes == 2 else (classes,)
    floats = {key: part for key, part in tensors.items() if part.is_floating_point()}
    if size:
        usable = [key for key, part in floats.items() if _covers(part, size)]
        fitting = [key for key in usable if floats[key].shape[-len(size) :] == size]
    else:
        usable = [key for key, part in floats.items() if not _is_map(part)]
        fitting = [key for key in usable if floats[key].numel() / images in widths]
    # Beside a classifier's logits, "out" may as well be a feature map.
    named = [key for key in MAIN_KEYS if key in tensors and (key == "logits" or size or not usable)][:1]
    if len(keys := named or fitting or usable or list(tensors)) == 1:
        return keys[0], tensors[keys[0]]
    held = ", ".join(f"{key}: {tuple(part.shape)}" for key, part in tensors.items()) or "no tensor"
    raise ValueError(
        f"the network returns a {type(returned).__name__} ({held}), and it is unclear where its logits are. "
        "Return the logits alone, or a mapping with `logits`"
        f"{', or list dataset.classes' * (not classes and not size)}."
    )


def _kind(scores: Tensor) -> Kind:
    rounding = max(ROUNDING, 2 * torch.finfo(scores.dtype).eps)

    def sum_to_one(values: Tensor) -> bool:
        return values.shape[1] > 1 and bool(((values.float().sum(1) - 1).abs() < rounding).all())

    if not ((scores < 0) | (scores > 1 + rounding)).any():
        return "softmax" if sum_to_one(scores) else "sigmoid"
    return "log_softmax" if sum_to_one(scores.exp()) else "logits"


def _with_large_head(body: nn.Module, encoded: Tensor, output: Output) -> Tensor:
    """The scores when the layers that can give the classes have large weights, of one sign and the other."""
    matrices = {
        name.rpartition(".")[0]: weight for name, weight in body.named_parameters() if weight.ndim > 1
    }
    heads = [name for name, weight in matrices.items() if len(weight) == output.width] or [*matrices][-1:]
    weights = [weight for name, weight in body.named_parameters() if name.rpartition(".")[0] in heads]
    rows, before = [], [weight.data for weight in weights]
    try:
        for size in (LARGE_WEIGHT, -LARGE_WEIGHT):
            for weight in weights:
                weight.data = size * torch.arange(1.0, 1 + weight.numel()).sin().to(weight).view(weight.shape)
            rows.append(output.shaped(output.pick(body(encoded.clone()))))
    finally:
        for weight, data in zip(weights, before, strict=True):
            weight.data = data
    scores = torch.cat(rows)
    return scores[scores.isfinite().flatten(1).all(1)]
