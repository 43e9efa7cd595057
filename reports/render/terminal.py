"""Rich tables, split into as many as the terminal's width calls for."""

import os

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from reports.content.document import Cell, Document, Line, Mark, Notes, Table, printable

PLAIN_MARKS: dict[Mark, str] = {None: "{}", "bold": "*{}*", "underline": "_{}_"}
PLAIN_LEGEND = "Here *x* stands for bold and _x_ for underlined."
ASCII = str.maketrans(
    {"↑": "^", "↓": "v", "–": "-", "†": "+", "×": "x", "≈": "~", "°": "o", "✗": "x", "‡": "#", "§": "S"}
)
WIDTH = 100
"""Of all output to a pipe, and of sentences anywhere."""
GAP = 2
NARROWEST_NAME = 8
WIDEST_VALUE = 24


def show(document: Document, ending: Document) -> None:
    """`ending` is what should stay on the screen."""
    console = Console(highlight=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = WIDTH
    screen = Screen(console)
    screen.show(document)
    if not screen.styled:
        screen.say(screen.text(PLAIN_LEGEND))
    screen.show(ending)


class Screen:
    """Sets text for one console. It hands rich only Text, in which nothing is markup."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.styled = console.color_system is not None

    def text(self, text: str, style: str = "") -> Text:
        return Text(self._encodable(text), style)

    def say(self, words: RenderableType) -> None:
        self.console.print(words, width=min(self.console.width, WIDTH))

    def show(self, document: Document) -> None:
        for part in document:
            self.console.print()
            self.say(self.text(part.title, "bold"))
            if isinstance(part, Table):
                self.show_table(part)
            else:
                self.show_notes(part)

    def show_notes(self, notes: Notes) -> None:
        grid = RichTable.grid(padding=(0, 1))
        grid.add_column()
        grid.add_column(overflow="fold")
        for item in notes.items:
            grid.add_row("-", self.text(item))
        self.say(grid)

    def show_table(self, table: Table) -> None:
        self.say(self.text(table.caption))
        for part in table.split(lambda part: self._width(part) <= self.console.width):
            self.console.print()
            self.console.print(self._grid(part), crop=False)

    def _grid(self, table: Table) -> RichTable:
        # A fixed width keeps rich from squeezing numbers, even where one column is too many.
        grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
        grid.width = self._width(table)
        for heading, width in zip(self._headings(table), self._widths(table), strict=True):
            grid.add_column(heading, width=width, overflow="fold")
        for block in table.blocks:
            for row in block:
                grid.add_row(*map(self._cell, row))
            grid.add_section()
        return grid

    def _headings(self, table: Table) -> list[Text]:
        """Rich cannot span columns, so a family's name stands above its first one."""
        above = {positions[0]: family or "" for family, positions in table.families}
        return [self._cell([Line(above.get(i, "")), Line(c.title)]) for i, c in enumerate(table.columns)]

    def _width(self, table: Table) -> int:
        return sum(self._widths(table)) + GAP * (len(table.columns) - 1)

    def _widths(self, table: Table) -> list[int]:
        """What each column needs, up to a limit beyond which its text wraps."""
        widest_value = max(WIDEST_VALUE, self.console.width // 3)
        room = (self.console.width - widest_value) // sum(column.key for column in table.columns) - GAP
        widest_name = max(NARROWEST_NAME, room)
        widths = []
        for i, (column, heading) in enumerate(zip(table.columns, self._headings(table), strict=True)):
            cells = [heading, *(self._cell(row[i]) for row in table.rows)]
            needed = max(line.cell_len for cell in cells for line in cell.split(allow_blank=True))
            widths.append(min(needed, widest_name if column.key else widest_value))
        return widths

    def _cell(self, cell: Cell) -> Text:
        return Text("\n").join(map(self._line, cell))

    def _line(self, line: Line) -> Text:
        if not self.styled:
            return Text(line.typeset(PLAIN_MARKS, self._encodable))
        text = Text(line.typeset(dict.fromkeys(PLAIN_MARKS, "{}"), self._encodable))
        text.stylize(line.mark or "", 0, len(line.text))
        return text

    def _encodable(self, text: str) -> str:
        """Text that the console's encoding can carry."""
        encoding, text = self.console.encoding, printable(text)
        if not encoding.startswith("utf"):
            text = text.translate(ASCII)
        return text.encode(encoding, "backslashreplace").decode(encoding)
