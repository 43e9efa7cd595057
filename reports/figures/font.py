"""The figures' font without its layout tables: reading them for each PDF takes longer than the drawing."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from fontTools.ttLib import TTFont
from matplotlib.font_manager import FontEntry, findfont, fontManager

from reports.figures.lettering import FONT

LEAN_FONT = f"{FONT} Lean"


@cache
def register_lean_font() -> TemporaryDirectory[str]:
    """The cache keeps its folder until the program ends."""
    folder = TemporaryDirectory(ignore_cleanup_errors=True)
    file = Path(folder.name, "lean.ttf")
    with TTFont(findfont(FONT), recalcBBoxes=False, recalcTimestamp=False) as font:
        for table in {"GPOS", "GSUB", "GDEF", "MATH"}.intersection(font.keys()):
            del font[table]
        font.save(file)
    fontManager.ttflist.append(FontEntry(fname=str(file), name=LEAN_FONT, size="scalable"))
    return folder
