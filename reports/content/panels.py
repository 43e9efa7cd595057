"""The kinds of panel that a chart is made of, and their colours. All their text is plain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reports.schema import StudyInfo

# Okabe and Ito's, less the yellow and the black that vanish on a light or a dark page, and two of Tol's.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#aa4499", "#999933")
GREY = "#888888"
BLUE_TO_RED = ((33, 102, 172), (103, 169, 207), (255, 255, 255), (239, 138, 98), (178, 24, 43))


class Pen(NamedTuple):
    """A line's colour, and the number of its dash pattern: 0 is solid."""

    colour: str
    dash: int = 0


def pen(position: int) -> Pen:
    return Pen(COLOURS[position % len(COLOURS)], position // len(COLOURS))


def explainer_pens(study: StudyInfo) -> dict[str, Pen]:
    """Each explainer's pen, which is the same in every chart. Controls are grey."""
    controls = [label for label, explainer in study.explainers.items() if explainer.is_control]
    others = [label for label in study.explainers if label not in controls]
    greys = {label: Pen(GREY, dash) for dash, label in enumerate(controls, 1)}
    return {label: pen(position) for position, label in enumerate(others)} | greys


def blue_to_red(values: NDArray) -> NDArray:
    """Eight-bit RGB for values from −1 to 1."""
    stops = np.linspace(-1, 1, len(BLUE_TO_RED))
    channels = [np.interp(values, stops, channel) for channel in zip(*BLUE_TO_RED, strict=True)]
    return np.stack(channels, axis=-1).round().astype(np.uint8)


@dataclass(frozen=True)
class Series:
    """`values` along an axis that the panel gives, with an interval or a band."""

    name: str
    pen: Pen
    values: NDArray
    low: NDArray
    high: NDArray


@dataclass(frozen=True)
class Dots:
    """A value for each of the `rows`, from each series."""

    title: str
    rows: Sequence[str]
    series: Sequence[Series]
    chance: float | None = None
    as_bars: bool = False
    logarithmic: bool = False


@dataclass(frozen=True)
class Curves:
    title: str
    model: str
    x: NDArray
    series: Sequence[Series]
    x_label: str
    y_label: str
    chance: float | None


@dataclass(frozen=True)
class HeatMap:
    """Values from −1 to 1, with the same labels down and across."""

    title: str
    model: str | None
    labels: Sequence[str]
    values: NDArray


@dataclass(frozen=True)
class ColourBar:
    """The maps' colours as they look on this ground. The labels are spread evenly from start to end."""

    labels: Sequence[str]
    ground: str = "white"
    is_signed: bool = True


@dataclass(frozen=True)
class ImageGrid:
    """A name of a row or column may have several lines."""

    title: str
    model: str | None
    rows: Sequence[str]
    columns: Sequence[str]
    tiles: Sequence[Sequence[Image.Image | None]]
    bar: ColourBar | None = None
    tile_inches: float | None = None
    """A tile's width. By default, what fits the width of an article."""


Panel = TypeVar("Panel", Dots, Curves, HeatMap, ImageGrid)


@dataclass(frozen=True)
class Chart(Generic[Panel]):
    name: str
    """The stem of its files' names."""
    caption: str
    panels: Sequence[Panel]
