"""A transformer's pass as plain steps, each of which may get another backward rule."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

from torch import Tensor
from torch.autograd import Function
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from model_zoo import Classifier

Backward = Callable[[Tensor], Sequence[Tensor | None]]
OPERATORS = {f"__{side}{name}__": name for name in ("add", "mul", "matmul") for side in ("", "r")}
UNUSUAL_ATTENTION = ("bias_k", "add_zero_attn", "key_padding_mask", "attn_mask", "static_k", "static_v")


class _WithBackward(Function):
    @staticmethod
    def forward(ctx: Any, backward: Backward, output: Tensor, *_inputs: Tensor) -> Tensor:
        ctx.rule = backward
        return output.detach()

    @staticmethod
    def backward(ctx: Any, *arriving: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.rule(*arriving)


def with_backward(backward: Backward, output: Tensor, *inputs: Tensor) -> Tensor:
    """The output as it is. `backward` shares what arrives there between its usual way back and the inputs."""
    return _WithBackward.apply(backward, output, *inputs)


def varies(value: Any) -> bool:
    """Whether it depends on the image. A classifier's weights are frozen."""
    return isinstance(value, Tensor) and value.requires_grad


class BackwardRules(TorchFunctionMode):
    """Hands each call of a torch function to `step`, and torch's fused attention layer as its steps."""

    def __init__(self, model: Classifier, images: int) -> None:
        super().__init__()
        features = model.layouts("features")[0]
        self.images, self._tokens_batch_axis = images, features.batch_axis if features else 0

    def step(self, name: str, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `func`, whose name is the same for a function, a method and an operator: `add` for `+`."""
        raise NotImplementedError

    def batch_axis(self, tensor: Tensor) -> int:
        """Of a tensor that the current step has made."""
        axes = (self._tokens_batch_axis, 0, 1) if tensor.ndim == 3 else ()
        return next((axis for axis in axes if tensor.shape[axis] == self.images), 0)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is functional.multi_head_attention_forward:
            given = signature(func).bind(*args, **kwargs or {}).arguments
            is_plain = all(given.get(key) is None or given[key] is False for key in UNUSUAL_ATTENTION)
            if is_plain and given["query"] is given["key"] is given["value"]:
                outside, self._tokens_batch_axis = self._tokens_batch_axis, 1
                with self:
                    result = _self_attention(**given)
                self._tokens_batch_axis = outside
                return result
        return self.step(OPERATORS.get(func.__name__, func.__name__), func, *args, **kwargs or {})


def _self_attention(query: Tensor, num_heads: int, **given: Any) -> tuple[Tensor, Tensor]:
    """What `nn.MultiheadAttention` computes of tokens shaped (tokens, N, C), and each head's weights."""
    projected = functional.linear(query, given["in_proj_weight"], given["in_proj_bias"])
    queries, keys, values = projected.unflatten(2, (3, num_heads, -1)).permute(2, 1, 3, 0, 4)
    weights = (queries @ keys.mT * queries.shape[-1] ** -0.5).softmax(-1)
    mixed = (weights @ values).permute(2, 0, 1, 3).flatten(2)
    return functional.linear(mixed, given["out_proj_weight"], given["out_proj_bias"]), weights
