"""Chefer et al.'s transformer attribution: relevance is propagated back to every attention weight."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from adapters.cost import Cost
from adapters.explainer import register
from adapters.methods.transformers.attention import over_heads, rolled_out
from adapters.methods.transformers.backward_rules import BackwardRules, varies, with_backward
from adapters.passes import of_targets
from adapters.probe import Probe
from model_zoo import Classifier
from model_zoo.inspection.attention import AttentionWeights, tokens_of
from model_zoo.inspection.recording import upstream
from model_zoo.inspection.traits import TRAITS, Trait

Rule = Callable[[Tensor], Sequence[Tensor]]
"""From the relevance of a step's output to that of each input that depends on the image."""
PASSING_ON = {"softmax", "layer_norm", "rms_norm", "gelu", "silu", "relu", "sigmoid", "tanh"}
"""Steps whose relevance goes unchanged to their input, as it does where a constant is added or multiplied."""
PRODUCTS = {"matmul", "bmm", "einsum", "mul"}
KEEPS_RELEVANCE = re.compile(
    r"_WithBackward|(Unsafe)?View|Reshape|Alias|T(ranspose)?Backward|Permute|(Uns|S)queeze|Expand|Select|Slice"
    r"|Split|Unbind|Cat|Stack|Clone|ToCopy"
)
"""Steps of a backward pass that have a rule, or only move values."""
STABILISER = 1e-9


def _ratio(relevance: Tensor, total: Tensor) -> Tensor:
    """Zero where the total is."""
    return (relevance / (total + STABILISER)).masked_fill_((total == 0) | (total == -STABILISER), 0)


def _through_linear(x: Tensor, weight: Tensor, relevance: Tensor) -> list[Tensor]:
    """In proportion to the positive products of input and weight. The bias gets none."""
    if len(weight) == 1:  # One logit z for two classes: the first class's is −z.
        x, relevance = x * relevance.sign(), relevance.abs()
    alike = [(x.clamp(min=0), weight.clamp(min=0)), (x.clamp(max=0), weight.clamp(max=0))]
    ratio = _ratio(relevance, functional.linear(*alike[0]) + functional.linear(*alike[1]))
    positive, negative = (inputs * (ratio @ weights) for inputs, weights in alike)
    return [positive + negative]


def _through_sum(first: Tensor, second: Tensor, batch_axis: int, relevance: Tensor) -> list[Tensor]:
    """In proportion to the two terms, each rescaled so that no image's relevance grows by cancelling."""
    total = partial(torch.sum, dim=[axis for axis in range(first.ndim) if axis != batch_axis], keepdim=True)
    ratio = _ratio(relevance, first + second)
    parts = [first * ratio, second * ratio]
    both = total(parts[0]).abs() + total(parts[1]).abs()
    return [part * _ratio(_ratio(total(part).abs(), both) * total(relevance), total(part)) for part in parts]


def _through_products(func: Callable[..., Tensor], args: Sequence[Any], relevance: Tensor) -> list[Tensor]:
    """In proportion to the products that are summed, in equal parts to the factors that vary."""
    args = [arg.detach().requires_grad_() if varies(arg) else arg for arg in args]
    factors = [*filter(varies, args)]
    with torch.enable_grad():
        output = func(*args)
    gradients = torch.autograd.grad(output, factors, _ratio(relevance, output) / len(factors))
    return [factor * gradient for factor, gradient in zip(factors, gradients, strict=True)]


class RelevanceRules(BackwardRules):
    """One forward pass serves two backward ones: of the gradient, and of relevance."""

    carries_relevance = False

    def step(self, name: str, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        output, inputs = func(*args, **kwargs), [*filter(varies, args)]
        if not varies(output) or not inputs or any(map(varies, kwargs.values())):
            return output
        rule: Rule
        is_alike = all(x.shape == output.shape for x in inputs)
        if name == "linear" and len(inputs) == 1 and inputs[0] is args[0]:
            rule = partial(_through_linear, args[0], kwargs["weight"] if "weight" in kwargs else args[1])
        elif name == "add" and len(inputs) == 2 and is_alike and not kwargs:
            rule = partial(_through_sum, args[0], args[1], self.batch_axis(output))
        elif name == "mean" or (name in PRODUCTS and len(inputs) == 2):
            rule = partial(_through_products, partial(func, **kwargs), args)
        elif name in {*PASSING_ON, "add", "mul", "div"} and len(inputs) == 1 and is_alike:
            rule = lambda relevance: [relevance]  # noqa: E731
        elif name == "neg" and output.shape == (self.images, 1):
            rule = lambda relevance: [-relevance]  # noqa: E731
        else:
            return output
        return with_backward(partial(self._back, rule, len(inputs)), output, *inputs)

    def _back(self, rule: Rule, inputs: int, arriving: Tensor) -> list[Tensor | None]:
        return [None, *rule(arriving)] if self.carries_relevance else [arriving, *[None] * inputs]


@torch.enable_grad()
def _has_rules(model: Classifier) -> bool:
    """Whether relevance meets only steps that keep it, from the logits back to the first attention."""
    with RelevanceRules(model, 1) as rules, AttentionWeights() as attention:
        logits = model.network(model.example()[:1].requires_grad_().clone())
    met = set()

    def note(name: str, arriving: Sequence[Tensor | None]) -> None:
        if any(part is not None for part in arriving):
            met.add(name)

    for step in {step for step, _ in upstream([(logits.grad_fn, 0)])}:
        step.register_prehook(partial(note, step.name()))
    rules.carries_relevance = True
    torch.autograd.grad(logits.flatten()[0], attention.weights)
    return all(map(KEEPS_RELEVANCE.match, met))


TRAITS["relevance_rules"] = Trait(
    "a plain vision transformer whose every step has a rule for relevance",
    lambda model: (
        tokens_of(model) is not None and model.derived("relevance rules", partial(_has_rules, model))
    ),
)


@register(
    "transformer_attribution",
    title="Transformer attribution",
    meaning="Traces the answer back through a transformer's attention, keeping only what speaks for it.",
    tag="TA",
    claims="positive",
    needs=["relevance_rules"],
    cost=Cost(gradient=3),
    reference="Chefer et al., CVPR 2021",
)
def transformer_attribution(probe: Probe) -> Tensor:
    """Attention rollout for one class, with each weight's LRP relevance times its gradient in its place."""
    with RelevanceRules(probe.model, len(probe)) as rules, AttentionWeights() as attention:
        logits = probe.network(probe.encoded.requires_grad_())
    score = of_targets(logits, probe.targets).sum()
    gradients = torch.autograd.grad(score, attention.weights, retain_graph=True)
    rules.carries_relevance = True
    pairs = zip(torch.autograd.grad(score, attention.weights), gradients, strict=True)
    return rolled_out(probe, [over_heads(probe, (relevance * g).relu()) for relevance, g in pairs])
