"""What a cell means, however it was typed."""

import re
import unicodedata

import pandas as pd

NO_VALUE = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})


def plain(text: str) -> str:
    """The same text for spellings that differ in letter case, spacing, or a spreadsheet's 1.0 for 1."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0+(?:e[+-]0+)?$", r"\1", text)


def one_spelling(column: pd.Series) -> pd.Series:
    """The column with each value in its commonest spelling, and empty where it says that there is none."""
    chosen = dict.fromkeys(NO_VALUE, "")
    ranked = sorted(column.value_counts().items(), key=lambda item: (-item[1], item[0]))
    return column.map({text: chosen.setdefault(plain(text), text) for text, _ in ranked}).astype(str)
