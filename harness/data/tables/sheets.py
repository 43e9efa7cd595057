"""Reading a table from a CSV file or an Excel workbook, as people save them."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from adapters.options import OptionError
from harness.data.listing import refuse_too_many
from harness.refusal import Refusal
from model_zoo.spelling import suggestion

SEPARATORS = (",", ";", "\t", "|")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
MOST_TITLE_LINES = 50
MOST_BYTES = 2**30
MOST_WORKBOOK_BYTES = 2**28

RequiredColumns = Sequence[str | tuple[str, ...]]
"""Column names. Of those in a tuple, one is enough."""
NumberedRow = tuple[int, list[str]]
"""A line's number and its cells."""


def read_text(file: Path) -> str:
    try:
        if file.stat().st_size > MOST_BYTES:
            raise Refusal(f"{file}: larger than 1 GiB, which is the limit for a table. Drop unused columns.")
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise Refusal(f'{file}: not UTF-8 text. Save it as "CSV UTF-8", or as .xlsx.') from error
    refuse_too_many(text.count("\n") - 1, file)
    return text


def column_name(heading: str) -> str:
    """In lower case, with `_` for spaces. `place` is taken, so it becomes `place_`."""
    name = re.sub(r"\s+", "_", heading.strip().casefold())
    return "place_" if name == "place" else name


def read_sheet(file: Path, required: RequiredColumns, *, sheet: str | None = None) -> pd.DataFrame:
    """Read a CSV or .xlsx table. A title above the header, empty rows and a repeated header are skipped.

    Args:
        file: The table.
        required: The columns that it must have, in lower case and with `_` for spaces.
        sheet: The sheet of a workbook. By default, the one that has those columns.

    Returns:
        The cells as text, under headings in that spelling. The column `place` says where each row is.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = (file := Path(folder, "grades.csv")).write_text("Scan ID;Grade\\n007;mild\\n")
        ...     read_sheet(file, ["scan_id", "grade"])["scan_id"].tolist()
        ['007']
    """
    if file.suffix.lower() in WORKBOOK_SUFFIXES:
        return _workbook_table(file, required, sheet)
    stream = io.StringIO(read_text(file))
    splittings = [
        (number, separator, _split(line, separator))
        for number, line in enumerate(islice(stream, MOST_TITLE_LINES), start=1)
        for separator in SEPARATORS
    ]
    for number, separator, cells in splittings:
        if not _missing(cells, required):
            stream.seek(0)
            lines = _csv_lines(file, islice(stream, number, None), separator, number)
            return _table(f"{file}, line", (number, cells), lines, file)
    raise _no_header(file, [cells for *_, cells in splittings], required)


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))


def _csv_lines(file: Path, texts: Iterable[str], separator: str, above: int) -> Iterator[NumberedRow]:
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True)
    number = above + 1
    try:
        for cells in reader:
            yield number, cells
            number = above + reader.line_num + 1
    except csv.Error as error:
        cause = f"not valid CSV ({error})"
        raise Refusal(f"{file}, line {number}: {cause}. Check its quotation marks.") from error


def _workbook_table(file: Path, required: RequiredColumns, chosen: str | None) -> pd.DataFrame:
    sheets = _read_workbook(file)
    if chosen is not None:
        if chosen not in sheets:
            raise OptionError("sheet", f'{file.name} has no sheet "{chosen}". {suggestion(chosen, sheets)}')
        sheets = {chosen: sheets[chosen]}
    tops = {name: lines[:MOST_TITLE_LINES] for name, lines in sheets.items()}
    headers = {
        name: header
        for name, lines in tops.items()
        if (header := next((line for line in lines if not _missing(line[1], required)), None))
    }
    if not headers:
        raise _no_header(file, [cells for lines in tops.values() for _, cells in lines], required)
    if len(headers) > 1:
        raise Refusal(
            f"{file}: the sheets {', '.join(headers)} each hold labels. Choose one with `dataset.sheet`."
        )
    ((name, header),) = headers.items()
    place = f'{file}, sheet "{name}", row' if len(sheets) > 1 or chosen else f"{file}, row"
    return _table(place, header, sheets[name][header[0] :], file)


