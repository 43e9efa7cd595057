"""Lay a chart's panels out on a page. Sizes are worked out in inches: a layout engine doubles the time."""

from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import Any

from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from reports.atomic import replacing
from reports.charts.kinds import Chart, Curves, Dots, Series
from reports.figures.font import LEAN_FONT, register_lean_font
from reports.figures.lettering import FONT, label, paragraph, room
from reports.figures.panels import PAINTERS, line_style, marker

WIDTH = 7.2
"""Of both columns of an article."""
NARROWEST = 3.5
LINE = 0.14
STYLE: dict[Any, Any] = {
    "font.family": [LEAN_FONT, FONT], "font.size": 7, "axes.titlesize": 8, "axes.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "axes.spines.top": False, "axes.spines.right": False, "axes.titley": 1, "xtick.major.width": 0.5,
    "ytick.major.width": 0.5, "text.parse_math": False, "legend.frameon": False, "savefig.dpi": 200,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}  # fmt: skip
SAVING: dict[str, dict[str, Any]] = {
    ".pdf": {"metadata": {"CreationDate": None}},
    ".png": {"pil_kwargs": {"compress_level": 3}},
}


def save(chart: Chart, paths: Sequence[Path]) -> None:
    register_lean_font()
    with style.context(["default", STYLE]):
        figure = draw(chart)
        for path in paths:
            with replacing(path) as temporary:
                figure.savefig(temporary, **SAVING[path.suffix])


def draw(chart: Chart) -> Figure:
    panels, (measure, paint) = chart.panels, PAINTERS[type(chart.panels[0])]
    box = type(measure(panels[0]))(*map(max, zip(*map(measure, panels), strict=True)))
    if len(panels) == 1 and isinstance(panels[0], Curves):
        box = box._replace(width=2 * box.width, height=1.5 * box.height)
    step_x, step_y = box.left + box.width + box.right, box.top + box.height + box.bottom
    across = _across(len(panels), max(1, int((WIDTH - box.shared_left) / step_x)), box.shared_left > 0)
    used = box.shared_left + across * step_x
    width = max(used, NARROWEST)
    series = list({s.name: s for panel in panels for s in getattr(panel, "series", ())}.values())
    columns = max(1, int(width / (room(s.name for s in series) + 0.4)))
    caption = paragraph(chart.caption, width - 0.2)
    below = LINE * (caption.count("\n") + 1.5)
    height = below + LINE * (ceil(len(series) / columns) + 0.5) + ceil(len(panels) / across) * step_y
    figure = Figure(figsize=(width, height))
    for position, panel in enumerate(panels):
        row, column = divmod(position, across)
        left = (width - used) / 2 + box.shared_left + column * step_x + box.left
        bottom = height - (row + 1) * step_y + box.bottom
        axes = figure.add_axes((left / width, bottom / height, box.width / width, box.height / height))
        paint(axes, panel, column == 0)
        axes.set_title(label(panel.title), pad=72 * (box.top - 0.22))
    if series:
        handles = [_handle(s, isinstance(panels[0], Dots)) for s in series]
        place = 0.5, below / height
        names = [label(s.name) for s in series]
        figure.legend(
            handles, names, loc="lower center", bbox_to_anchor=place, ncols=columns, borderaxespad=0
        )
    figure.text(0.1 / width, 0.06 / height, caption, va="bottom", color="#444444")
    return figure


def _across(panels: int, most: int, shares_labels: bool) -> int:
    """Rows of equal length, as far as the count allows."""
    return ceil(panels / ceil(panels / max(most, 3 * shares_labels)))


def _handle(series: Series, as_dot: bool) -> Line2D:
    if as_dot:
        return Line2D([], [], color=series.pen.colour, marker=marker(series.pen), markersize=3.5)
    return Line2D([], [], color=series.pen.colour, linestyle=line_style(series.pen))
