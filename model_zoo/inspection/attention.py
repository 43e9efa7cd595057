"""A vision transformer's attention, read wherever and however it is computed."""

from collections.abc import Callable
from inspect import signature
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from model_zoo.classifier import Classifier
from model_zoo.inspection.layouts import Layout
from model_zoo.inspection.recording import upstream
from model_zoo.inspection.taps import TOGETHER


class AttentionWeights(TorchFunctionMode):
    """Collects the weights of every attention in a pass. The fused kernels, which form none, are replaced."""

    def __init__(self) -> None:
        super().__init__()
        self.weights: list[Tensor] = []
        """Each ends in (queries, keys), after the images and their heads."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is functional.scaled_dot_product_attention:
            return self._attend(*args, **kwargs or {})
        if func is functional.multi_head_attention_forward:
            given = signature(func).bind(*args, **kwargs or {}).arguments
            output, weights = func(**given | {"need_weights": True, "average_attn_weights": False})
            # What is returned is a view, which no gradient passes.
            self.weights.append(weights if weights._base is None else weights._base)
            return output, weights
        output = func(*args, **kwargs or {})
        if func in (functional.softmax, torch.softmax, Tensor.softmax) and output.ndim > 2:
            self.weights.append(output)
        return output

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        *_: Any,
        **options: Any,
    ) -> Tensor:
        scores = query @ key.mT * (options.get("scale") or query.shape[-1] ** -0.5)
        if attn_mask is not None:
            scores = scores + (attn_mask if attn_mask.is_floating_point() else attn_mask.to(scores).log())
        self.weights.append(scores.softmax(-1))
        return self.weights[-1] @ value


class Tokens(NamedTuple):
    """What attention maps need to know of a transformer's tokens."""

    layout: Layout
    """Of a tensor shaped (N, 1, tokens)."""
    read: tuple[int, ...]
    """Those beside the patches that the head reads, such as the class token; negative from the end."""
    reads_patches: bool


def tokens_of(model: Classifier) -> Tokens | None:
    """None unless the network is one chain of attentions, each among all of the same tokens."""
    return model.derived("tokens", lambda: _find_tokens(model))


@torch.enable_grad()
def _find_tokens(model: Classifier) -> Tokens | None:
    features = model.layers.features
    if features is None or TOGETHER in features:
        return None
    encoded = model.example()[:1].requires_grad_()
    try:
        with model.watching("features") as layer, AttentionWeights() as attention:
            logits = model.network(encoded.clone())
    except (RuntimeError, TypeError):  # Another kind of attention, such as one with grouped heads.
        return None
    layout, weights = layer.layouts[0], attention.weights
    if layout is None or not weights or not all(matrix.grad_fn for matrix in weights):
        return None
    count = layout.before + layer.activation.shape[2:].numel() + layout.after
    is_chain = all((a.grad_fn, 0) in upstream([(b.grad_fn, 0)]) for a, b in pairwise(weights))
    # Attention within windows changes its shape from stage to stage.
    shapes = {matrix.shape for matrix in weights}
    if len(shapes) > 1 or weights[0].shape[-2:] != (count, count) or not is_chain:
        return None
    # A NaN goes wherever a gradient can, also through a head that is still all zeros.
    (gradient,) = torch.autograd.grad(logits, weights[-1], torch.full_like(logits, torch.nan))
    is_read = (gradient != 0).reshape(-1, count, count).any(2).any(0).tolist()
    patches = is_read[layout.before : count - layout.after]
    if any(patches) != all(patches) or not any(is_read):
        return None
    read = tuple(token for token in range(-layout.after, layout.before) if is_read[token])
    return Tokens(Layout(0, 1, layout.before, layout.after, layout.size), read, all(patches))
