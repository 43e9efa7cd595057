"""Write the tables of explainers.md from the registries: `make docs`."""

import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import yaml

from adapters import EXPLAINERS, Probe
from adapters.baselines import BASELINES
from adapters.options import REQUIRED, defaults
from model_zoo import Request, initial_classifier
from model_zoo.traits import described

PAGE = Path(__file__).with_name("explainers.md")


def _options(function: Callable[..., Any]) -> str:
    def shown(name: str, value: Any) -> str:
        if value is REQUIRED:
            return f"`{name}`"
        return f"`{yaml.dump({name: value}, default_flow_style=True, sort_keys=False).strip()[1:-1]}`"

    return ", ".join(shown(name, value) for name, value in defaults(function).items())


def _explainers() -> Iterator[list[str]]:
    model = initial_classifier(Request("resnet18", ("a", "b"), 224), "scratch")
    probe = Probe(model, torch.rand(1, 3, 224, 224), torch.tensor([0]))
    yield ["Name (tag)", "Map", "Options", "Needs", "Passes", "Reference"]
    for entry in sorted((EXPLAINERS[name] for name in EXPLAINERS.names()), key=lambda entry: entry.name):
        if entry.is_builtin:
            options = defaults(entry.function)
            needs, cost = described(entry.needs_with(options)), str(entry.cost_of(probe, options))
            name = f"`{entry.name}` ({'control' if entry.kind == 'control' else entry.tag})"
            yield [name, entry.summary, _options(entry.function), needs, cost, entry.reference]


def _baselines() -> Iterator[list[str]]:
    yield ["Name", "A hidden pixel becomes", "Options"]
    yield from ([f"`{name}`", inspect.getdoc(way) or "", _options(way)] for name, way in BASELINES.items())


def _table(rows: Iterator[list[str]]) -> str:
    header, *body = ([cell.replace("|", r"\|") for cell in row] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *body])


def page() -> str:
    text = PAGE.read_text(encoding="utf-8")
    for name, rows in {"explainers": _explainers(), "baselines": _baselines()}.items():
        before, mark, _, after = re.split(rf"(<!-- generated: {name} -->\n\n)((?:\|.*\n)*)", text)
        text = before + mark + _table(rows) + after
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
