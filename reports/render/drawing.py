"""Draw a chart with Matplotlib. Sizes are worked out in inches: a layout engine doubles the time."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from io import BytesIO
from math import ceil
from pathlib import Path
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from PIL import Image, ImageOps

from reports.content.document import code_point, printable
from reports.content.panels import (
    COLOURS,
    Chart,
    ColourBar,
    Curves,
    Dots,
    HeatMap,
    ImageGrid,
    Pen,
    Series,
    blue_to_red,
)
from reports.content.pictures import colour_bar

FONT = "DejaVu Sans"
LONGEST = 40
LETTER = 0.062
"""About how many inches a letter takes."""
TITLE_LETTER = LETTER * 8 / 7
WIDTH = 7.2
"""The width of both columns of an article."""
NARROWEST = 3.5
LINE = 0.14
STYLE: dict[Any, Any] = {
    "font.family": FONT, "font.size": 7, "axes.titlesize": 8, "axes.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "axes.spines.top": False, "axes.spines.right": False, "axes.titley": 1, "xtick.major.width": 0.5,
    "ytick.major.width": 0.5, "text.parse_math": False, "legend.frameon": False, "savefig.dpi": 200,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}  # fmt: skip
SAVING: dict[str, dict[str, Any]] = {
    ".pdf": {"metadata": {"CreationDate": None}},
    ".png": {"pil_kwargs": {"compress_level": 3}},
}
DASHES = ("solid", (0, (4, 2)), (0, (1, 1.5)), (0, (5, 1.5, 1, 1.5)))
MARKERS = "osD^vP<X"
CHANCE: dict[str, Any] = {"color": "black", "linewidth": 0.6, "linestyle": ":"}
SLANT = 0.72
SLANTED: dict[str, Any] = {"rotation": 45, "ha": "left", "rotation_mode": "anchor"}
HEAT_SQUARE = 0.32
SMALLEST_TILE, PIXELS_AN_INCH = 64, 300
LARGEST_TILE = 1.1
"""The most inches of a tile's height."""
TALLEST_GRID = 7
GRID_TEXT = 6
"""In points. The letters and lines of a grid's names are that much smaller."""
GRID_LETTER, GRID_LINE = LETTER * GRID_TEXT / 7, 0.1
ROW_NAME = 28
"""The most letters on a line of a row's name."""
BAR_WIDTH, BAR_ROOM = 1.8, 0.35
GROUND = "#dddddd"


def label(text: str, longest: int = LONGEST) -> str:
    """Any text as a label that Matplotlib's own font can set."""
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


class NotebookFigure(Figure):
    """A figure that Jupyter can show whether or not pyplot is in use, and that pyplot never shows again."""

    caption = ""
    """It belongs beside the figure, and is never drawn into it."""

    def _repr_png_(self) -> bytes:
        self.savefig(picture := BytesIO(), format="png", dpi=120)
        return picture.getvalue()


def styled() -> AbstractContextManager[None]:
    """Our own style, whatever the user's Matplotlib is set to."""
    return style.context(["default", STYLE])


def figure_of(chart: Chart) -> Figure:
    """A figure that keeps our style when it is shown or saved later."""
    with styled():
        figure = draw(chart)
        figure.draw_without_rendering()  # Ticks take their style when they are first drawn.
    return figure


def save(chart: Chart, paths: Sequence[Path]) -> None:
    with styled():
        figure = draw(chart)
        for path in paths:
            # In memory first: on a full disk, Matplotlib's PDF writer hides the cause behind another error.
            figure.savefig(content := BytesIO(), format=path.suffix[1:], **SAVING[path.suffix])
            path.write_bytes(content.getbuffer())


