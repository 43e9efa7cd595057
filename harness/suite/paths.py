"""Paths in a suite are relative to the file that names them."""

import os
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".tar", ".pkl")
NOT_FILES = ("scratch", "imagenet", "imagenet_converted")


def anchored(layer: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The layer with its paths made absolute. What has the wrong type is left for the schema to refuse."""
    result = dict(layer)
    if isinstance(plugins := layer.get("plugins"), str | PathLike | list | tuple):
        files = plugins if isinstance(plugins, list | tuple) else [plugins]
        result["plugins"] = [_absolute(file, folder) for file in files]
    if isinstance(dataset := layer.get("dataset"), Mapping):
        result["dataset"] = _dataset(dataset, folder)
    if isinstance(models := layer.get("models"), Mapping):
        result["models"] = {name: _model(model, folder) for name, model in models.items()}
    if isinstance(explainers := layer.get("explainers"), Mapping):
        result["explainers"] = {name: _explainer(entry, folder) for name, entry in explainers.items()}
    if isinstance(quick := layer.get("quick"), Mapping):
        result["quick"] = anchored(quick, folder)
    return result


def _absolute(path: Any, folder: Path) -> Any:
    if not isinstance(path, str | PathLike):
        return path
    return str((folder / os.path.expanduser(path)).resolve())  # noqa: PTH111 (Path's raises for ~nobody)


def _dataset(dataset: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    result = dict(dataset)
    if "root" in dataset:
        result["root"] = _absolute(dataset["root"], folder)
    for key in ("images", "boxes") if dataset.get("name", "table") == "table" else ():
        # What does not exist here stays relative, and is sought beside the table.
        if isinstance(path := _absolute(dataset.get(key), folder), str) and os.path.exists(path):  # noqa: PTH110
            result[key] = path
    return result


def _explainer(entry: Any, folder: Path) -> Any:
    has_folder = isinstance(entry, Mapping) and "folder" in entry
    return {**entry, "folder": _absolute(entry["folder"], folder)} if has_folder else entry


def _folder_or_hub(name: str, folder: Path) -> str:
    """A model's folder as its absolute path, and `owner/name` as a hub name unless there is such a folder."""
    path = _absolute(name, folder)
    if Path(path, "config.json").is_file() or name.startswith((".", "/", "~")):
        return path
    is_hub_name = re.fullmatch(r"[\w.-]+/[\w.-]+", name)
    return name if not is_hub_name else path if Path(path).is_dir() else f"hf-hub:{name}"


def _model(model: Any, folder: Path) -> Any:
    if not isinstance(model, Mapping):
        return model
    result = dict(model)
    file, _, function = str(model.get("arch")).rpartition(":")
    if file.lower().endswith(".py"):
        result["arch"] = f"{_absolute(file, folder)}:{function}"
    elif isinstance(arch := model.get("arch"), str | PathLike):
        result["arch"] = _folder_or_hub(str(arch), folder)
    for key in model.keys() & {"weights", "init"}:
        if isinstance(given := model[key], list | tuple):
            result[key] = [_weights(source, key, folder) for source in given]
        elif isinstance(given, Mapping):
            result[key] = {name: _weights(source, key, folder) for name, source in given.items()}
        else:
            result[key] = _weights(given, key, folder)
    return result


def _weights(source: Any, key: str, folder: Path) -> Any:
    name = str(source)
    # `init` may also name another model.
    is_file = key == "weights" or name.lower().endswith(WEIGHT_SUFFIXES) or (folder / name).is_file()
    return (
        _absolute(source, folder)
        if is_file and name not in NOT_FILES and not name.startswith("hf-hub:")
        else source
    )
