"""Where a model's evidence lies: in the corners, on the border, or outside the mask."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reports.info import Study
from reports.maps import Maps, resized
from reports.statistics.intervals import score_interval
from reports.statistics.jackknife import LEVEL
from reports.statistics.paired import holm, p_values
from reports.statistics.sheets import by_group

CORNERS = ("top_left", "top_right", "bottom_left", "bottom_right")
REGIONS = {corner: f"in the {corner.replace('_', ' ')} corner" for corner in CORNERS} | {
    "corners": "in the corners",
    "border": "on the border",
    "outside_mask": "outside the mask",
}
COLUMNS = ["dataset", "model", "class", "region", "share", "low", "high", "area", "images", "p_adjusted"]
EVERY_CLASS = ""
CORNER, BORDER = 1 / 5, 1 / 8
DENSER = 1.5
FEWEST_IMAGES, MOST_IMAGES, MOST_MAPS = 40, 200, 10_000
MOST_CLASSES = 12
SIDE = 32


@dataclass(frozen=True)
class Shortcuts:
    table: pd.DataFrame
    """The rows of shortcuts.csv."""
    mean_maps: dict[tuple[str, str], NDArray]
    """By model and class, in multiples of an even share."""


def find_shortcuts(cohort: pd.DataFrame, maps: Maps, study: Study) -> Shortcuts:
    rows, mean_maps = [], {}
    affordable = MOST_MAPS // max(1, len(study.models) * len(study.explainers))
    for model, images in cohort.groupby("model", sort=False):
        images = by_group(spread_over_classes(images, min(max(affordable, FEWEST_IMAGES), MOST_IMAGES)))
        if not (found := dict(_measure(images["image"], model, maps, study))):
            continue
        images = images[images["image"].isin(list(found))]
        shares, areas, pictures = map(np.array, zip(*found.values(), strict=True))
        classes = sorted(images["target"].value_counts().index[:MOST_CLASSES])
        for name in [EVERY_CLASS, *classes]:
            chosen = (images["target"] == name).to_numpy() | (name == EVERY_CLASS)
            tested = _test(shares[chosen].T, areas[chosen].T, images["group"].to_numpy()[chosen])
            rows += [(study.dataset.name, model, name, *row) for row in tested]
            mean_maps[model, name] = pictures[chosen].mean(0)
    return Shortcuts(_judged(pd.DataFrame(rows, columns=COLUMNS)), mean_maps)


def spread_over_classes(images: pd.DataFrame, count: int) -> pd.DataFrame:
    """The first image of each class, then the second, and so on."""
    return images.iloc[np.argsort(images.groupby("target").cumcount().to_numpy(), kind="stable")[:count]]


def _measure(images: pd.Series, model: str, maps: Maps, study: Study) -> Iterator[tuple[str, tuple]]:
    """For each image: the regions' shares of its evidence and of its area, and the evidence itself."""
    explainers = [label for label, explainer in study.explainers.items() if not explainer.is_control]
    for image in images:
        if (evidence := _evidence([maps.map(model, label, image) for label in explainers])) is not None:
            mask, regions = maps.mask(image), [*_frames(evidence.shape)]
            if mask is not None:
                regions.append(np.asarray(mask.resize(evidence.shape[::-1], 0)) == 0)
            absent = [np.nan] * (len(REGIONS) - len(regions))
            shares, areas = [evidence[r].sum() for r in regions], [r.mean() for r in regions]
            yield image, (shares + absent, areas + absent, resized(evidence * evidence.size, SIDE))


def _evidence(maps: list[NDArray | None]) -> NDArray | None:
    """The mean positive part of the explainers' maps, each scaled to a sum of one. None is singled out."""
    parts = [map_.clip(min=0) for map_ in maps if map_ is not None and map_.max() > 0]
    shares = [part / part.sum(dtype=float) for part in parts if part.shape == parts[0].shape]
    return np.mean(shares, axis=0) if shares else None


@cache
def _frames(shape: tuple[int, int]) -> tuple[NDArray, ...]:
    """Each corner, all four, and the border."""
    down, across = ((np.arange(side) + 0.5) / side for side in shape)
    corner, edge = np.maximum.outer(down, across) < CORNER, np.minimum.outer(down, across) < BORDER
    corners = corner, corner[:, ::-1], corner[::-1], corner[::-1, ::-1]
    return *corners, np.any(corners, axis=0), edge | edge[::-1, ::-1]


def _test(shares: NDArray, areas: NDArray, groups: NDArray) -> Iterator[tuple]:
    """Whether a region holds more of the evidence than of the area, one-sided."""
    columns = zip(
        REGIONS, areas, p_values(shares - areas, groups), *score_interval(shares, groups), strict=True
    )
    for region, area, p, share, low, high in columns:
        if count := np.count_nonzero(~np.isnan(area)):
            chance = np.nanmean(area)
            yield region, share, low, high, chance, count, p / 2 if share > chance else 1 - p / 2


def _judged(table: pd.DataFrame) -> pd.DataFrame:
    """A region is `suspect` if its excess is significant, and its evidence much denser than elsewhere."""
    share, area, p = (table[column].to_numpy(float) for column in ("share", "area", "p_adjusted"))
    dense = share * (1 - area) > DENSER * area * (1 - share)
    return table.assign(p_adjusted=holm(p), suspect=dense & (holm(p) < LEVEL))