def draw(chart: Chart) -> Figure:
    panels, (measure, paint) = chart.panels, PAINTERS[type(chart.panels[0])]
    box = type(measure(panels[0]))(*map(max, zip(*map(measure, panels), strict=True)))
    if len(panels) == 1 and isinstance(panels[0], Curves):
        box = box._replace(width=2 * box.width, height=1.5 * box.height)
    titles = [_title(panel.title, box.width + 0.2) for panel in panels]
    above = LINE * max(title.count("\n") for title in titles)
    step_x, step_y = box.left + box.width + box.right, above + box.top + box.height + box.bottom
    across = _across(len(panels), max(1, int((WIDTH - box.shared_left) / step_x)), box.shared_left > 0)
    used = box.shared_left + across * step_x
    width = max(used, NARROWEST)
    series = list({s.name: s for panel in panels for s in getattr(panel, "series", ())}.values())
    columns = max(1, int(width / (room(s.name for s in series) + 0.4)))
    bar = getattr(panels[0], "bar", None)
    below = BAR_ROOM if bar else LINE * (ceil(len(series) / columns) + 0.5)
    height = below + ceil(len(panels) / across) * step_y
    figure = NotebookFigure(figsize=(width, height))
    figure.caption = chart.caption
    for position, panel in enumerate(panels):
        row, column = divmod(position, across)
        left = (width - used) / 2 + box.shared_left + column * step_x + box.left
        bottom = height - (row + 1) * step_y + box.bottom
        axes = figure.add_axes((left / width, bottom / height, box.width / width, box.height / height))
        paint(axes, panel, column == 0)
        axes.set_title(titles[position], pad=72 * (box.top - 0.22))
    if series:
        handles = [_handle(s, isinstance(panels[0], Dots)) for s in series]
        place = 0.5, 0.03 / height
        names = [label(s.name) for s in series]
        figure.legend(
            handles, names, loc="lower center", bbox_to_anchor=place, ncols=columns, borderaxespad=0
        )
    if bar:
        left = (width - used) / 2 + box.left + (used - box.left - box.right - BAR_WIDTH) / 2
        _colour_bar(figure.add_axes((left / width, 0.2 / height, BAR_WIDTH / width, 0.09 / height)), bar)
    return figure


def _title(text: str, inches: float) -> str:
    """In lines that fit. A metric's arrow stays with its last word."""
    return fill(re.sub(" (?=.$)", "\N{NO-BREAK SPACE}", label(text, 80)), max(16, int(inches / TITLE_LETTER)))


def _colour_bar(axes: Axes, bar: ColourBar) -> None:
    start = -1 if bar.is_signed else 0
    axes.imshow(np.asarray(colour_bar(ground=bar.ground)), extent=(-1, 1, 0, 1), aspect="auto")
    axes.set_xticks(np.linspace(start, 1, len(bar.labels)), bar.labels, size=GRID_TEXT)
    axes.set(xlim=(start, 1), yticks=[])
    axes.spines[:].set_visible(True)


def _across(panels: int, most: int, shares_labels: bool) -> int:
    """Rows of equal length, as far as the count allows."""
    return ceil(panels / ceil(panels / max(most, 3 * shares_labels)))


def _handle(series: Series, as_dot: bool) -> Line2D:
    if as_dot:
        return Line2D([], [], color=series.pen.colour, marker=marker(series.pen), markersize=3.5)
    return Line2D([], [], color=series.pen.colour, linestyle=line_style(series.pen))


class Box(NamedTuple):
    """A panel and its margins in inches. `shared_left` is needed once in a row."""

    width: float
    height: float
    left: float = 0.1
    right: float = 0.1
    top: float = 0.3
    bottom: float = 0.3
    shared_left: float = 0


def line_style(pen: Pen) -> Any:
    return DASHES[pen.dash % len(DASHES)]


def marker(pen: Pen) -> str:
    return MARKERS[(COLOURS.index(pen.colour) + pen.dash) % len(MARKERS)]


def _dots_box(panel: Dots) -> Box:
    width = 2.6 if panel.as_bars or np.isnan([series.low for series in panel.series]).all() else 1.2
    height = len(panel.rows) * (0.1 + 0.05 * len(panel.series))
    return Box(width, height, left=0.05, right=0.15, shared_left=room(panel.rows))


