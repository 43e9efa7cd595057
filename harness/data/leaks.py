"""What training and test must not share: a patient or lesion, and a file."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable
from contextlib import suppress
from pathlib import Path

import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from harness.data.faults import refuse_rows
from harness.data.files import parts_of

SAMPLE_BYTES = 4096
FINGERPRINT_DIGITS = 12


def refuse_shared_groups(table: pd.DataFrame) -> None:
    refuse_rows(
        _on_both_sides(table, table["group"]),
        lambda row: f'the group "{row["group"]}" is in both test and {row["other_split"]}',
        "Keep each patient or lesion on one side, split afresh with `dataset.split: grouped`, "
        "or accept the leak with `dataset.accept_leaks: [group]`. If a column or the paths were "
        "wrongly taken for ids, list them under `dataset.not_groups`.",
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


def with_copies(groups: pd.Series, copies: pd.Series) -> pd.Series:
    """Each row's group, merged with the groups that hold a copy of one of its files."""
    pairs = list(zip(groups[copies != ""], copies[copies != ""], strict=True))
    linked = DisjointSet(group for group, _ in pairs)
    first: dict[str, str] = {}
    for group, content in pairs:
        linked.merge(group, first.setdefault(content, group))
    names = {group: name for unit in linked.subsets() for name in [min(unit)] for group in unit}
    return groups.map(lambda group: names.get(group, group))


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


def fingerprints(table: pd.DataFrame) -> list[str]:
    """A short hash of each image, by which weights remember what they were trained on."""
    return [_fingerprint(image, file) for image, file in zip(table["image"], table["file"], strict=True)]


def has_fingerprint(table: pd.DataFrame, known: Collection[str]) -> pd.Series:
    """Which rows have one of these fingerprints. Only files of a known size are read."""
    known, sizes = set(known), {mark.partition(":")[0] for mark in known}
    found = [
        _size(file) in sizes and _fingerprint(image, file) in known
        for image, file in zip(table["image"], table["file"], strict=True)
    ]
    return pd.Series(found, table.index, dtype=bool)


def _size(file: str) -> str:
    try:
        return str(sum(part.stat().st_size for part in parts_of(file))) if file else "0"
    except (OSError, ValueError):  # A missing file is refused where it is needed.
        return ""


def _fingerprint(image: str, file: str) -> str:
    """Of the file's bytes, or of a generated image's id."""
    content = hashlib.sha256(b"" if file else image.encode())
    for part in parts_of(file) if file else ():
        content.update(part.read_bytes())
    return f"{_size(file)}:{content.hexdigest()[:FINGERPRINT_DIGITS]}"
