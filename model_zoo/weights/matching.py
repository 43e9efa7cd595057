"""Match a file's keys to a network's. What does not fit is named; nothing is ever half loaded."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from torch import nn

from model_zoo.weights.files import State

COUNTER = "num_batches_tracked"
# Other libraries' names for the same tensors, and ours.
OLD_DENSENET = [(r"(denselayer\d+\.(?:norm|conv))\.([12])\.", r"\1\2.")]
BCOS_PACKAGE = [(r"\.linear\.weight$", ".weight")]
TORCHVISION_VIT = [
    (r"class_token$", "cls_token"),
    (r"conv_proj\.", "patch_embed.proj."),
    (r"encoder\.pos_embedding$", "pos_embed"),
    (r"encoder\.layers\.encoder_layer_", "blocks."),
    (r"\.ln_([12])\.", r".norm\1."),
    (r"self_attention\.in_proj_", "attn.qkv."),
    (r"self_attention\.out_proj\.", "attn.proj."),
    (r"mlp\.(0|linear_1)\.", "mlp.fc1."),
    (r"mlp\.(3|linear_2)\.", "mlp.fc2."),
    (r"encoder\.ln\.", "norm."),
    (r"heads\.head\.", "head."),
]


def aligned(state: State, keys: Collection[str], heads: Sequence[str]) -> State:
    """The state under the names that share most with `keys`."""
    spellings = [_renamed(state, rules) for rules in ([], OLD_DENSENET, BCOS_PACKAGE, TORCHVISION_VIT)]
    best = max((_unwrapped(spelling, keys) for spelling in spellings), key=lambda s: overlap(s, keys))
    for head in heads:
        # A head wrapped in a Sequential, with dropout before it or a sigmoid after.
        inner = [key for key in best if re.fullmatch(rf"{re.escape(head)}\.\d+\.weight", key)]
        if len(inner) == 1 and inner[0] not in keys:
            best = _renamed(best, [(rf"^{re.escape(head)}\.\d+\.", f"{head}.")])
    return best


def overlap(state: State, keys: Collection[str]) -> int:
    return len(state.keys() & set(keys))


def without(state: State, modules: Sequence[str]) -> State:
    inside = tuple(f"{name}." for name in modules)
    return {key: value for key, value in state.items() if not key.startswith(inside)}


def load_exactly(network: nn.Module, state: State, *, fresh: Sequence[str] = ()) -> None:
    """Load every tensor, except those of the `fresh` modules, which keep the values they have."""
    state, wanted = without(state, fresh), without(network.state_dict(), fresh)
    faults = {
        "missing": [key for key in wanted if key not in state and not key.endswith(COUNTER)],
        "left over": [key for key in state if key not in wanted],
        "of another shape": [
            f"{key}, {tuple(state[key].shape)} for {tuple(value.shape)}"
            for key, value in wanted.items()
            if key in state and state[key].shape != value.shape
        ],
        "not finite": [key for key, value in state.items() if value.isnan().any()],
    }
    if named := [f"{fault}: {_first_of(keys)}" for fault, keys in faults.items() if keys]:
        raise ValueError(f"the weights do not fit ({'; '.join(named)}). Check `arch` against the file.")
    network.load_state_dict(state, strict=False)


def _first_of(keys: list[str]) -> str:
    return keys[0] if len(keys) == 1 else f"{keys[0]} and {len(keys) - 1} more"


def _renamed(state: State, rules: list[tuple[str, str]]) -> State:
    for pattern, replacement in rules:
        state = {re.sub(pattern, replacement, key): value for key, value in state.items()}
    return state


def _unwrapped(state: State, keys: Collection[str]) -> State:
    """Without the prefix that wrappers such as DataParallel or a LightningModule put before the keys."""
    known = set(keys)
    starts = ((key, end.end()) for key in state for end in re.finditer(r"^|\.", key))
    votes = Counter(key[:start] for key, start in starts if key[start:] in known)
    prefix = max(votes, key=votes.__getitem__, default="")
    stripped = {key.removeprefix(prefix): value for key, value in state.items()}
    return stripped if len(stripped) == len(state) else state
