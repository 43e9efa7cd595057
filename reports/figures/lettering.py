"""Any text as a label that Matplotlib's own font can set."""

from collections.abc import Iterable
from functools import cache
from textwrap import fill

from matplotlib.font_manager import findfont, get_font

from reports.document import code_point, printable

FONT = "DejaVu Sans"
LONGEST = 40
LETTER = 0.062
"""About how many inches a letter takes."""


def label(text: str, longest: int = LONGEST) -> str:
    known = "".join(c if ord(c) in _characters() else code_point(c) for c in printable(text))
    return known if len(known) <= longest else known[: longest - 1] + "…"


def paragraph(text: str, inches: float) -> str:
    return fill(label(text, 1000), int(inches / LETTER))


def room(texts: Iterable[str]) -> float:
    """The inches that the longest label needs."""
    return LETTER * max((len(label(text)) for text in texts), default=0) + 0.15


@cache
def _characters() -> set[int]:
    return set(get_font(findfont(FONT)).get_charmap())
