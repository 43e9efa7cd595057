"""Boxes and run-length masks: read from a table's cells, then checked against their images."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from adapters.options import OptionError
from harness.data.faults import BadFile, refuse_rows
from harness.data.pixels.decoding import MOST_PIXELS, as_bad_file
from harness.data.pixels.masks import size_and_orientation
from harness.data.tables.cells import NO_VALUE, plain

BoxFormat = Literal["corners", "sizes", "centres"]
RunStarts = Literal["absolute", "relative"]
DrawnOn = tuple[int, int] | Literal["image"] | None

BOX_HEADINGS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("left", "top", "right", "bottom"),
    *(
        (*start, *size)
        for start in [("x", "y"), ("xmin", "ymin"), ("left", "top"), ("cx", "cy")]
        + [
            pair
            for word in ("center", "centre")
            for pair in [(f"x{word}", f"y{word}"), (f"{word}x", f"{word}y")]
        ]
        for size in [("w", "h"), ("width", "height")]
    ),
)
RUN_LENGTH_HEADINGS = ("encodedpixels", "encoded_pixels", "rle", "rle_mask", "mask_rle")
NO_MASK = NO_VALUE | {"-1"}
ENOUGH_REGIONS = 10
"""So many regions do not all fall into one corner by chance."""


@dataclass(frozen=True)
class RunLengths:
    """A mask as pairs of a start and a length, counted down each column of the image in turn."""

    label: str
    """The class that it marks. Empty for any."""
    text: str
    relative: bool
    """A start is the gap since the end of the last run, and not a position counted from 1."""
    size: tuple[int, int] = (0, 0)
    """The width and height that it was drawn on."""

    def runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The first position of each run, from 0, and the position after its last."""
        starts, lengths = np.array(self.text.split(), dtype=np.int64).reshape(-1, 2).T
        ends = np.cumsum(starts + lengths) if self.relative else starts - 1 + lengths
        return ends - lengths, ends

    def decoded(self) -> np.ndarray:
        inside = np.zeros(self.size[0] * self.size[1], dtype=bool)
        for start, end in zip(*self.runs(), strict=True):
            inside[start:end] = True
        return inside.reshape(self.size).T


def box_columns(names: Iterable[str]) -> list[str]:
    """The four columns that hold a box, going by their headings. Empty if there are none."""
    columns = {_bare_heading(name): name for name in names}
    found = next((headings for headings in BOX_HEADINGS if set(headings) <= set(columns)), ())
    return [columns[heading] for heading in found]


def _bare_heading(name: str) -> str:
    return re.sub(r"^(bounding|b)?box|[^a-z0-9]", "", name)


def read_boxes(rows: pd.DataFrame, columns: Sequence[str], box_format: BoxFormat | None) -> pd.DataFrame:
    """The left, top, right and bottom of each row that has a box."""
    cells = rows[list(columns)]
    # A decimal comma counts, but not in 1,234, which could be a thousand.
    pointed = cells.replace(r"^(?![1-9]\d{0,2},\d{3}$)(-?\d+),(\d+)$", r"\1.\2", regex=True)
    numbers = pointed.apply(pd.to_numeric, errors="coerce").astype(float)
    boxless = cells.map(plain).isin(NO_VALUE).all(axis=1) | numbers.isin([0, -1]).all(axis=1)
    refuse_rows(
        rows[~boxless & ~np.isfinite(numbers).all(axis=1)],
        lambda row: f"a box needs four numbers, and has {' / '.join(row[list(columns)])}",
        "Correct the row.",
    )
    rows, first, second = rows[~boxless], *np.hsplit(numbers[~boxless].to_numpy(), 2)
    kind = box_format or _box_format(columns)
    like_corners = (second > first).all() and len(np.unique(first, axis=0)) >= ENOUGH_REGIONS
    if not box_format and kind == "sizes" and like_corners and (first > second / 2).any():
        raise OptionError(
            "box_format",
            f"{columns[2]} and {columns[3]} always exceed {columns[0]} and {columns[1]}, as a far corner "
            "would. Say whether they are `corners` or `sizes`.",
        )
    if kind == "centres":
        first = first - second / 2
    edges = np.hstack([first, second if kind == "corners" else first + second])
    refuse_rows(
        rows[(edges[:, 2:] <= edges[:, :2]).any(axis=1)],
        lambda row: f"read as {kind}, the box {' / '.join(row[list(columns)])} has no area",
        "Correct the row, or set `dataset.box_format` to corners, sizes or centres.",
    )
    return pd.DataFrame(edges, rows.index, ["left", "top", "right", "bottom"])


