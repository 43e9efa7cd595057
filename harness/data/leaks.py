"""What training and test must not share: a patient or lesion, and a file."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from pathlib import Path

import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from harness.data.faults import refuse_rows

SAMPLE_BYTES = 4096


def refuse_shared_groups(table: pd.DataFrame) -> None:
    refuse_rows(
        _on_both_sides(table, table["group"]),
        lambda row: f'the group "{row["group"]}" is in both test and {row["other_split"]}',
        "Keep each patient or lesion on one side, split afresh with `dataset.split: grouped`, "
        "or accept the leak with `dataset.accept_leaks: [group]`.",
    )


def refuse_shared_content(table: pd.DataFrame, content: pd.Series) -> None:
    """`content` is equal for identical images, and empty where it is unknown or unique."""
    refuse_rows(
        _on_both_sides(table, content),
        lambda row: f"the test image {row['image']} is identical to {row['other']} in {row['other_split']}",
        "Remove one of the two, or accept the leak with `dataset.accept_leaks: [file]`.",
    )


def _on_both_sides(table: pd.DataFrame, keys: pd.Series) -> pd.DataFrame:
    """A test row for each key that training or validation has too, with one such `other` image."""
    keyed = table[["image", "split", "group", "place"]].assign(key=keys)[keys != ""]
    test = keyed["split"] == "test"
    others = keyed.loc[~test, ["key", "image", "split"]].set_axis(["key", "other", "other_split"], axis=1)
    return keyed[test].drop_duplicates("key").merge(others.drop_duplicates("key"), on="key")


def inseparable_units(table: pd.DataFrame) -> pd.Series:
    """Each row's group, merged with the groups that hold a copy of one of its files."""
    copies = duplicate_hashes(table["file"])
    pairs = list(zip(table["group"][copies != ""], copies[copies != ""], strict=True))
    linked = DisjointSet(group for group, _ in pairs)
    first: dict[str, str] = {}
    for group, content in pairs:
        linked.merge(group, first.setdefault(content, group))
    names = {group: name for unit in linked.subsets() for name in [min(unit)] for group in unit}
    return table["group"].map(lambda group: names.get(group, group))


def duplicate_hashes(files: pd.Series) -> pd.Series:
    """The hash of each file that has a copy, else an empty text. Few files are read to their end."""
    suspects: Iterable[str] = filter(None, files.tolist())
    for trait in (os.path.getsize, _middle):
        suspects = _repeated(suspects, trait)
    hashes = _repeated(suspects, _hash)
    return files.map(lambda file: hashes.get(file, ""))


def _repeated(files: Iterable[str], trait: Callable[[str], Hashable]) -> dict[str, Hashable]:
    traits = {}
    for file in files:
        with suppress(OSError, ValueError):  # An unreadable file is refused where it is needed.
            traits[file] = trait(file)
    counts = Counter(traits.values())
    return {file: value for file, value in traits.items() if counts[value] > 1}


def _middle(file: str) -> bytes:
    with Path(file).open("rb", buffering=0) as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - SAMPLE_BYTES) // 2)
        return hashlib.sha256(stream.read(SAMPLE_BYTES)).digest()


def _hash(file: str) -> str:
    with Path(file).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
