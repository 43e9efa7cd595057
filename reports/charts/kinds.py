"""Charts before they are drawn. All their text is plain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from numpy.typing import NDArray
from PIL.Image import Image

from reports.charts.colours import Pen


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
    """Of values from −1 to 1, with the same labels down and across."""

    title: str
    model: str | None
    labels: Sequence[str]
    values: NDArray


@dataclass(frozen=True)
class Mosaic:
    title: str
    model: str | None
    rows: Sequence[str]
    columns: Sequence[str]
    tiles: Sequence[Sequence[Image | None]]


Panel = TypeVar("Panel", Dots, Curves, HeatMap, Mosaic)


@dataclass(frozen=True)
class Chart(Generic[Panel]):
    name: str
    """Of its files."""
    caption: str
    panels: Sequence[Panel]