def _dots(axes: Axes, panel: Dots, first: bool) -> None:
    rows, step = np.arange(len(panel.rows)), 0.8 / len(panel.series)
    if panel.logarithmic and any((series.values > 0).any() for series in panel.series):
        axes.set_xscale("log")
    for position, series in enumerate(panel.series):
        y, colour = rows - 0.4 + step * (position + 0.5), series.pen.colour
        if panel.as_bars:
            axes.barh(y, series.values, step, color=colour)
        else:
            axes.plot(series.values, y, marker(series.pen), color=colour, markersize=2.8)
        ends = np.stack([series.low, series.high, series.low * np.nan], axis=1).ravel()
        axes.plot(ends, y.repeat(3), color="black" if panel.as_bars else colour, linewidth=0.7)
    if panel.chance is not None:
        axes.axvline(panel.chance, **CHANCE)
    axes.hlines(rows[1:] - 0.5, 0, 1, "#dddddd", linewidth=0.4, transform=axes.get_yaxis_transform())
    axes.set_ylim(len(rows) - 0.5, -0.5)
    _name_ticks(axes.yaxis, panel.rows if first else [])
    _number_ticks(axes.xaxis, 3)


def _curves(axes: Axes, panel: Curves, first: bool) -> None:
    for series in panel.series:
        axes.plot(panel.x, series.values, color=series.pen.colour, linestyle=line_style(series.pen))
        if (series.low < series.high).any():
            axes.fill_between(
                panel.x, series.low, series.high, color=series.pen.colour, alpha=0.18, linewidth=0
            )
    if panel.chance is not None:
        axes.axhline(panel.chance, **CHANCE)
    axes.set(xlabel=paragraph(panel.x_label, 2.1), ylabel=paragraph(panel.y_label, 1.7) if first else "")
    _number_ticks(axes.xaxis, 4, whole=bool((panel.x % 1 == 0).all()))
    _number_ticks(axes.yaxis, 4)


def _heat_box(panel: HeatMap) -> Box:
    side, margin = HEAT_SQUARE * max(len(panel.labels), 3), room(panel.labels)
    return Box(side, side, left=margin, bottom=SLANT * margin + 0.1)


def _heat_map(axes: Axes, panel: HeatMap, first: bool) -> None:
    values = np.where(np.eye(len(panel.labels)), np.nan, panel.values)
    axes.imshow(
        np.where(np.isnan(values)[..., None], 235, blue_to_red(np.nan_to_num(values))), interpolation="none"
    )
    for row, column in np.argwhere(~np.isnan(values)):
        value = values[row, column]
        colour = "white" if abs(value) > 0.75 else "black"
        axes.text(column, row, f"{value:z.2f}", ha="center", va="center", size=6, color=colour)
    _name_ticks(axes.yaxis, panel.labels)
    _name_ticks(axes.xaxis, panel.labels, rotation=45, ha="right", rotation_mode="anchor")
    axes.spines[:].set_visible(False)


class GridLayout(NamedTuple):
    """A tile's width and height in inches, and the names as they are set."""

    width: float
    height: float
    rows: list[str]
    columns: list[str]
    is_slanted: bool


def _grid_layout(panel: ImageGrid) -> GridLayout:
    """Tiles keep their pictures' proportions. Columns' names slant if a word is wider than a tile."""
    aspect = float(
        np.median([tile.width / tile.height for row in panel.tiles for tile in row if tile] or [1])
    )
    rows = [_lines(name, ROW_NAME) for name in panel.rows]
    free = WIDTH - _widest(rows) - 0.1
    tallest = min(LARGEST_TILE, max(TALLEST_GRID / len(rows), 0.4))
    width = panel.tile_inches or min(tallest * aspect, free / len(panel.columns))
    letters = int(width / GRID_LETTER)
    words = (word for name in panel.columns for word in re.split(r"(?<=-)|\s", name))
    is_slanted = any(len(label(word)) > letters for word in words) and letters < ROW_NAME
    columns = [label(name) if is_slanted else _lines(name, letters) for name in panel.columns]
    height = max(width / aspect, GRID_LINE * max(name.count("\n") + 1.3 for name in rows))
    return GridLayout(width, height, rows, columns, is_slanted)


