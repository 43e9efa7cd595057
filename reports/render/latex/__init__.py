"""A LaTeX document of booktabs tables, split so that each stays legible on one page."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from textwrap import fill, wrap

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from reports.content.document import Cell, Document, Line, Mark, Row, Table, printable
from reports.content.paper.prose import Prose
from reports.content.wording import ARROWS
from reports.render.latex.text import escape, printed_length

MARKS: dict[Mark, str] = {None: "{}", "bold": r"\textbf{{\boldmath {}}}", "underline": r"\underline{{{}}}"}
# In letters and lines. They are estimates: the template shrinks a table that is still too large.
PAGE_WIDTH = 240
PAGE_HEIGHT = 40
ARTICLE_WIDTH = 135  # At 7 pt, this about fills 16.5 cm.
NARROW_WIDTH = 110
ARTICLE_HEIGHT = 44
HEADER_HEIGHT = 4
ARTICLE_NAME = 13
CELL_WIDTH = 28
HEADING_WIDTH = 16
GAP = 2
LONGEST_NAME = 120
UNSAFE_IN_NAME = re.compile(r"[^A-Za-z0-9 ()+,._-]|(?<= ) | $|^[ .]")


def render(document: Document) -> str:
    return _template("leaderboard.tex.jinja").render(document=document)


def render_float(table: Table, label: str = "saliency") -> str:
    """One table for an article, which numbers it itself. A wide one is split between families."""
    title = re.sub(r"^Table \d+: ", "", table.title)
    is_narrow = _width(table) <= NARROW_WIDTH and sum(map(_height, table.rows)) <= ARTICLE_HEIGHT // 2
    names = [column.family is None and not is_narrow for column in table.columns]
    blocks = [
        [
            [_wrapped(c, ARTICLE_NAME) if name else c for c, name in zip(row, names, strict=True)]
            for row in block
        ]
        for block in table.blocks
    ]
    parts = _pages(replace(table, blocks=blocks), ARTICLE_WIDTH, ARTICLE_HEIGHT - HEADER_HEIGHT)
    return _template("table.tex.jinja").render(
        title=title, label=label, floats=_stacked(parts), is_narrow=is_narrow
    )


def figure(folder: str, stem: str, caption: str) -> str:
    """A float for an article, of the PDF in this folder."""
    return _template("figure.tex.jinja").render(folder=folder, stem=stem, caption=caption)


def file_stem(name: str) -> str:
    """A file's name that is harmless in a path, in `\\input` and in a label. Different names stay apart."""
    stem = UNSAFE_IN_NAME.sub("_", name)[:LONGEST_NAME]
    return stem if stem == name else f"{stem}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def prose(text: Prose) -> str:
    """Paragraphs with their citations."""

    def spaced(words: str) -> str:
        return " " * words.startswith(" ") + escape(words) + " " * words[1:].endswith(" ")

    lines = text.typeset(spaced, lambda cited: rf"~\cite{{{','.join(work.key for work in cited)}}}")
    return "\n\n".join(fill(line, 110, break_long_words=False, break_on_hyphens=False) for line in lines)


def _stacked(parts: list[Table]) -> list[list[Table]]:
    """Group the parts into floats, each with as many as a page holds."""
    floats: list[list[Table]] = [[]]
    for part in parts:
        if sum(HEADER_HEIGHT + sum(map(_height, p.rows)) for p in [*floats[-1], part]) > ARTICLE_HEIGHT:
            floats.append([])
        floats[-1].append(part)
    return floats


def _template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("reports.render.latex", "."),
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=StrictUndefined,
    )
    environment.filters |= {"tex": escape, "pages": _pages, "lines": _lines, "heading": _heading}
    environment.tests["table"] = lambda part: isinstance(part, Table)
    return environment.get_template(name)


def _pages(table: Table, width: int = PAGE_WIDTH, height: int = PAGE_HEIGHT) -> list[Table]:
    blocks = [[[_wrapped(cell) for cell in row] for row in block] for block in table.blocks]
    parts = replace(table, blocks=blocks).split(lambda part: _width(part) <= width)
    return [page for part in parts for page in _split_rows(part, height)]


def _split_rows(table: Table, height: int) -> Iterator[Table]:
    """Tables of at most a page's height. A block that fits on a page stays whole."""
    blocks: list[list[Row]] = []
    room = height
    for block in table.blocks:
        whole = sum(map(_height, block))
        for position, row in enumerate(block):
            if blocks and (whole if position == 0 and whole <= height else _height(row)) > room:
                yield replace(table, blocks=blocks)
                blocks, room = [], height
            if position == 0 or not blocks:
                blocks.append([])
            blocks[-1].append(row)
            room -= _height(row)
    yield replace(table, blocks=blocks)


def _height(row: Row) -> int:
    return max(map(len, row))


def _width(table: Table) -> int:
    return sum(
        GAP
        + max(
            map(
                _length,
                [
                    *_wrapped([Line(column.title)], HEADING_WIDTH),
                    *(line for row in table.rows for line in row[i]),
                ],
            ),
            default=0,
        )
        for i, column in enumerate(table.columns)
    )


def _length(line: Line) -> int:
    return printed_length(line.text + line.suffix)


def _wrapped(cell: Cell, width: int = CELL_WIDTH) -> Cell:
    return [piece for line in cell for piece in _wrapped_line(line, width)]


def _wrapped_line(line: Line, width: int) -> list[Line]:
    if _length(line) <= width:
        return [line]
    if line.suffix:
        return [replace(line, suffix=""), *_wrapped_line(Line(line.suffix), width)]
    text = printable(line.text)
    # A word stays whole, unless it is very long.
    width = max(width, min(CELL_WIDTH, max(map(printed_length, text.split()), default=0)))
    pieces = wrap(text, width * len(text) // _length(line))
    if len(pieces) > 1 and pieces[-1] in ARROWS.values():
        pieces[-2:] = [" ".join(pieces[-2:])]
    return [replace(line, text=piece) for piece in pieces]


def _heading(title: str) -> str:
    lines = [escape(line.text) for line in _wrapped([Line(title)], HEADING_WIDTH)]
    return lines[0] if len(lines) == 1 else r"\shortstack{" + r"\\ ".join(lines) + "}"


def _lines(row: Row) -> list[str]:
    """A row as the lines of a tabular, one for each line of its tallest cell."""
    lines = zip_longest(*row, fillvalue=Line(""))
    return [" & ".join(part.typeset(MARKS, escape) for part in line) for line in lines]
