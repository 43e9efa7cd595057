"""Training, validation and test rows: stratified, grouped and seeded."""

import hashlib
from collections import Counter, defaultdict

import pandas as pd

from adapters.options import OptionError
from harness.data.faults import refuse_rows
from harness.data.labels import findings
from harness.data.leaks import duplicate_hashes, refuse_shared_groups, with_copies
from harness.data.tables.cells import NO_VALUE, plain
from harness.suite.schema import DatasetSpec

SPLITS = ("train", "val", "test")
SPELLINGS = {split: split for split in SPLITS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}
TEST_SHARE, VAL_SHARE = 0.2, 0.1


def given_splits(table: pd.DataFrame) -> pd.Series:
    """The split that the data gives each row, or an empty text."""
    meaning = SPELLINGS | dict.fromkeys(NO_VALUE, "")
    splits = table["split"].map({text: meaning.get(plain(text)) for text in table["split"].unique()})
    refuse_rows(
        table[splits.isna()], lambda row: f'unknown split "{row["split"]}"', "Use train, val or test."
    )
    return splits.astype(str)


def split_table(
    table: pd.DataFrame, declared: pd.Series, spec: DatasetSpec, *, seed: int, trains: bool
) -> pd.DataFrame:
    """The rows that the study uses, each with its split and its group.

    `declared` is the main column of groups alone, before any other was joined to it.
    """
    afresh = spec.split == "grouped"
    if afresh:
        table = table[table["split"].isin(["train", ""])].assign(split="")
        if table.empty:
            raise OptionError("split", "`grouped` splits the training images, and there are none. Remove it.")
    declared, table = declared[table.index].reset_index(drop=True), table.reset_index(drop=True)
    named = table["group"] != ""
    alone = table["image"].mask(table["image"].isin(table["group"]), "image: " + table["image"])
    table = table.assign(group=table["group"].where(named, alone))
    if trains or afresh:
        table["split"] = _drawn_splits(table, declared.where(declared != "", table["image"]), spec, seed)
    else:
        table["split"] = table["split"].replace("", "test")
    if "group" not in spec.accept_leaks:
        refuse_shared_groups(table[named])
    return table


def _drawn_splits(table: pd.DataFrame, declared: pd.Series, spec: DatasetSpec, seed: int) -> pd.Series:
    """Drawn by the declared groups, and again by the joined ones only if that would divide one.

    So a further column of ids changes the split, and has models trained again, only where it shows a leak.
    """
    copies = pd.Series("", table.index) if "file" in spec.accept_leaks else duplicate_hashes(table["file"])
    splits = _training_splits(table, with_copies(declared, copies), seed)
    if declared.equals(table["group"]):
        return splits
    sides = splits.groupby([table["group"], table["split"]]).nunique()
    if sides.max() > 1 or splits.nunique() < len(SPLITS):
        return _training_splits(table, with_copies(table["group"], copies), seed)
    return splits


def _training_splits(table: pd.DataFrame, units: pd.Series, seed: int) -> pd.Series:
    """The given splits, completed so that a model can train. Rows of one unit stay together."""
    splits = table["split"].copy()
    if (splits == "").all():
        splits[:] = "train"
        splits[units.isin(_held_out(units, table["label"], TEST_SHARE, f"{seed} test"))] = "test"
    refuse_rows(table[splits == ""], lambda row: "the split is empty", "Give every row a split, or none.")
    if not (splits == "val").any():
        train = splits == "train"
        held = _held_out(units[train], table["label"][train], VAL_SHARE, f"{seed} val")
        splits[train & units.isin(held)] = "val"
    return splits


def _held_out(units: pd.Series, labels: pd.Series, share: float, seed: str) -> set[str]:
    """Units that hold about this share of each class. A class with two units or more is on both sides."""
    contents: defaultdict[str, Counter[str]] = defaultdict(Counter)
    total: Counter[str] = Counter()
    for unit, label in zip(units.tolist(), labels.tolist(), strict=True):
        names = findings(label) or [""]
        contents[unit].update(names)
        total.update(names)
    held: Counter[str] = Counter()
    chosen = set()
    for unit in sorted(contents, key=lambda unit: hashlib.sha256(f"{seed} {unit}".encode()).digest()):
        counts = contents[unit]
        takes_last = any(held[name] + count == total[name] for name, count in counts.items())
        brings_first = any(not held[name] for name in counts)
        if not takes_last and (brings_first or _brings_closer(counts, held, total, share)):
            chosen.add(unit)
            held.update(counts)
    return chosen


def _brings_closer(counts: Counter[str], held: Counter[str], total: Counter[str], share: float) -> bool:
    """Whether adding `counts` lowers the squared error of the shares that `held` has of each class."""
    changes = (
        n * (n + 2 * (held[name] - share * total[name])) / total[name] ** 2 for name, n in counts.items()
    )
    return sum(sorted(changes)) < 0  # Sorted, so that rounding does not depend on the order of rows.
