"""Short marks of images, by which weights remember what they were trained on."""

import hashlib
from collections.abc import Collection
from pathlib import Path

import pandas as pd

DIGITS = 12


def fingerprints(table: pd.DataFrame) -> list[str]:
    return [_fingerprint(image, file) for image, file in zip(table["image"], table["file"], strict=True)]


def among(table: pd.DataFrame, known: Collection[str]) -> pd.Series:
    """Which rows have one of these fingerprints. Only files of a known size are read."""
    known, sizes = set(known), {mark.partition(":")[0] for mark in known}
    found = [
        _size(file) in sizes and _fingerprint(image, file) in known
        for image, file in zip(table["image"], table["file"], strict=True)
    ]
    return pd.Series(found, table.index, dtype=bool)


def _size(file: str) -> str:
    try:
        return str(Path(file).stat().st_size) if file else "0"
    except (OSError, ValueError):  # A missing file is refused where it is needed.
        return ""


def _fingerprint(image: str, file: str) -> str:
    """Of the file's bytes, or of a generated image's id."""
    content = Path(file).read_bytes() if file else image.encode()
    return f"{_size(file)}:{hashlib.sha256(content).hexdigest()[:DIGITS]}"
