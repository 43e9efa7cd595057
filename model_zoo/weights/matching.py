"""Match a file's keys to a network's. What does not fit is named; nothing is ever half loaded."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from torch import nn

from model_zoo.spelling import suggestion
from model_zoo.weights.files import State, Weights

COUNTER = "num_batches_tracked"
WRAPPER = re.compile(r"(^|(?<=\.))(_orig_mod|module|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
"""What torch.compile, DataParallel and their like put into the keys of whatever part they wrap."""
OF_TRAINING = re.compile(
    r"loss|criterion|metric|accuracy|auroc|n_averaged|num_updates|(class|pos)_weight"
    r"|(^|[._])(acc|auc|f1|step|epoch|decay|initted|best)($|[._])",
    re.IGNORECASE,
)
"""Tensors beside a network that only its training used. Any other could change its answers."""
TOP = "top_level"
"""The name of a set that lies in the file under no key or prefix."""
LEAST_SHARE = 0.4
"""Of the best set's keys. An average may lack the norms' statistics, which are up to three fifths of them."""
USUAL_SETS = ("state_dict", "model_state_dict", "model")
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


class Chosen(NamedTuple):
    """One network's tensors in a file, under that network's own keys."""

    state: State
    name: str = ""
    """Where in the file they are."""
    ignored: tuple[str, ...] = ()
    is_usual: bool = True
    """False if the file also holds another set under a more usual name, such as `state_dict`."""


def chosen_set(weights: Weights, keys: Collection[str], heads: Sequence[str], choice: str | None) -> Chosen:
    """The file's weights for a network with these keys. Several that differ need a `choice`."""
    sets = _best_sets(weights, keys)
    if choice is None and not all(_are_equal(sets[0].state, other.state) for other in sets[1:]):
        names = [found.name or TOP for found in sets]
        raise ValueError(
            f"the file holds several sets of weights: {', '.join(names)}. "
            f"Choose the one that you evaluated, as in `weights_key: {names[-1]}`."
        )
    state, name, beside, is_usual = sets[0] if choice is None else _set_named(choice, sets)
    for head in heads:
        # A head wrapped in a Sequential, with dropout before it or a sigmoid after.
        inner = [key for key in state if re.fullmatch(rf"{re.escape(head)}\.\d+\.weight", key)]
        if len(inner) == 1 and inner[0] not in keys:
            state = _renamed(state, [(rf"^{re.escape(head)}\.\d+\.", f"{head}.")])
    beside += tuple(key for key in state if key not in keys and OF_TRAINING.search(key))
    if choice is None and (unknown := [key for key in beside if not OF_TRAINING.search(key)]):
        raise ValueError(
            f'beside the weights under "{name}", the file holds {_first_of(unknown)}. If that changes the '
            "answers, give the whole model as `arch: file.py:function`. "
            f"If it does not, add `weights_key: {name}`."
        )
    return Chosen({key: value for key, value in state.items() if key not in beside}, name, beside, is_usual)


def _set_named(choice: str, sets: list[Chosen]) -> Chosen:
    """By its whole name, or by a part that no other has."""
    by_name = {found.name or TOP: found for found in sets}
    wanted = WRAPPER.sub("", f"{choice}.").removesuffix(".") or TOP
    fitting = [wanted] if wanted in by_name else [name for name in by_name if f".{wanted}." in f".{name}."]
    if len(fitting) != 1:
        raise ValueError(f'weights_key "{choice}" is not one set of the file. {suggestion(choice, by_name)}')
    usual = [name for first in USUAL_SETS for name in by_name if name.split(".")[0] == first] or [*by_name]
    return by_name[fitting[0]]._replace(is_usual=fitting[0] == usual[0])


def strangers(weights: Weights, keys: Collection[str]) -> int:
    """How many tensors of the best set have no place in a network with these keys."""
    return sum(key not in keys and not OF_TRAINING.search(key) for key in _best_sets(weights, keys)[0].state)


def _best_sets(weights: Weights, keys: Collection[str]) -> list[Chosen]:
    """Those that have nearly as many of the keys as the best has."""
    spellings = [
        [found for nest, state in ({"": weights.state} | weights.nested).items() if state
         for found in _sets_in(nest, _renamed(state, rules), keys)]
        for rules in ([], OLD_DENSENET, BCOS_PACKAGE, TORCHVISION_VIT)
    ]  # fmt: skip
    sets = max(spellings, key=lambda sets: max(overlap(found.state, keys) for found in sets))
    most = max(overlap(found.state, keys) for found in sets)
    if not most:
        return [max(sets, key=lambda found: len(found.state))]
    return [found for found in sets if overlap(found.state, keys) >= LEAST_SHARE * most]


def _sets_in(nest: str, state: State, keys: Collection[str]) -> Iterator[Chosen]:
    """The tensors behind each prefix, such as a LightningModule's, after which the network's keys follow."""
    own = _without_wrappers(keys)
    plain = {WRAPPER.sub("", key): value for key, value in state.items()}
    plain = plain if len(plain) == len(state) else state
    prefixes = _prefixes(plain, own)
    for prefix in prefixes:
        others = tuple(other for other in prefixes if other != prefix and not prefix.startswith(other))
        inside = {
            k.removeprefix(prefix): v
            for k, v in plain.items()
            if k.startswith(prefix) and not k.startswith(others)
        }
        beside = tuple(key for key in plain if not key.startswith(tuple(prefixes)))
        name = ".".join(filter(None, [nest, prefix.removesuffix(".")]))
        yield Chosen({own.get(key, key): value for key, value in inside.items()}, name, beside)


def _prefixes(in_file: Collection[str], own: Collection[str]) -> list[str]:
    """The beginnings of the file's keys that many of the network's keys follow."""
    cuts = ((key, dot.end()) for key in in_file for dot in re.finditer(r"^|\.", key))
    votes = Counter(key[:cut] for key, cut in cuts if key[cut:] in own) or Counter([""])
    ((best, most),) = votes.most_common(1)

    def is_inner(prefix: str) -> bool:
        """A network's inner parts may be named as it is: `layer1.0.conv1` is no second `conv1`."""
        return prefix != best and any((best + key).startswith(prefix) for key in own)

    return [prefix for prefix, count in votes.items() if count >= LEAST_SHARE * most and not is_inner(prefix)]


def _without_wrappers(keys: Collection[str]) -> dict[str, str]:
    """A network's keys, by what they are without wrappers and without the modules that hold all of them."""
    plain = {WRAPPER.sub("", key): key for key in keys}
    levels = zip(*(key.split(".")[:-1] for key in plain), strict=False)
    shared = list(takewhile(lambda names: len(set(names)) == 1, levels))
    return {key.split(".", len(shared))[-1]: own for key, own in plain.items()}


def _are_equal(first: State, second: State) -> bool:
    return all(first[key].equal(second[key].to(first[key])) for key in first.keys() & second.keys())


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
