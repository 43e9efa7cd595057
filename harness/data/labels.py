"""The task, its classes, and each row's label in their spelling."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np
import pandas as pd

from adapters.options import OptionError
from harness.data.faults import refuse_rows, row_refusal
from harness.data.listing import Listing
from harness.data.tables.cells import NO_VALUE, one_spelling, plain
from model_zoo.spelling import suggestion
from model_zoo.target import BACKGROUND_AND_FOREGROUND, VALUE, Task

JOINER = "|"
NO_FINDING = "No Finding"
MANY_ROWS = 20
"""Among this many rows, what a single one does is more likely a slip than a rule."""
COMMON_CLASS = 10


@dataclass(frozen=True)
class Labelling:
    labels: pd.Series
    classes: tuple[str, ...]
    multilabel: bool
    notes: list[str]


def findings(label: str) -> list[str]:
    return [name for part in label.split(JOINER) if (name := part.strip())]


def is_no_finding(name: str) -> bool:
    return re.fullmatch(r"no[ _-]?findings?", plain(name)) is not None


def check_classes(classes: Sequence[str]) -> None:
    seen: set[str] = set()
    for name in classes:
        if plain(name) in seen:
            raise OptionError("classes", f'"{name}" is listed twice. Name each class once.')
        if findings(name) != [name]:
            raise OptionError("classes", f'"{name}" has a {JOINER} in it or spaces around it. Remove them.')
        seen.add(plain(name))


def read_labels(
    table: pd.DataFrame, listing: Listing, given: Sequence[str] | None, task: Task = "classification"
) -> Labelling:
    """Check the labels against the task, and against the classes that the suite or loader gives."""
    if task == "regression":
        return _read_values(table, given)
    if task == "segmentation":
        classes = tuple(given or BACKGROUND_AND_FOREGROUND)
        numbered = ", ".join(f"{number} is {name}" for number, name in enumerate(classes))
        meaning = numbered if classes[2:] else f"all that is marked is {classes[-1]}"
        note = f"The task is segmentation. In a mask, {meaning}."
        return Labelling(pd.Series("", table.index), classes, False, [note])
    return _read_classes(table, listing, given)


def _read_values(table: pd.DataFrame, grades: Sequence[str] | None) -> Labelling:
    """Numbers stay as they are. Grades that have names count from 0, in the order that the suite gives."""
    # A decimal comma counts, but not in 1,234, which could be a thousand.
    texts = table["label"].map(plain).str.replace("−", "-")
    texts = texts.str.replace(r"^(-?\d+),(\d\d?|\d{4,})$", r"\1.\2", regex=True)
    values, notes = pd.to_numeric(texts.where(texts != ""), errors="coerce").astype(float), []
    if grades and values.isna().any():
        values = _in_spelling_of(grades, table).map({name: float(at) for at, name in enumerate(grades)})
        notes.append(f"The grades {', '.join(grades)} stand for 0, 1, ..., in this order.")
    refuse_rows(
        table[~np.isfinite(values)],
        lambda row: f'the label "{row["label"]}" is no number' if row["label"] else "the label is empty",
        "Correct it, or remove the row. List named grades under `dataset.classes`, lowest first.",
    )
    task = f"The task is regression, with labels from {values.min():g} to {values.max():g}."
    return Labelling(values.map(value_text), VALUE, False, [task, *notes])


def value_text(value: float) -> str:
    """A regression's label as the data set's table holds it, with all its digits."""
    return repr(float(value)).removesuffix(".0")


def _read_classes(table: pd.DataFrame, listing: Listing, given: Sequence[str] | None) -> Labelling:
    """Whether an image may have several findings is told from the labels."""
    notes = []
    if given and listing.unnamed_classes and not set(listing.classes or ()) <= set(given):
        table = _with_names(table, listing.classes or (), given)
        notes.append(f"The labels 0, 1, ... stand for {', '.join(given)}, in this order.")
    known = given or listing.classes
    multilabel = listing.multilabel or _is_multilabel(table, known, empty_is_none=listing.column_per_class)
    if multilabel and not any(map(is_no_finding, given or ())):
        if any(is_no_finding(name) for label in table["label"].unique() for name in findings(label)):
            notes.append(f'"{NO_FINDING}" is no class: it means that an image has none.')
        table = table.assign(label=_without_no_finding(table["label"]))
        known = known and [name for name in known if not is_no_finding(name)]
    classes = tuple(known or _sorted_classes(table, multilabel=multilabel))
    labels = _in_spelling_of(classes, table)
    if multilabel:
        several, none = labels.str.contains(JOINER, regex=False).sum(), (labels == "").sum()
        task = f"The task is multilabel: {several:,} images have several findings, and {none:,} have none."
    else:
        refuse_rows(table[labels == ""], lambda row: "the label is empty", "Fill it in, or remove the row.")
        task = "Each image has one class."
    return Labelling(labels, classes, multilabel, [task, *notes])


def _with_names(table: pd.DataFrame, numbers: Sequence[str], names: Sequence[str]) -> pd.DataFrame:
    if len(names) < len(numbers):
        raise OptionError("classes", f"the data has {len(numbers)} classes. Name each, in their order.")
    named = {
        label: JOINER.join(names[numbers.index(number)] for number in findings(label))
        for label in table["label"].unique()
    }
    return table.assign(label=table["label"].map(named))


def _without_no_finding(labels: pd.Series) -> pd.Series:
    kept = {
        label: JOINER.join(name for name in findings(label) if not is_no_finding(name))
        for label in labels.unique()
    }
    return labels.map(kept).astype(str)


def _is_multilabel(table: pd.DataFrame, known: Sequence[str] | None, *, empty_is_none: bool) -> bool:
    """Whether images have several findings, or are said to have none. One row alone does not decide it."""
    labels = table["label"]
    counts = labels.map({label: len(set(map(plain, findings(label)))) for label in labels.unique()})
    several, empty = counts > 1, counts == 0
    none = empty & empty_is_none
    if known and not any(map(is_no_finding, known)):
        none |= (_without_no_finding(labels) == "") & ~empty
    if not (several | none).any():
        return False
    odd = several | none | empty
    if odd.sum() == 1 and (len(table) >= MANY_ROWS or not several.any()):
        amount = "several classes" if several.any() else "no class"
        refuse_rows(
            table[odd],
            lambda row: f"this image has {amount}, and every other has exactly one",
            "Correct the row, or, if the task is multilabel, set `dataset.multilabel: true`.",
        )
    return True


def _sorted_classes(table: pd.DataFrame, *, multilabel: bool) -> tuple[str, ...]:
    """The classes that the labels name."""
    names = pd.Series([name for label in table["label"] for name in findings(label)], dtype=str)
    counts = Counter(name for name in one_spelling(names) if name)
    doubts = {name: doubt for name in counts if (doubt := _doubt(name, counts, multilabel=multilabel))}
    doubtful = {
        label: name for label in table["label"].unique() for name in findings(label) if name in doubts
    }
    refuse_rows(
        table[table["label"].isin(doubtful)],
        lambda row: f"the label {row['label']!r} {doubts[doubtful[row['label']]]}",
        "Correct it, or, if it is a class of its own, list all classes under `dataset.classes`.",
    )
    return tuple(sorted(counts))


def _doubt(name: str, counts: Counter[str], *, multilabel: bool) -> str | None:
    """Why a label is more likely a slip than a class."""
    if re.search(r"[\x00-\x1f\u200b\ufeff]", name):
        return "holds an invisible character"
    if (bare := name.strip(".,;:!?*_'\" ")) != name and bare in counts:
        return f'looks like "{bare}"'
    if any(part != name and part.strip() in counts for part in re.split("[,;]", name)):
        return f"looks like several findings, which are joined by {JOINER}"
    if counts[name] > 1 and MANY_ROWS * counts[name] > counts.total():
        return None
    others = {other: count for other, count in counts.items() if other != name}
    for other, count in others.items():
        is_far_commoner = count > 1 if counts[name] == 1 else count >= MANY_ROWS * counts[name]
        if is_far_commoner and is_misspelling(name, other):
            return f'looks like "{other}"'
    if counts[name] == 1 and len(others) > 1:
        if name.startswith("#") or name in ("-", "–", "."):
            return "looks like a missing value"
        if not _is_number(name) and all(map(_is_number, others)):
            return "is the only one that is no number"
        if min(others.values()) >= COMMON_CLASS and not multilabel:
            return "is in this row alone"
    return None


def is_misspelling(name: str, other: str) -> bool:
    """Whether two names are nearly the same, and differ in more than a grade such as 2, B or III."""
    first, second = (re.findall(r"\d+|[^\W\d_]+|[+-]+$", plain(text)) for text in (name, other))
    if "".join(first) == "".join(second):
        return not _is_number(name)
    if all(len(word) <= 3 or word.isdigit() for word in set(first) ^ set(second)):
        return False
    return SequenceMatcher(None, "".join(first), "".join(second)).ratio() >= 0.8


def _is_number(name: str) -> bool:
    return re.fullmatch(r"-?\d+([.,]\d+)?", name) is not None


def _in_spelling_of(classes: Sequence[str], table: pd.DataFrame) -> pd.Series:
    """Each label with its findings in the spelling and order of `classes`."""
    index = {plain(name): position for position, name in enumerate(classes)}
    named = {label: findings(label) for label in table["label"].unique()}
    unknown = {label: name for label, names in named.items() for name in names if plain(name) not in index}
    _refuse_unknown(table[table["label"].isin(unknown)], unknown, classes)
    spelt = {
        label: JOINER.join(classes[position] for position in sorted({index[plain(name)] for name in names}))
        for label, names in named.items()
    }
    return table["label"].map(spelt).astype(str)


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
