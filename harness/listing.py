"""`harness list`: what a suite may name."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import yaml

from adapters import EXPLAINERS
from adapters.options import REQUIRED, defaults
from adapters.registry import Registry
from harness.data import DATASETS
from harness.metrics import METRICS
from harness.suite import shipped_suites
from model_zoo.architectures.lookup import OURS

NAME_WIDTH = 34


def _line(name: str, text: str) -> str:
    return f"{name:<{NAME_WIDTH}} {text}"


def _options(function: Callable[..., Any]) -> str:
    options = {
        name: "(required)" if value is REQUIRED else value for name, value in defaults(function).items()
    }
    return (
        " " + yaml.dump(options, default_flow_style=True, sort_keys=False, width=1000).strip()
        if options
        else ""
    )


def _entries(registry: Registry[Any]) -> Iterator[str]:
    for name in registry.names():
        try:
            yield _line(name, registry[name].summary + _options(registry[name].function))
        except ValueError as error:
            yield _line(name, str(error))


def _models() -> Iterator[str]:
    for name, architecture in OURS.items():
        yield _line(
            name, f"{architecture.title}; its ordinary ImageNet weights are {architecture.pretrained}."
        )
    yield _line(
        "any timm name",
        "Such as resnet50, densenet121.tv_in1k or vit_base_patch16_224; see timm.list_models().",
    )
    yield _line("OWNER/NAME", "A timm or transformers classifier on the Hugging Face hub.")
    yield _line("FOLDER", "A transformers classifier, as save_pretrained writes it.")
    yield _line("FILE.py:FUNCTION", "A function without arguments that returns a torch module.")


def _suites() -> Iterator[str]:
    for name, file in shipped_suites().items():
        yield _line(name, file.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# "))


LISTS: dict[str, Callable[[], Iterator[str]]] = {
    "explainers": partial(_entries, EXPLAINERS),
    "metrics": partial(_entries, METRICS),
    "datasets": partial(_entries, DATASETS),
    "models": _models,
    "suites": _suites,
}
