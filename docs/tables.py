"""Write the tables of explainers.md and metrics.md from the registries: `make docs`."""

import inspect
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
import yaml

from adapters import EXPLAINERS, Probe
from adapters.baselines import BASELINES
from adapters.options import REQUIRED, defaults
from harness.metrics import METRICS, Metric
from harness.quantus.corrections import REFUSED
from model_zoo import Request, initial_classifier
from model_zoo.inspection.traits import described

DOCS = Path(__file__).parent
SIZE = 224
FAMILIES = [
    "Faithfulness",
    "Ground truth",
    "Randomisation",
    "Robustness",
    "Localisation",
    "Complexity",
    "Axiomatic",
]
ACROSS_MODELS = {
    "value": "Models are compared by the value.",
    "gain": "The value reflects a model's confidence, so models are compared by its gain over `random`.",
    "never": "The value is in one model's units, or summed over its blocks.",
}
QUANTUS_VALUES = {
    "computed": "Quantus's own numbers.",
    "same": "Comparable with published Quantus values at the same settings. Ties may fall otherwise.",
    "redefined": "Not comparable: [the definition differs](#where-the-built-in-metrics-differ-from-quantus).",
    "absent": "Quantus has no such metric.",
}


def _options(function: Callable[..., Any]) -> str:
    def shown(name: str, value: Any) -> str:
        if value is REQUIRED:
            return f"`{name}`"
        return f"`{yaml.dump({name: value}, default_flow_style=True, sort_keys=False).strip()[1:-1]}`"

    return ", ".join(shown(name, value) for name, value in defaults(function).items())


def _explainers() -> Iterator[list[str]]:
    model = initial_classifier(Request("resnet18", ("a", "b"), SIZE), "scratch")
    probe = Probe(model, torch.rand(1, 3, SIZE, SIZE), torch.tensor([0]))
    yield ["Name (in reports, tag)", "Map", "Claims", "Options", "Needs", "Passes", "Reference"]
    for entry in sorted((EXPLAINERS[name] for name in EXPLAINERS.names()), key=lambda entry: entry.name):
        if entry.is_builtin:
            options = defaults(entry.function)
            needs, cost = described(entry.needs_with(options)), str(entry.cost_of(probe, options))
            name = f"`{entry.name}` ({entry.title}{'' if entry.kind == 'control' else f', {entry.tag}'})"
            claim = "" if entry.from_file else entry.claim_with(options)
            hides = " It hides pixels." if claim and entry.hides_pixels_with(options) else ""
            yield [
                name,
                entry.summary + hides,
                claim or "",
                _options(entry.function),
                needs,
                cost,
                entry.reference,
            ]


def _baselines() -> Iterator[list[str]]:
    yield ["Name", "A hidden pixel becomes", "Options"]
    yield from ([f"`{name}`", inspect.getdoc(way) or "", _options(way)] for name, way in BASELINES.items())


def _by_family() -> list[Metric]:
    def place(metric: Metric) -> tuple[int, str, str]:
        return [*FAMILIES, metric.family].index(metric.family), metric.family, metric.name

    return sorted((metric for name in METRICS.names() if (metric := METRICS[name]).is_builtin), key=place)


def _cost(metric: Metric) -> str:
    if metric.per == "split":
        return "training"
    if metric.workload is None:
        return "none"
    work = metric.workload(defaults(metric.function), (SIZE, SIZE))
    counts = {
        "passes": work.forward_each,
        "shared": work.forward_once,
        "map" + "s" * (work.maps > 1): work.maps,
        "map" + "s" * (work.maps_a_block > 1) + " a block": work.maps_a_block,
    }
    return " + ".join(f"{count:,} {kind}" for kind, count in counts.items() if count) or "none"


def _chance(value: Any) -> str:
    return "mask's share" if value == "mask_share" else "" if value is None else f"{value:g}"


def _description(metric: Metric) -> str:
    return " ".join((inspect.getdoc(metric.function) or "").split())


def _metrics() -> Iterator[list[str]]:
    yield ["Name (in reports)", "Value", "Better", "Chance", "Cost", "Options", "Reference"]
    for family, metrics in groupby(_by_family(), lambda metric: metric.family):
        yield [f"**{family}**", *[""] * 6]
        for metric in metrics:
            notes = [f"One value for each {metric.per}."] * (metric.per != "image")
            notes += ["Summarised by the median."] * (metric.summarised_by == "median")
            chance = _chance(metric.chance_with(defaults(metric.function)))
            yield [
                f"`{metric.name}` ({metric.title})", " ".join([_description(metric), *notes]), metric.better,
                chance, _cost(metric), _options(metric.function), metric.reference,
            ]  # fmt: skip


def _names_by(field: str, meanings: dict[str, str]) -> Iterator[list[str]]:
    yield [f"`{field}`", "Meaning", "Metrics"]
    for value, meaning in meanings.items():
        names = [f"`{metric.name}`" for metric in _by_family() if getattr(metric, field) == value]
        yield [f"`{value}`", meaning, ", ".join(names) or "Any [`quantus.Name`](#quantuss-own-classes)"]


def _differences() -> Iterator[list[str]]:
    yield ["Name", "Difference, and why"]
    yield from (
        [f"`{metric.name}`", " ".join(metric.differences)] for metric in _by_family() if metric.differences
    )


def _refused() -> Iterator[list[str]]:
    yield ["Name", "Not offered because"]
    for reason, names in groupby(METRICS.refused, METRICS.refused.get):
        yield [", ".join(f"`{name}`" for name in names), reason]


def _refused_classes() -> Iterator[list[str]]:
    yield ["Class", "Refused because"]
    yield from ([f"`quantus.{name}`", reason] for name, reason in REFUSED.items())


PAGES = {
    DOCS / "explainers.md": {"explainers": _explainers, "baselines": _baselines},
    DOCS / "metrics.md": {
        "metrics": _metrics,
        "across_models": partial(_names_by, "across_models", ACROSS_MODELS),
        "quantus_values": partial(_names_by, "quantus_values", QUANTUS_VALUES),
        "differences": _differences,
        "refused": _refused,
        "refused_classes": _refused_classes,
    },
}


def _table(rows: Iterator[list[str]]) -> str:
    header, *body = ([cell.replace("|", r"\|") for cell in row] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *body])


def page(file: Path) -> str:
    text = file.read_text(encoding="utf-8")
    for name, rows in PAGES[file].items():
        before, mark, _, after = re.split(rf"(<!-- generated: {name} -->\n\n)((?:\|.*\n)*)", text)
        text = before + mark + _table(rows()) + after
    return text


if __name__ == "__main__":
    for file in PAGES:
        file.write_text(page(file), encoding="utf-8")
