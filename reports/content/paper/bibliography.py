"""The works behind a run. In library.bib, the comment above an entry lists what it is known by."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from reports.schema import ModelInfo

ENTRY = re.compile(r"^% (?P<names>[^\n]+)\n(?P<text>@\w+\{(?P<key>[^,]+),\n.*?^\}\n)", re.M | re.S)
ARCHITECTURES = {"densenet": "densenet", "resnet": "resnet", "cinet": "cinet", "vit_": "vit"}
VARIANTS = {"ordinary": [], "bcos": ["bcos"], "converted": ["bcos", "converted"]}


@dataclass(frozen=True)
class Citation:
    key: str
    short: str
    """Such as "Rong et al. 2022"."""
    text: str


def works(*names: str) -> list[Citation]:
    """The works that are known by any of these references, or by `dataset:NAME` or `model:KIND`."""
    return list(dict.fromkeys(work for name in names for work in _library().get(name, [])))


def model_works(model: ModelInfo) -> list[Citation]:
    kinds = [
        kind for start, kind in ARCHITECTURES.items() if model.arch.removeprefix("bcos_").startswith(start)
    ]
    pretrained = ["dataset:imagenet"] if model.pretraining.startswith("ImageNet") else []
    return works(*(f"model:{kind}" for kind in kinds + VARIANTS[model.variant]), *pretrained)


def bibtex(cited: Iterable[Citation]) -> str:
    entries = (work.text for work in sorted(set(cited), key=lambda work: work.key))
    return "\n".join(["% The works that methods.tex cites.\n", *entries])


@cache
def _library() -> dict[str, list[Citation]]:
    source = files("reports.content.paper").joinpath("library.bib").read_text(encoding="utf-8")
    library: dict[str, list[Citation]] = {}
    for entry in ENTRY.finditer(source):
        names = entry["names"].split(" | ")
        for name in names:
            library.setdefault(name, []).append(Citation(entry["key"], names[0], entry["text"]))
    return library
