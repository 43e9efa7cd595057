"""Refusing faulty rows and files, with one message for all that share a fault."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from harness.refusal import Refusal


def row_refusal(place: str, cause: str, *, count: int = 1, fix: str = "") -> Refusal:
    """The refusal of the first of `count` rows that share a fault."""
    more = f" (and {count - 1:,} more)" if count > 1 else ""
    return Refusal(f"{place}: {cause}{more}. {fix}".rstrip())


def refuse_rows(rows: pd.DataFrame, cause: Callable[[Any], str], fix: str) -> None:
    """Refuse if there are any rows, naming the first and counting the others."""
    if len(rows):
        first = rows.iloc[0]
        raise row_refusal(first["place"], cause(first), count=len(rows), fix=fix)


class BadFile(Exception):
    """A file that is no usable image. `cause` continues a sentence that starts with the file's name."""

    def __init__(self, file: str, cause: str, fix: str = "Replace the file, or leave it out.") -> None:
        super().__init__(file, cause, fix)
        self.file, self.cause, self.fix = file, cause, fix