def _lines(text: str, letters: int) -> str:
    """A long line loses its middle, since its end may hold a probability."""
    lines = [label(line, 1000) for line in text.split("\n")]
    lines = [line if len(line) <= 2 * LONGEST else f"{line[:LONGEST]}…{line[-LONGEST:]}" for line in lines]
    return "\n".join(fill(line, letters) for line in lines)


def _widest(names: Sequence[str]) -> float:
    return GRID_LETTER * max(len(line) for name in names for line in name.split("\n")) + 0.1


def _image_grid_box(panel: ImageGrid) -> Box:
    layout = _grid_layout(panel)
    slanted = SLANT * _widest(layout.columns) * layout.is_slanted
    level = GRID_LINE * max(len(name.splitlines()) for name in layout.columns)
    return Box(
        layout.width * len(panel.columns),
        layout.height * len(panel.rows),
        left=_widest(layout.rows),
        right=max(0.1, slanted - layout.width / 2),
        top=max(slanted, level) + (0.36 if panel.title else 0.1),
        bottom=0.05,
    )


def _image_grid(axes: Axes, panel: ImageGrid, first: bool) -> None:
    """Paste the tiles into one picture, which is many times quicker than giving each its own axes."""
    layout = _grid_layout(panel)
    finest = max((tile.width for row in panel.tiles for tile in row if tile), default=0)
    width = max(SMALLEST_TILE, min(finest, round(PIXELS_AN_INCH * layout.width)))
    height = max(1, round(width * layout.height / layout.width))
    gap = max(2, min(width, height) // 32)
    grid = Image.new("RGB", ((width + gap) * len(panel.columns), (height + gap) * len(panel.rows)), GROUND)
    for row, tiles in enumerate(panel.tiles):
        for column, tile in enumerate(tiles):
            if tile:
                corner = column * (width + gap) + gap // 2, row * (height + gap) + gap // 2
                grid.paste(ImageOps.pad(tile.convert("RGB"), (width, height), color=GROUND), corner)
    extent = -0.5, len(panel.columns) - 0.5, len(panel.rows) - 0.5, -0.5
    axes.imshow(np.asarray(grid), extent=extent, interpolation="none", aspect=layout.height / layout.width)
    slant = SLANTED if layout.is_slanted else {}
    axes.xaxis.tick_top()
    axes.tick_params(length=0)
    axes.set_xticks(range(len(layout.columns)), layout.columns, size=GRID_TEXT, **slant)
    axes.set_yticks(range(len(layout.rows)), layout.rows, size=GRID_TEXT)
    axes.spines[:].set_visible(False)


def _name_ticks(axis: Axis, names: Sequence[str], **placing: Any) -> None:
    axis.set_tick_params(length=0)
    axis.set_ticks(range(len(names)), [label(name) for name in names], **placing)


def _number_ticks(axis: Axis, ticks: int, whole: bool = False) -> None:
    low, high = axis.get_view_interval()
    if axis.get_scale() == "log" and high > 100 * low:
        axis.set_major_locator(LogLocator(numticks=ticks + 1))
    elif axis.get_scale() == "log" and high > 10 * low:
        axis.set_major_locator(LogLocator(subs=(1, 3)))
    else:
        axis.set_major_locator(MaxNLocator(ticks, integer=whole))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda value, _: f"{round(float(value), 12) + 0:g}".replace("-", "−"))


PAINTERS: dict[type, tuple[Callable[[Any], Box], Callable[[Axes, Any, bool], None]]] = {
    Dots: (_dots_box, _dots),
    Curves: (lambda _: Box(1.8, 1.6, left=0.4, bottom=0.5, shared_left=0.35), _curves),
    HeatMap: (_heat_box, _heat_map),
    ImageGrid: (_image_grid_box, _image_grid),
}
