"""Write and read CSV files whose text no spreadsheet takes for a formula."""

import csv
import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from reports.atomic import replacing

# Text that already has a ' before such a sign gets one more, so that reading can always remove the first.
FORMULA = re.compile(r"'*[=+\-@\t\r]")


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write `frame` as UTF-8 CSV, with every digit of its floats, replacing `path` in one step.

    Args:
        frame: The table. Text that a spreadsheet would take for a formula gets a `'` in front.
        path: The file to write.

    Example:
        >>> import tempfile
        >>> write_table(pd.DataFrame({"id": ["=1+1"]}), file := Path(tempfile.mkdtemp(), "ids.csv"))
        >>> file.read_text().split()
        ['id', "'=1+1"]
    """
    guarded = _map_text(frame, _guard)
    text = guarded.to_csv(index=False, lineterminator="\n")
    if "\r" in text:  # Before Python 3.13, a lone carriage return does not get its cell quoted.
        text = guarded.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    with replacing(path) as temporary:
        temporary.write_bytes(text.replace("\0", r"\x00").encode(errors="backslashreplace"))


def read_table(path: Path, is_number: Callable[[str], bool] = lambda name: False) -> pd.DataFrame:
    """Every cell of a file from `write_table` as the text it was given, or as a float where asked."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 1, 0))
        if file.read() != b"\n":
            raise ValueError("it is cut short")
    # Under a header, pandas would take a surplus cell in the first row for an index and shift the columns.
    names = list(pd.read_csv(path, header=None, dtype=str, na_filter=False, nrows=2).iloc[0])
    if len(set(names)) < len(names):
        raise ValueError("two columns have the same name")
    rows = pd.read_csv(
        path,
        header=0,
        names=names,
        dtype={name: float if is_number(name) else str for name in names},
        keep_default_na=False,
        na_values={name: ["", "nan", "NaN"] for name in filter(is_number, names)},
    )
    return _map_text(rows, _unguard)


def _guard(text: str) -> str:
    return f"'{text}" if FORMULA.match(text) else text


def _unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text) else text


def _map_text(frame: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    """Apply `change` to the text among the cells and the column names."""

    def changed(cell: object) -> object:
        return change(cell) if isinstance(cell, str) else cell

    frame = frame.copy(deep=False)
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        if any(isinstance(cell, str) and change(cell) != cell for cell in frame[name].unique()):
            frame[name] = frame[name].map(changed)
    return frame.rename(columns=changed)