def _read_workbook(file: Path) -> dict[str, list[NumberedRow]]:
    import openpyxl  # Slow to import, and most tables are CSV.

    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(part.file_size for part in archive.infolist())
        if size <= MOST_WORKBOOK_BYTES:
            with warnings.catch_warnings(action="ignore"):  # They concern styles and extensions.
                workbook = openpyxl.load_workbook(file, data_only=True)
    except Exception as error:  # A damaged workbook gives errors of every kind.
        raise Refusal(
            f'{file}: not a workbook that can be read ({error}). Save it again as .xlsx or "CSV UTF-8", '
            "without a password."
        ) from error
    if size > MOST_WORKBOOK_BYTES:
        raise Refusal(f'{file}: over 256 MiB unpacked, the limit for a workbook. Save it as "CSV UTF-8".')
    return {sheet.title: _sheet_lines(sheet) for sheet in workbook.worksheets}


def _sheet_lines(sheet: Any) -> list[NumberedRow]:
    """A cell that is merged over several rows, such as a patient's, counts in each."""
    rows = [[_shown(cell) for cell in row] for row in sheet.iter_rows(min_row=1, min_col=1)]
    for merged in sheet.merged_cells.ranges:
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return list(enumerate(rows, start=1))


def _shown(cell: Any) -> str:
    """The cell as text, with the leading zeros of an id that is formatted as 000."""
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value).removesuffix(" 00:00:00")


def _missing(cells: list[str], required: RequiredColumns) -> list[str]:
    names = set(map(column_name, cells))
    choices = [(name,) if isinstance(name, str) else name for name in required]
    return [choice[0] for choice in choices if names.isdisjoint(choice)]


def _no_header(file: Path, candidates: list[list[str]], required: RequiredColumns) -> Refusal:
    """Describes the first line that comes nearest to a header."""
    nearest = min(candidates, key=lambda c: (len(_missing(c, required)), -sum(map(bool, c))), default=[])
    missing = ", ".join(f'"{name}"' for name in _missing(nearest, required))
    seen = ", ".join(filter(None, map(str.strip, nearest)))[:300]
    hint = f"found: {seen}" if seen and seen.isprintable() else "there is no header in UTF-8"
    return Refusal(
        f"{file}: no column {missing} ({hint}). The header must name it, separated by commas, semicolons or "
        "tabs. With `name: table`, say which column is which, as in `columns: {image: File, label: Grade}`."
    )


def _table(place: str, header: NumberedRow, lines: Iterable[NumberedRow], file: Path) -> pd.DataFrame:
    headings = _with_box_columns([heading.strip() for heading in header[1]])
    columns = _positions(headings, f"{place} {header[0]}")
    first = min(columns.values())
    rows = []
    for number, typed in lines:
        cells = [cell.strip() for cell in typed]
        if any(cells[len(headings) :]):
            raise Refusal(
                f"{place} {number}: {len(cells)} cells, but the header has {len(headings)}. "
                "Put quotation marks around a cell that holds the separator."
            )
        cells += [""] * (len(headings) - len(cells))
        # Tables that were pasted together repeat their header.
        is_header = cells[first].casefold().lstrip("\ufeff") == headings[first].casefold() and all(
            column_name(cells[position].lstrip("\ufeff")) == name for name, position in columns.items()
        )
        if any(cells) and not is_header:
            rows.append([*(cells[position] for position in columns.values()), f"{place} {number}"])
    if not rows:
        raise Refusal(f"{file}: there are no rows below the header. Add a row for each image.")
    return pd.DataFrame(rows, columns=[*columns, "place"], dtype=str)


def _with_box_columns(headings: list[str]) -> list[str]:
    """ChestX-ray14 has the one heading `Bbox [x,y,w,h]` above four columns."""
    for position, heading in enumerate(headings):
        if heading.casefold().endswith("[x,y,w,h]") and headings[position + 1 : position + 4] == [""] * 3:
            return [*headings[:position], *heading.split(","), *headings[position + 4 :]]
    return headings


def _positions(headings: list[str], place: str) -> dict[str, int]:
    """The position of each column. One without a heading, such as a saved index, is left out."""
    columns: dict[str, int] = {}
    for position, name in enumerate(map(column_name, headings)):
        if name and columns.setdefault(name, position) != position:
            raise Refusal(f'{place}: two columns are named "{name}". Rename or remove one.')
    return columns
