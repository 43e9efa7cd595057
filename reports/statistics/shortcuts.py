"""Where a model's evidence lies: in the corners, on the border, or outside the mask."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reports.maps import Maps, fitted, resampled
from reports.schema import StudyInfo
from reports.statistics.cohort import spread_over_classes
from reports.statistics.intervals import LEVEL, score_interval
from reports.statistics.paired import holm, p_values
from reports.statistics.regions import evidence_of
from reports.statistics.scores import by_group

CORNERS = ("top_left", "top_right", "bottom_left", "bottom_right")
REGIONS = {corner: f"in the {corner.replace('_', ' ')} corner" for corner in CORNERS} | {
    "corners": "in the corners",
    "border": "on the border",
    "outside_mask": "outside the mask",
}
COLUMNS = ["dataset", "model", "class", "region", "share", "low", "high", "area", "images", "p_adjusted"]
EVERY_CLASS = EVERY_EXPLAINER = ""
CORNER, BORDER = 1 / 5, 1 / 8
DENSER = 1.5
FEWEST_IMAGES, MOST_IMAGES, MOST_MAPS = 40, 200, 10_000
MOST_CLASSES = 12
SIDE = 32


@dataclass(frozen=True)
class Shortcuts:
    table: pd.DataFrame
    """The rows of shortcuts.csv."""
    mean_maps: dict[tuple[str, str], dict[str, NDArray]]
    """By model and class, then explainer; in multiples of an even share. Volumes have none."""
    examined: dict[str, dict[str, set[int]]]
    """By model and class, the groups whose images were looked at."""


class Evidence(NamedTuple):
    """For one image, each region's share of the evidence and of the area, and each explainer's small map."""

    shares: list[float]
    areas: list[float]
    pictures: dict[str, NDArray]


def find_shortcuts(cohort: pd.DataFrame, maps: Maps, study: StudyInfo) -> Shortcuts:
    rows, mean_maps, examined = [], {}, {}
    affordable = MOST_MAPS // max(1, len(study.models) * len(study.explainers))
    for model, images in cohort.groupby("model", sort=False):
        images = by_group(spread_over_classes(images, min(max(affordable, FEWEST_IMAGES), MOST_IMAGES)))
        images = images.assign(evidence=[_evidence(image, model, maps, study) for image in images["image"]])
        if (images := images.dropna(subset="evidence")).empty:
            continue
        examined[model] = {name: set(groups) for name, groups in images.groupby("target")["group"]}
        classes = (
            images["target"].value_counts().index[:MOST_CLASSES] if len(study.dataset.classes) > 1 else []
        )
        for name in [EVERY_CLASS, *sorted(classes)]:
            chosen = images if name == EVERY_CLASS else images[images["target"] == name]
            shares, areas, pictures = zip(*chosen["evidence"], strict=True)
            tested = _test(np.transpose(shares), np.transpose(areas), chosen["group"].to_numpy())
            rows += [(study.dataset.name, model, name, *row) for row in tested]
            if any(pictures):
                mean_maps[model, name] = _means(pictures)
    return Shortcuts(_with_suspects(pd.DataFrame(rows, columns=COLUMNS)), mean_maps, examined)


def _evidence(image: str, model: str, maps: Maps, study: StudyInfo) -> Evidence | None:
    """No explainer is singled out."""
    found = {
        label: maps.map(model, label, image) for label, e in study.explainers.items() if not e.is_control
    }
    parts = evidence_of(found)
    if len({part.shape for part in parts.values()}) != 1:
        return None
    mean = np.mean(list(parts.values()), axis=0, dtype=float)
    regions = dict(_regions(mean.shape))
    if mask := maps.mask(image):
        regions["outside_mask"] = np.asarray(mask.resize(mean.shape[::-1], 0)) == 0
    elif (inside := maps.scan_mask(image)) is not None:
        regions["outside_mask"] = ~inside
    pictured = {EVERY_EXPLAINER: mean, **parts} if mean.ndim == 2 else {}
    return Evidence(
        [mean[regions[name]].sum() / mean.sum() if name in regions else np.nan for name in REGIONS],
        [regions[name].mean() if name in regions else np.nan for name in REGIONS],
        {label: resampled(part, fitted(part.shape, SIDE)) for label, part in pictured.items()},
    )


def _means(pictures: Sequence[dict[str, NDArray]]) -> dict[str, NDArray]:
    labels = dict.fromkeys(label for own in pictures for label in own)
    return {label: np.mean([own[label] for own in pictures if label in own], axis=0) for label in labels}


@cache
def _regions(shape: tuple[int, ...]) -> dict[str, NDArray]:
    """Masks of the border, and in an image of each corner and of all four."""
    places = [(np.arange(side) + 0.5) / side for side in shape]
    edge = reduce(np.minimum.outer, places) < BORDER
    regions = {"border": edge | np.flip(edge)}
    if len(shape) == 2:
        corner = np.maximum.outer(*places) < CORNER
        corners = corner, corner[:, ::-1], corner[::-1], corner[::-1, ::-1]
        regions |= dict(zip(CORNERS, corners, strict=True)) | {"corners": np.any(corners, axis=0)}
    return regions


def _test(shares: NDArray, areas: NDArray, groups: NDArray) -> Iterator[tuple]:
    """Whether a region holds more of the evidence than of the area, one-sided."""
    columns = zip(
        REGIONS, areas, p_values(shares - areas, groups), *score_interval(shares, groups), strict=True
    )
    for region, area, p, share, low, high in columns:
        if count := np.count_nonzero(~np.isnan(area)):
            chance = np.nanmean(area)
            yield region, share, low, high, chance, count, p / 2 if share > chance else 1 - p / 2


def _with_suspects(table: pd.DataFrame) -> pd.DataFrame:
    """A region is `suspect` if its excess is significant, and its evidence much denser than elsewhere."""
    share, area, p = (table[column].to_numpy(float) for column in ("share", "area", "p_adjusted"))
    dense = share * (1 - area) > DENSER * area * (1 - share)
    adjusted = holm(p)
    return table.assign(p_adjusted=adjusted, suspect=dense & (adjusted < LEVEL))
