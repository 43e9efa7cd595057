"""Classes, and each row's label in their spelling."""

import re
from collections.abc import Sequence

import pandas as pd

from adapters.options import OptionError
from harness.data.cells import NO_VALUE, one_spelling, plain
from harness.data.faults import refuse_rows, row_refusal
from model_zoo.spelling import suggestion

JOINER = "|"


def findings(label: str) -> list[str]:
    return [name for part in label.split(JOINER) if (name := part.strip())]


def sorted_classes(table: pd.DataFrame) -> tuple[str, ...]:
    """The classes that the labels name."""
    names = pd.Series([name for label in table["label"] for name in findings(label)], dtype=str)
    classes = tuple(sorted(set(one_spelling(names)) - {""}))
    known = set(classes)
    doubts = {name: doubt for name in classes if (doubt := _doubt(name, known))}
    doubtful = {
        label: name for label in table["label"].unique() for name in findings(label) if name in doubts
    }
    refuse_rows(
        table[table["label"].isin(doubtful)],
        lambda row: f"the label {row['label']!r} {doubts[doubtful[row['label']]]}",
        "Correct it, or, if it is a class of its own, list all classes under `dataset.classes`.",
    )
    return classes


def _doubt(name: str, classes: set[str]) -> str | None:
    """Why a label is more likely a slip than a class."""
    if re.search(r"[\x00-\x1f\u200b\ufeff]", name):
        return "holds an invisible character"
    if (bare := name.strip(".,;:!?*_'\" ")) != name and bare in classes:
        return f'looks like "{bare}"'
    if any(part != name and part.strip() in classes for part in re.split("[,;]", name)):
        return f"looks like several findings, which are joined by {JOINER}"
    return None


def check_classes(classes: Sequence[str]) -> None:
    seen: set[str] = set()
    for name in classes:
        if plain(name) in seen:
            raise OptionError("classes", f'"{name}" is listed twice. Name each class once.')
        if findings(name) != [name]:
            raise OptionError("classes", f'"{name}" has a {JOINER} in it or spaces around it. Remove them.')
        seen.add(plain(name))


def settled_labels(table: pd.DataFrame, classes: Sequence[str], *, multilabel: bool) -> pd.Series:
    """Each label with its findings in the spelling and order of `classes`."""
    index = {plain(name): position for position, name in enumerate(classes)}
    named = {label: findings(label) for label in table["label"].unique()}
    unknown = {label: name for label, names in named.items() for name in names if plain(name) not in index}
    _refuse_unknown(table[table["label"].isin(unknown)], unknown, classes)
    settled = {
        label: JOINER.join(classes[position] for position in sorted({index[plain(name)] for name in names}))
        for label, names in named.items()
    }
    labels = table["label"].map(settled).astype(str)
    if not multilabel:
        refuse_rows(table[labels == ""], lambda row: "the label is empty", "Fill it in, or remove the row.")
    return labels


def _refuse_unknown(rows: pd.DataFrame, unknown: dict[str, str], classes: Sequence[str]) -> None:
    if rows.empty:
        return
    place, name = rows["place"].iloc[0], unknown[rows["label"].iloc[0]]
    if plain(name) in NO_VALUE:
        cause, fix = f'the label is missing ("{name}")', "Fill it in, or remove the row."
    else:
        cause = f'the label "{name}" is not among the classes'
        fix = f"{suggestion(name, classes)} Correct it, or add it to `dataset.classes`."
    raise row_refusal(place, cause, count=len(rows), fix=fix)
