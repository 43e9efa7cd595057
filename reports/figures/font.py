"""The common letters of the figures' font: reading all of it for each PDF takes longer than the drawing."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from fontTools.subset import Options, Subsetter
from fontTools.ttLib import TTFont
from matplotlib.font_manager import FontEntry, findfont, fontManager

from reports.figures.lettering import FONT

LEAN_FONT = f"{FONT} Lean"
COMMON = [*range(0x20, 0x7F), *map(ord, "×–−…↑↓")]


@cache
def register_lean_font() -> TemporaryDirectory[str]:
    """The cache keeps its folder until the program ends."""
    folder = TemporaryDirectory(ignore_cleanup_errors=True)
    file = Path(folder.name, "lean.ttf")
    subsetter = Subsetter(Options(drop_tables=["GPOS", "GSUB", "GDEF", "MATH", "FFTM"], name_IDs=["*"]))
    subsetter.populate(unicodes=COMMON)
    with TTFont(findfont(FONT), recalcBBoxes=False, recalcTimestamp=False) as font:
        subsetter.subset(font)
        font["name"].setName("DejaVuSansLean", 6, 1, 0, 0)
        font["name"].setName("DejaVuSansLean", 6, 3, 1, 0x409)
        font.save(file)
    fontManager.ttflist.append(FontEntry(fname=str(file), name=LEAN_FONT, size="scalable"))
    return folder
