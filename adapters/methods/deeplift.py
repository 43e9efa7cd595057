"""DeepLift. The image goes forward once; each baseline goes forward, and the change goes back."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.autograd import Function
from torch.nn import functional

from adapters.baselines import Baseline, Draws, Imputer, averaged, draws_of
from adapters.cost import Cost
from adapters.explainer import register
from adapters.passes import of_targets
from adapters.probe import Probe
from model_zoo.fast import lean
from model_zoo.graph import graph_of
from model_zoo.shapes import places

INCOMPLETE = 1e-4
"""A map may miss the change in the logit by this share of its total magnitude."""
MAX_POOLS: dict[type, tuple[Any, Any]] = {
    nn.MaxPool2d: (functional.max_pool2d_with_indices, torch.ops.aten.max_pool2d_with_indices_backward),
    nn.MaxPool3d: (functional.max_pool3d_with_indices, torch.ops.aten.max_pool3d_with_indices_backward),
}


def _through_relu(_: nn.ReLU, x: Tensor, start: Tensor, gradient: Tensor) -> Tensor:
    """The change of the output over that of the input, in a form that needs no difference."""
    span = start.abs().add_(x.abs()).clamp_(min=torch.finfo(x.dtype).tiny)
    return start.relu().add_(x.relu()).div_(span).mul_(gradient)


def _through_max_pool(
    pool: nn.MaxPool2d | nn.MaxPool3d, x: Tensor, start: Tensor, gradient: Tensor
) -> Tensor:
    """To the image's winner and the baseline's, by the rescale rule for max(a, b) = b + relu(a − b).

    Captum's own rule is lost behind a ReLU, and drops a share where windows overlap.
    """
    window: Any = pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode
    forth, back = MAX_POOLS[type(pool)]
    (top, ours), (start_top, theirs) = (forth(values, *window) for values in (x, start))

    def at(values: Tensor, places: Tensor) -> Tensor:
        return values.flatten(2).gather(2, places.flatten(2)).view_as(places)

    lead, deficit = top - at(x, theirs), at(start, ours) - start_top
    to_ours = gradient * torch.where(lead > deficit, lead / (lead - deficit), 1)
    # Not scatter_add, which sums in any order on a GPU.
    return back(to_ours, x, *window, ours).add_(back(gradient - to_ours, x, *window, theirs))


RULES: dict[type, Callable[..., Tensor]] = {
    nn.ReLU: _through_relu,
    **dict.fromkeys(MAX_POOLS, _through_max_pool),  # type: ignore[arg-type]
}


class _WithRule(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: nn.Module, start: Callable[[], Tensor]) -> Tensor:
        ctx.save_for_backward(x)
        ctx.layer, ctx.start = layer, start
        return layer(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return RULES[type(ctx.layer)](ctx.layer, *ctx.saved_tensors, ctx.start(), gradient), None, None


class _Rescaling(fx.Interpreter):
    """A pass with a gradient goes back by the rules, from the baseline of the latest pass without one."""

    def __init__(self, graph: Any) -> None:
        super().__init__(graph)
        self._starts: dict[str, Tensor] = {}

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        if type(layer := self.fetch_attr(target)) in RULES:
            if args[0].requires_grad:
                return _WithRule.apply(args[0], layer, partial(self._starts.pop, target))
            self._starts[target] = args[0]
        return layer(*args, **kwargs)


@register(
    "deeplift", title="DeepLIFT", tag="DL", claims="signed", needs=["plain_layers"],
    cost=lambda _, baseline: Cost(forward=1, gradient=draws_of(baseline)), reference="Shrikumar et al. 2017",
    meaning="Credits each pixel with its part in how the answer differs from that for a blank image.",
)  # fmt: skip
def deeplift(probe: Probe, *, baseline: Baseline = "neutral") -> Tensor:
    """Each pixel's share of the logit's change from a baseline image, by DeepLift's rescale rule."""
    network, encoded = _Rescaling(graph_of(probe.model)), probe.encoded.requires_grad_()

    def logits(x: Tensor) -> Tensor:
        return of_targets(probe.model.network.logits(lean(network.run, x)), probe.targets)

    ends, axes = logits(encoded), (1, *places(encoded))

    def from_baseline(imputer: Imputer) -> Tensor:
        with torch.no_grad():
            change = ends - logits(start := probe.model.encode(imputer.filling))
        maps = (encoded.detach() - start) * torch.autograd.grad(ends.sum(), encoded, retain_graph=True)[0]
        if ((maps.sum(axes) - change).abs() > INCOMPLETE * maps.abs().sum(axes) + 1e-3).any():
            raise ArithmeticError("DeepLift's map does not sum to the change in the logit")
        return maps

    return averaged(probe, baseline, from_baseline)


@register(
    "deep_shap", title="Deep SHAP", tag="DS", claims="signed", needs=["plain_layers"],
    cost=lambda _, samples: Cost(forward=1, gradient=samples), reference="Lundberg and Lee 2017",
    meaning="Credits each pixel with its part in how the answer differs from those for other images.",
)  # fmt: skip
def deep_shap(probe: Probe, *, samples: Draws = 16) -> Tensor:
    """DeepLift averaged over this many other images as baselines."""
    return probe.explain("deeplift", baseline={"name": "sampled", "draws": samples})
