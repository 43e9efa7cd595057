"""Weight files: reading them as people save them, without running their code, and writing ours."""

import re
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self
from zipfile import is_zipfile

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from model_zoo.card import Card

State = dict[str, Tensor]
CARD_KEY = "harness"
DEEPEST = 8
STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


@dataclass(frozen=True)
class Weights:
    """Tensors by name, with what is known of them."""

    state: State
    card: Card | None = None
    normalisation: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    """The mean and deviation that a hub states."""
    nested: dict[str, State] = field(default_factory=dict)
    """The state dicts inside a training checkpoint, by their dotted keys."""

    @classmethod
    def read(cls, path: Path) -> Self:
        card = read_card(path)
        try:
            content = _tensors(path) if _is_safetensors(path) else _unpickled(path)
        except Exception as error:
            cause = re.split(r"\.\s|\n", str(error).rpartition("error:")[2].strip())[0]
            raise ValueError(f"{path} cannot be read as weights ({cause}). {SAVE_ADVICE}") from error
        if not (states := dict(_states_in(content))):
            raise ValueError(f"{path} holds no state dict. {SAVE_ADVICE}")
        states = {name: _named_like(states.values(), state) for name, state in states.items()}
        return cls(states.pop("", {}), card, nested=states)

    def trained_on(self, fingerprints: Iterable[str]) -> Self:
        seen = tuple(sorted(set(fingerprints)))
        return replace(self, card=self.card and self.card.model_copy(update={"seen": seen}))

    def write(self, path: Path) -> None:
        state = {
            key: value.cpu().clone(memory_format=torch.contiguous_format) for key, value in self.state.items()
        }
        save_file(state, path, {CARD_KEY: self.card.model_dump_json()} if self.card else None)


SAVE_ADVICE = "Save them again with torch.save(model.state_dict(), path), or as safetensors."


def read_card(path: Path) -> Card | None:
    """The facts that a file of ours carries."""
    if not path.is_file():
        raise ValueError(f"{path} does not exist.")
    if not _is_safetensors(path):
        return None
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(CARD_KEY)
        return Card.model_validate_json(text) if text else None
    except Exception as error:
        raise ValueError(f"{path} is damaged or cut short. Copy or save it again.") from error


def _is_safetensors(path: Path) -> bool:
    """By its content, since a model hub's cache names files by their hashes."""
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{" and not is_zipfile(path)


def _tensors(path: Path) -> State:
    with safe_open(path, "pt") as file:
        return {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118


class _Inert:
    """Stands in for any object beside the tensors, such as a training run's settings."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


class _InertMapping:
    """The safe unpickler fills only plain mappings, so one stands in for their subclasses."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


def _unpickled(path: Path) -> Any:
    foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zipfile(path) else []
    stand_ins: list[Any] = [
        (type("Inert", (_InertMapping if "dict" in name.lower() else _Inert,), {}), name) for name in foreign
    ]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(path, map_location="cpu", weights_only=True)


def _states_in(content: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, State]]:
    """The tensors of each mapping and list in it."""
    if isinstance(content, list | tuple):
        content = {str(position): item for position, item in enumerate(content)}
    if isinstance(content, Mapping) and len(keys) < DEEPEST:
        if state := {
            key: value for key, value in content.items() if isinstance(key, str) and torch.is_tensor(value)
        }:
            yield ".".join(keys), state
        for key, value in content.items():
            yield from _states_in(value, (*keys, str(key)))


def _named_like(states: Iterable[State], listed: State) -> State:
    """A moving average may be a bare list. It gets the names, and any statistics, of the set that it fits."""
    shapes = [tensor.shape for tensor in listed.values()]
    for state in states if len(listed) > 1 and all(map(str.isdigit, listed)) else ():
        for keys in (list(state), [key for key in state if not key.endswith(STATISTICS)]):
            if [state[key].shape for key in keys] == shapes and not keys[0].isdigit():
                return state | dict(zip(keys, listed.values(), strict=True))
    return listed
