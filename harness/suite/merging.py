"""One layer of a suite over another: mappings merge, `false` drops an entry, a list replaces."""

from collections.abc import Mapping
from typing import Any

from harness.suite.schema import TRAINING_KEYS

Layer = dict[str, Any]
NAMED = ("models", "explainers", "metrics")


def merge(base: Layer, over: Mapping[str, Any], *, revive: bool = True) -> Layer:
    """A dropped model, explainer or metric stays as `False`. Unless `revive`, `over` cannot bring it back.

    A model that stops training does not inherit how it trained.
    """
    merged = dict(base)
    for key, value in over.items():
        if key in NAMED:
            merged[key] = _merge_named(base.get(key), value, revive=revive)
        elif key == "quick" and isinstance(value, Mapping):
            merged[key] = merge(base[key] if isinstance(base.get(key), dict) else {}, value)
        else:
            merged = _merge_plain(merged, {key: value})
    return merged


def without_dropped(layer: Layer) -> Layer:
    return layer | {
        key: {name: entry for name, entry in layer[key].items() if entry is not False}
        for key in NAMED
        if isinstance(layer.get(key), dict)
    }


def _merge_plain(base: Layer, over: Mapping[str, Any]) -> Layer:
    merged = dict(base)
    for key, value in over.items():
        if isinstance(value, Mapping):
            merged[key] = _merge_plain(base[key] if isinstance(base.get(key), dict) else {}, value)
        elif value is False and base.get(key) is not None and not isinstance(base[key], bool):
            del merged[key]
        else:
            merged[key] = value
    return merged


class Listed(dict[str, Any]):
    """Entries given as a list. They replace those of every layer below, also from within `quick`."""


def _merge_named(base: Any, over: Any, *, revive: bool) -> Any:
    entries = base if isinstance(base, dict) else {}
    if isinstance(over, list | tuple):
        over = Listed(_entries(over))
    if not isinstance(over, Mapping):
        return over
    if isinstance(over, Listed):
        return Listed(over | {name: False for name in entries if name not in over})
    merged = type(entries)(entries)
    for name, entry in over.items():
        below = entries.get(name)
        if below is not False or revive:
            entry = {} if entry is None or entry is True else entry
            is_mapping = isinstance(entry, Mapping)
            if (
                is_mapping
                and isinstance(below, dict)
                and (entry.get("init") is False or entry.get("weights"))
            ):
                below = {key: value for key, value in below.items() if key not in TRAINING_KEYS}
            merged[name] = (
                _merge_plain(below if isinstance(below, dict) else {}, entry) if is_mapping else entry
            )
    return merged


def _entries(items: list[Any] | tuple[Any, ...]) -> Layer:
    """A list's items are names, or `name: {options}`."""
    mappings = (item if isinstance(item, Mapping) else {str(item): {}} for item in items)
    return {name: {} if entry is None else entry for mapping in mappings for name, entry in mapping.items()}
