"""Label tables, as spreadsheets and editors save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from harness.data.listing import refuse_too_many
from harness.refusal import Refusal

SEPARATORS = (",", ";", "\t", "|")
MOST_TITLE_LINES = 50
MOST_BYTES = 2**30


def read_text(file: Path) -> str:
    try:
        if file.stat().st_size > MOST_BYTES:
            raise Refusal(f"{file}: larger than 1 GiB, which is the limit for a table. Drop unused columns.")
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise Refusal(f'{file}: not UTF-8 text. Save it as "CSV UTF-8".') from error
    refuse_too_many(text.count("\n") - 1, file)
    return text


def column_name(heading: str) -> str:
    return re.sub(r"\s+", "_", heading.strip().casefold())


def read_sheet(file: Path, required: Sequence[str]) -> pd.DataFrame:
    """A table's cells as text, under lower-case headings with `_` for spaces, and each row's `place`."""
    stream = io.StringIO(read_text(file))
    line, separator, headings = _header(file, stream, required)
    columns = _columns(headings, f"{file}, line {line}")
    rows = [
        _row(cells, columns, len(headings), f"{file}, line {number}")
        for number, cells in _records(file, stream, separator, line)
    ]
    if not rows:
        raise Refusal(f"{file}: there are no rows below the header. Add a row for each image.")
    return pd.DataFrame(rows, columns=[*columns, "place"], dtype=str)


def _header(file: Path, stream: io.StringIO, required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line that names the required columns, with the separator that makes it do so."""
    nearest: tuple[int, int, list[str]] = (0, 0, [])
    for number, line in enumerate(islice(stream, MOST_TITLE_LINES), start=1):
        for separator in SEPARATORS:
            cells = next(
                csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
            )
            headings = [column_name(cell) for cell in cells]
            found = len(set(required) & set(headings))
            if found == len(required):
                return number, separator, headings
            if (found, len(cells)) > nearest[:2] and (found or len(nearest[2]) < 2):
                nearest = (found, len(cells), headings)
    missing = ", ".join(f'"{name}"' for name in required if name not in nearest[2])
    seen = ", ".join(nearest[2])[:200]
    hint = f"found: {seen}" if seen and seen.isprintable() else "there is no header in UTF-8"
    raise Refusal(
        f"{file}: no column {missing} ({hint}). "
        f"The header must name the columns {', '.join(required)}, separated by commas, semicolons or tabs."
    )


def _columns(headings: list[str], place: str) -> dict[str, int]:
    """The position of each column. One without a heading, such as a saved index, is left out."""
    columns: dict[str, int] = {}
    for position, heading in enumerate(headings):
        name = "place_" if heading == "place" else heading
        if name and columns.setdefault(name, position) != position:
            raise Refusal(f'{place}: two columns are named "{heading}". Rename or remove one.')
    return columns


def _records(file: Path, stream: io.StringIO, separator: str, above: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise Refusal(f"{file}, line {line}: not valid CSV ({error}). Check its quotation marks.") from error


def _row(cells: list[str], columns: dict[str, int], width: int, place: str) -> list[str]:
    if any(cells[width:]):
        raise Refusal(
            f"{place}: {len(cells)} cells, but the header has {width}. "
            "Put quotation marks around a cell that holds the separator."
        )
    cells += [""] * (width - len(cells))
    return [*(cells[position] for position in columns.values()), place]