def _box_format(columns: Sequence[str]) -> BoxFormat:
    first, third = _bare_heading(columns[0]), _bare_heading(columns[2])
    if re.search("^w$|width", third):
        return "centres" if re.search("cent|^cx$", first) else "sizes"
    if re.search(r"max|right|end|\d$", third):
        return "corners"
    raise OptionError(
        "box_format",
        f'it is unclear whether "{columns[2]}" is a width or a right edge. '
        "Set this key to corners, sizes or centres.",
    )


def holds_run_lengths(cells: pd.Series) -> bool:
    """Whether a mask column holds numbers, and not paths."""
    filled = cells[~cells.str.casefold().isin(NO_VALUE)]
    return bool(filled.str.fullmatch(r"-1(\.0)?|\d+(\s+\d+)+").mean() > 0.5)


def read_run_lengths(rows: pd.DataFrame, column: str, starts: RunStarts | None) -> tuple[pd.Series, str]:
    """The mask of each row that has one, and a note on how its numbers were read."""
    rows = rows[~rows[column].map(plain).isin(NO_MASK)]
    refuse_rows(
        rows[~rows[column].str.fullmatch(r"\d{1,12}\s+\d{1,12}(\s+\d{1,12}\s+\d{1,12})*")],
        lambda row: f'"{row[column][:40]}" is not pairs of a start and a length',
        "Correct the row.",
    )
    absolute = [RunLengths("", text, relative=False).runs() for text in rows[column]]
    # Absolute runs follow one another. Gaps, read as positions, jump back.
    jumps_back = np.array([(first < np.r_[0, ends[:-1]]).any() for first, ends in absolute], dtype=bool)
    telling = jumps_back | np.array([len(first) > 1 for first, _ in absolute], dtype=bool)
    relative = starts == "relative" if starts else bool(jumps_back.sum() > telling.sum() / 2)
    if not relative:
        refuse_rows(
            rows[jumps_back],
            lambda row: "read as positions from 1, these runs overlap or are out of order",
            "Correct the row, or set `dataset.run_lengths: relative` if starts are gaps between runs.",
        )
    masks = pd.Series([RunLengths("", text, relative) for text in rows[column]], rows.index, dtype=object)
    kind = "the gap since the last run" if relative else "a position counted from 1"
    return masks, f"{len(masks):,} masks are run lengths, column by column; a start is {kind}."


def regions_on_images(table: pd.DataFrame, drawn_on: DrawnOn) -> pd.DataFrame:
    """The table with its boxes and run lengths in each image's own pixels, if they fit there."""
    marked = table[table["boxes"].map(bool) | table["run_lengths"].map(bool)]
    sizes = {row: size for row, file in marked["file"].items() if (size := _image_size(file))}
    if not sizes:
        return table
    frames = dict.fromkeys(sizes, drawn_on) if isinstance(drawn_on, tuple) else sizes
    marked = marked.loc[list(sizes)]
    _check_boxes(marked, frames, is_stated=drawn_on is not None)
    _check_run_lengths(marked, frames, is_stated=drawn_on is not None)
    boxes, run_lengths = table["boxes"].to_dict(), table["run_lengths"].to_dict()
    for row, size in sizes.items():
        scale = np.tile(np.divide(size, frames[row]), 2)
        boxes[row] = tuple((label, *(scale * edges).tolist()) for label, *edges in boxes[row])
        run_lengths[row] = tuple(replace(mask, size=frames[row]) for mask in run_lengths[row])
    return table.assign(boxes=pd.Series(boxes), run_lengths=pd.Series(run_lengths))


