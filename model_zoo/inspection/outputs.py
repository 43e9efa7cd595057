"""What a network returns, and the way from that back to logits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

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


@dataclass(frozen=True)
class Output:
    """Where a network's scores are in what it returns, and what they are."""

    width: int
    """Scores an image: one a class, or one for two classes."""
    key: str | int | None = None
    """Their attribute, key or position, if they are not returned bare."""
    kind: Kind = "logits"
    before_link: bool = False
    """Whether the network ends in a plain softmax or sigmoid, whose input is read in place of its output."""

    def __str__(self) -> str:
        way = ", read before its last step" if self.before_link else ", turned back into logits"
        where = "" if self.key is None else f" (its output's {self.key!r})"
        return KINDS[self.kind] + where + way * (self.kind != "logits")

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

    def as_logits(self, scores: Tensor) -> Tensor:
        """(N, width), also where the network has squeezed away a batch of one."""
        # A network under its own autocast gives half precision.
        scores = scores.reshape(-1, self.width).to(torch.promote_types(scores.dtype, torch.float32))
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
def read_output(body: nn.Module, encoded: Tensor, returned: Any, classes: int | None) -> Output:
    """How to read what `body` has `returned` for these images. `classes` is None where it is not known."""
    key, scores = _scores_in(returned, len(encoded), classes)
    if scores.ndim == 3 and _is_map(scores):
        raise ValueError(
            f"for {len(encoded)} images the network gives the shape {tuple(scores.shape)}, as with several "
            "heads or members. It must give one logit a class: average them, or choose one."
        )
    if _is_map(scores):
        raise ValueError(
            f"the network gives a map of shape {tuple(scores.shape[1:])} for each image, as in segmentation. "
            "Only classifiers can be explained: it must give one logit a class."
        )
    if not scores.is_floating_point() or scores.numel() % len(encoded):
        raise ValueError(
            f"for {len(encoded)} images the network gives {scores.dtype} of shape {tuple(scores.shape)}. "
            "It must give logits or probabilities, with a row for each image."
        )
    output = Output(scores.numel() // len(encoded), key)
    scores = scores.reshape(-1, output.width)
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


def _scores_in(returned: Any, images: int, classes: int | None) -> tuple[str | int | None, Tensor]:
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
    rows = [key for key, part in tensors.items() if part.is_floating_point() and not _is_map(part)]
    fitting = [key for key in rows if tensors[key].numel() / images in widths]
    if len(keys := ["logits"] if "logits" in tensors else fitting or rows or list(tensors)) == 1:
        return keys[0], tensors[keys[0]]
    held = ", ".join(f"{key}: {tuple(part.shape)}" for key, part in tensors.items()) or "no tensor"
    raise ValueError(
        f"the network returns a {type(returned).__name__} ({held}), and it is unclear where its logits are. "
        f"Return the logits alone, or a mapping with `logits`{', or list dataset.classes' * (not classes)}."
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
            rows.append(output.pick(body(encoded.clone())).reshape(-1, output.width))
    finally:
        for weight, data in zip(weights, before, strict=True):
            weight.data = data
    scores = torch.cat(rows)
    return scores[scores.isfinite().all(1)]
