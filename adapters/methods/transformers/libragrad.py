"""LibraGrad: a transformer's gradient, pruned so that input and biases times gradient sum to the logit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from adapters.cost import Cost
from adapters.explainer import register
from adapters.maps import as_maps
from adapters.methods.transformers.backward_rules import BackwardRules, varies, with_backward
from adapters.passes import of_targets
from adapters.probe import Probe
from model_zoo import Classifier
from model_zoo.inspection.attention import tokens_of
from model_zoo.inspection.traits import TRAITS, Trait

HELD_CONSTANT = {"softmax", "sigmoid", "tanh", "rsqrt"}
"""Attention weights, and the gates and divisors of activations and norms that are written out by hand."""
ROUNDING = {"highest": 1e-5, "high": 1e-3, "medium": 1e-2}
"""By how much the terms may miss the logit at each of torch's precisions, as a share of their magnitudes."""


def _through_gate(x: Tensor, output: Tensor, gradient: Tensor) -> tuple[None, Tensor]:
    """GELU and SiLU are x times a gate, which is a half at zero."""
    return None, gradient * (output / x).nan_to_num_(0.5)


def _through_norm(
    is_centred: bool, x: Tensor, weight: Tensor | None, eps: float | None, gradient: Tensor
) -> tuple[None, Tensor]:
    """With the divisor held constant."""
    centred = x - x.mean(-1, keepdim=True) if is_centred else x
    scale = (
        centred.square().mean(-1, keepdim=True) + (torch.finfo(x.dtype).eps if eps is None else eps)
    ).rsqrt()
    gradient = gradient * scale if weight is None else (gradient * weight).mul_(scale)
    return None, gradient.sub_(gradient.mean(-1, keepdim=True)) if is_centred else gradient


class LibraRules(BackwardRules):
    """Makes the pass affine in the image, and keeps each bias times its gradient in the backward pass."""

    def __init__(self, model: Classifier, images: int) -> None:
        super().__init__(model, images)
        self.embedded: Tensor | None = None
        """What the first convolution gives. It stands for the input, so that the map has a value a patch."""
        self.terms: list[Tensor] = []
        """Summed over channels: (N, tokens), or (N, 1) after the tokens are pooled."""

    def step(self, name: str, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if name == "scaled_dot_product_attention" and len(args) > 2:
            return func(args[0].detach(), args[1].detach(), *args[2:], **kwargs)
        output = func(*args, **kwargs)
        if not varies(output) or not args:
            return output
        x, inputs = args[0], [*filter(varies, args)]
        if name in HELD_CONSTANT:
            return output.detach()
        if name in ("conv2d", "conv3d") and self.embedded is None:
            self.embedded = output.detach().requires_grad_()
            return self.embedded.clone()
        if name in ("gelu", "silu") and output is not x:
            return with_backward(partial(_through_gate, x, output), output, x)
        if name in ("layer_norm", "rms_norm"):
            rule = partial(_through_norm, name == "layer_norm", x, kwargs.get("weight"), kwargs.get("eps"))
            return self._biased(with_backward(rule, output, x), kwargs.get("bias"))
        if name == "mul" and len(inputs) == 2:
            return with_backward(lambda gradient: [gradient / 2], output)
        if name == "linear":
            return self._biased(output, args[2] if len(args) > 2 else kwargs.get("bias"))
        if name == "add" and len(inputs) == 1:
            return self._biased(output, next((arg for arg in args if not varies(arg)), None))
        if name in ("cat", "concat") and not all(map(varies, x)):  # A class token is a bias too.
            constants = [torch.zeros_like(part) if varies(part) else part for part in x]
            return self._biased(output, func(constants, *args[1:], **kwargs))
        return output

    def _biased(self, output: Tensor, bias: Tensor | float | None) -> Tensor:
        if bias is None:
            return output
        batch_axis = self.batch_axis(output)

        def keep(gradient: Tensor) -> list[Tensor]:
            term = (gradient * bias).sum(-1).movedim(batch_axis, 0)
            self.terms.append(term.reshape(self.images, -1))
            return [gradient]

        return with_backward(keep, output)


@torch.enable_grad()
def _terms(model: Classifier, encoded: Tensor, targets: Tensor) -> tuple[list[Tensor], Tensor]:
    """The terms that have a place, each (N, 1, h, w), and the sum of all terms, also of those that have none.

    Raises:
        ArithmeticError: Unless that sum is the logit.
    """
    with LibraRules(model, len(encoded)) as rules:
        logits = of_targets(model.network(encoded.requires_grad_().clone()), targets)
    if not logits.requires_grad:
        raise ArithmeticError("LibraGrad's gradient does not reach the image")
    inputs = [encoded] if rules.embedded is None else [encoded, rules.embedded]
    gradients = torch.autograd.grad(logits.sum(), inputs, allow_unused=True)
    placed = [
        (x.detach() * g).sum(1, keepdim=True) for x, g in zip(inputs, gradients, strict=True) if g is not None
    ]
    every = torch.cat([term.flatten(1) for term in (*placed, *rules.terms)], dim=1)
    rounding = ROUNDING[torch.get_float32_matmul_precision()] * every.abs().sum(1)
    if ((every.sum(1) - logits).abs() > rounding).any():
        raise ArithmeticError("LibraGrad's terms do not sum to the logit")
    of_tokens = [term for term in rules.terms if term.shape[1] > 1]
    return [*placed, _by_patch(model, of_tokens)] if of_tokens else placed, every.sum(1)


def _by_patch(model: Classifier, terms: list[Tensor]) -> Tensor:
    """The sum of terms shaped (N, tokens), some from before the class token or the registers had joined."""
    tokens, longest = tokens_of(model), max(terms, key=Tensor.numel)
    assert tokens is not None
    layout, total = tokens.layout, torch.zeros_like(longest)
    patches = total.shape[1] - layout.before - layout.after
    for term in terms:
        if term.shape[1] < patches:
            raise ArithmeticError("LibraGrad cannot tell to which patches a bias belongs")
        start = max(0, layout.before + patches - term.shape[1])
        total[:, start : start + term.shape[1]] += term
    return layout.as_map(total[:, None])


def _is_complete(model: Classifier) -> bool:
    encoded = model.example()[:1]
    try:
        _terms(model, encoded, encoded.new_zeros(1, dtype=torch.long))
    except ArithmeticError:
        return False
    return True


TRAITS["complete_gradient"] = Trait(
    "a plain vision transformer on which LibraGrad's terms sum to the logit",
    lambda model: tokens_of(model) is not None and model.derived("complete", partial(_is_complete, model)),
)


@register(
    "libragrad",
    title="LibraGrad",
    meaning="Divides a transformer's answer among the parts of the image, so that the shares add up to it.",
    tag="Libra",
    claims="signed",
    needs=["complete_gradient"],
    cost=Cost(gradient=1),
    reference="Mehri et al. 2025",
)
def libragrad(probe: Probe) -> Tensor:
    """Each patch's share of the logit: input and biases times gradient, with attention and gates fixed."""
    images = probe.images
    placed, total = _terms(probe.model, probe.encoded, probe.targets)
    pixels = images[0, 0].numel()
    maps = torch.stack([as_maps(term * term[0].numel() / pixels, images) for term in placed]).sum(0)
    # The biases of the class token and of the head belong to no place, so all pixels share them evenly.
    unplaced = total - maps.flatten(1).sum(1)
    return maps + (unplaced / pixels).view(-1, *[1] * (maps.ndim - 1))