def _image_size(file: str) -> tuple[int, int] | None:
    with suppress(BadFile), as_bad_file(file):  # A bad file is refused where it is needed.
        return size_and_orientation(file)[0]
    return None


DRAWN_ON = "If they were drawn at another resolution, give it, as in `dataset.drawn_on: [1024, 1024]`."
AS_THEY_ARE = "If they are right as they are, set `dataset.drawn_on: image`."


def _check_boxes(table: pd.DataFrame, frames: dict[int, tuple[int, int]], *, is_stated: bool) -> None:
    listed = [(row, *box[1:]) for row, boxes in table["boxes"].items() for box in boxes]
    if not listed:
        return
    owners, edges = [box[0] for box in listed], np.array([box[1:] for box in listed], dtype=float)
    sizes = np.array([frames[row] for row in owners])
    rows = table.loc[owners, ["place"]].assign(box=edges.tolist(), frame=sizes.tolist())
    shares = edges / np.tile(sizes, 2)
    overshoot = np.maximum(-shares, shares - 1).max(axis=1)
    # Readers do draw a little beyond the edge, but not as a rule.
    outside = (overshoot > 0.1) | (shares[:, :2] >= 1).any(axis=1) | (shares[:, 2:] <= 0).any(axis=1)
    if (overshoot > 0.02).sum() > max(1, len(rows) / 10):
        outside |= overshoot > 0.02
    refuse_rows(
        rows[outside],
        lambda row: "the box from ({:g}, {:g}) to ({:g}, {:g}) lies outside its image of {}×{}".format(
            *row["box"], *row["frame"]
        ),
        f"Check the boxes and `dataset.box_format`. {DRAWN_ON}",
    )
    if is_stated:
        return
    refuse_rows(
        rows[(edges <= 1.5).all(axis=1) & (edges % 1 != 0).any(axis=1)],
        lambda row: "the box seems to be in fractions of its image",
        "If all boxes are, set `dataset.drawn_on: [1, 1]`. Otherwise correct the row.",
    )
    if len(np.unique(edges, axis=0)) >= ENOUGH_REGIONS and shares.max() <= 0.5:
        cause = "every box lies in the top left quarter of its image"
        refuse_rows(rows, lambda row: cause, f"{DRAWN_ON} {AS_THEY_ARE}")


def _check_run_lengths(table: pd.DataFrame, frames: dict[int, tuple[int, int]], *, is_stated: bool) -> None:
    ends = {row: max(m.runs()[1][-1] for m in masks) for row, masks in table["run_lengths"].items() if masks}
    if not ends:
        return
    areas = np.array([frames[row][0] * frames[row][1] for row in ends])
    if is_stated and areas.max() > MOST_PIXELS:
        raise OptionError("drawn_on", f"more than {MOST_PIXELS:,} pixels, which is the limit.")
    rows = table.loc[list(ends), ["place"]].assign(end=list(ends.values()), area=areas)
    refuse_rows(
        rows[rows["end"] > areas],
        lambda row: f"the run lengths reach pixel {row['end']:,} of an image of {row['area']:,}",
        f"Check the masks and `dataset.run_lengths`. {DRAWN_ON}",
    )
    if not is_stated and rows["end"].nunique() >= ENOUGH_REGIONS and (rows["end"] <= areas / 4).all():
        cause = "every mask lies in the left quarter of its image"
        refuse_rows(rows, lambda row: cause, f"{DRAWN_ON} {AS_THEY_ARE}")
