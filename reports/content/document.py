"""A report before it has a format. All its text is plain: each format escapes it."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

Mark = Literal["bold", "underline"] | None


@dataclass(frozen=True)
class Line:
    """One line of a cell. The mark applies to `text`, and `suffix` follows unmarked."""

    text: str
    suffix: str = ""
    mark: Mark = None

    def typeset(self, marks: Mapping[Mark, str], escape: Callable[[str], str]) -> str:
        """The line in a format, given its template for each mark and its way to escape text."""
        space = " " if self.suffix.startswith(" ") else ""
        return marks[self.mark].format(escape(self.text)) + space + escape(self.suffix)


Cell = Sequence[Line]
Row = Sequence[Cell]


@dataclass(frozen=True)
class Column:
    """Columns of a `family` hold numbers. A `key` column is repeated when a table is split."""

    title: str
    family: str | None = None
    key: bool = False


@dataclass(frozen=True)
class Table:
    """Blocks of rows, with a rule between blocks."""

    title: str
    caption: str
    columns: Sequence[Column]
    blocks: Sequence[Sequence[Row]]

    @property
    def rows(self) -> list[Row]:
        return [row for block in self.blocks for row in block]

    @property
    def families(self) -> list[tuple[str | None, list[int]]]:
        """Each stretch of neighbouring columns of one family, with their positions."""
        stretches = groupby(range(len(self.columns)), key=lambda i: self.columns[i].family)
        return [(family, list(positions)) for family, positions in stretches]

    def split(self, fits: Callable[["Table"], bool]) -> list["Table"]:
        """Narrower tables that each fit and repeat the key columns. A family that fits stays whole."""
        keys = [i for i, column in enumerate(self.columns) if column.key]
        parts: list[list[int]] = [[]]
        for _, positions in self.families:
            family = [i for i in positions if i not in keys]
            for piece in [family] if fits(self.select(keys + family)) else [[i] for i in family]:
                if parts[-1] and not fits(self.select(keys + parts[-1] + piece)):
                    parts.append([])
                parts[-1] += piece
        return [self.select(keys + part) for part in parts]

    def select(self, positions: list[int]) -> "Table":
        """Only the columns at these positions."""
        blocks = [[[row[i] for i in positions] for row in block] for block in self.blocks]
        return replace(self, columns=[self.columns[i] for i in positions], blocks=blocks)


@dataclass(frozen=True)
class Notes:
    """A titled list of remarks."""

    title: str
    items: Sequence[str]


Document = Sequence[Table | Notes]


def printable(text: str) -> str:
    """`text` on one line, with control characters spelt out."""
    line = unicodedata.normalize("NFC", " ".join(text.split()))
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def code_point(character: str) -> str:
    """What stands in for a character that a font lacks."""
    return f"[U+{ord(character):04X}]"
