"""Markdown with GitHub's tables."""

import html
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote

from reports.content.document import Cell, Column, Document, Mark, Notes, Table, printable

# An underscore inside a word, and brackets with no address after them, are text already.
SYNTAX = re.compile(r"[\\`*|~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(")
# GitHub drops <u>, and underlines <ins>.
MARKS: dict[Mark, str] = {None: "{}", "bold": "**{}**", "underline": "<ins>{}</ins>"}


def render(conclusions: Document, figures: Mapping[str, str], details: Document) -> str:
    """`figures` are captions by the path of their picture."""
    shown = [f"![Figure]({quote(path)})\n\n{escape(caption)}" for path, caption in figures.items()]
    return "\n\n".join(["# Leaderboard", *map(_part, conclusions), *shown, *map(_part, details)]) + "\n"


def _part(part: Table | Notes) -> str:
    return _table(part) if isinstance(part, Table) else _notes(part)


def escape(text: str) -> str:
    return SYNTAX.sub(r"\\\g<0>", html.escape(printable(text), quote=False))


def _notes(notes: Notes) -> str:
    return "\n".join([f"## {escape(notes.title)}", "", *(f"- {escape(item)}" for item in notes.items)])


def _table(table: Table) -> str:
    rows = [
        _row(map(_heading, table.columns)),
        _row(":--" if column.family is None else ":-:" for column in table.columns),
        *(_row(map(_cell, row)) for row in table.rows),
    ]
    return "\n".join([f"## {escape(table.title)}", "", escape(table.caption), "", *rows])


def _heading(column: Column) -> str:
    return "<br>".join(escape(text) for text in (column.family, column.title) if text)


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(cell: Cell) -> str:
    return "<br>".join(line.typeset(MARKS, escape) for line in cell)
