"""The images and maps that the page holds: the most telling first, while there is room."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from reports.content.cases import cases_of, in_order_of_showing
from reports.content.conclusions import Conclusion
from reports.content.pictures import Scene, overlay, scaled
from reports.maps import Maps
from reports.render.page.data import as_json, picture_data
from reports.run import Run

SIDE, VOLUME_SIDE = 128, 64
MOST_IMAGES = 128
"""Of a model, with all their maps. Each explainer's worst and best come on top of that."""
MOST_WITH_CONTROLS = 48
EXAMPLES = 3

T = TypeVar("T")
Parts = dict[tuple[str, ...], dict[str, Any]]
"""By their kind, then by image for the image itself, and by model, image and explainer for a map."""


class Wanted(NamedTuple):
    """Some maps of one image."""

    model: str
    image: str
    explainers: list[str]
    with_slices: bool = True
    """Whether a volume comes whole, or only as its three planes."""


class ModelImages:
    """One model's cohort, and each image's place in every order that the gallery offers."""

    def __init__(self, run: Run, conclusion: Conclusion) -> None:
        self.model, self.cases = conclusion.model, cases_of(run, conclusion.model)
        self.lead = conclusion.explainer
        self.spread = in_order_of_showing(run, self.model)
        self.controls = [label for label, e in run.study.explainers.items() if e.is_control]
        self.explainers = [label for label in run.study.explainers if label not in self.controls]
        columns = {
            (matrix.label, competitor.explainer): pd.Series(values, matrix.images)
            for matrix in run.matrices
            for competitor, values in zip(matrix.competitors, matrix.values, strict=True)
            if matrix.metric.per == "image" and competitor.model == self.model
        }
        self.scores = pd.DataFrame(columns, self.spread, dtype=float)
        signs = [run.study.metrics[metric].sign for metric, _ in columns]
        self.places = (self.scores * signs).rank(method="first", ascending=False)
        self.orders = {key: list(self.places[key].dropna().sort_values().index) for key in columns}

    def description(self) -> dict[str, Any]:
        orders = [{"metric": m, "explainer": e, "images": len(own)} for (m, e), own in self.orders.items()]
        return {
            "model": self.model,
            "cohort": len(self.spread),
            "orders": orders,
            "examples": self.spread[:EXAMPLES],
        }

    def case(self, image: str) -> dict[str, Any]:
        """`scores` and `places` go with the description's `orders`."""
        scores, places = (table.loc[image].tolist() for table in (self.scores, self.places))
        case = self.cases[image]
        return {
            "image": image,
            "lines": case.lines,
            "wrong": case.is_wrong,
            "scores": scores,
            "places": places,
        }

    def by_need(self) -> list[list[Wanted]]:
        """The first screen's maps, the ends of every order, whole rows from the ends inwards, controls."""
        own = {key: order for key, order in self.orders.items() if key[1] not in self.controls}
        leading = [order for (_, label), order in own.items() if label == self.lead]
        ends = [end for order in (*leading, *own.values()) for end in (order, order[::-1])]
        rows = list(islice(dict.fromkeys([*_in_turns(ends), *self.spread]), MOST_IMAGES))

        def extremes(labels: list[str], end: int) -> list[Wanted]:
            orders = ((label, order) for (_, label), order in self.orders.items() if label in labels)
            return [Wanted(self.model, order[end], [label], False) for label, order in orders if order]

        return [
            [Wanted(self.model, image, [self.lead]) for image in self.spread[:EXAMPLES] if self.lead],
            extremes(self.explainers, -1),
            extremes(self.explainers, 0) + extremes(self.controls, -1) + extremes(self.controls, 0),
            [Wanted(self.model, image, self.explainers) for image in rows],
            [Wanted(self.model, image, self.controls, False) for image in rows[:MOST_WITH_CONTROLS]],
        ]


def gallery(run: Run, conclusions: list[Conclusion], room: int) -> dict[str, Any] | None:
    """`room` is in bytes. Models take turns, so each gets its share."""
    models = {own.model: ModelImages(run, own) for own in conclusions}
    side = VOLUME_SIDE if len(run.study.dataset.shape) == 3 else SIDE
    scene_of = lru_cache(2 * len(models))(partial(Scene.of, run.maps, side=side))
    held: Parts = {}
    planes: tuple[str, ...] = ()
    by_need = zip(*(own.by_need() for own in models.values()), strict=True)
    for wanted in chain.from_iterable(map(_in_turns, by_need)):
        if (scene := scene_of(wanted.image)) is None:
            continue
        new = _lacking(held, wanted, scene, run.maps)
        if ("cases", wanted.model, wanted.image) not in held:
            new["cases", wanted.model, wanted.image] = models[wanted.model].case(wanted.image)
        if (room := room - len(as_json(list(new.items())))) < 0:
            break
        held, planes = held | new, scene.planes
    if not any("map" in part for part in held.values()):
        return None
    return {"models": [own.description() for own in models.values()], "planes": planes} | {
        kind: [(key[1:], part) for key, part in held.items() if key[0] == kind]
        for kind in ("cases", "tiles", "slices")
    }


def _lacking(held: Parts, wanted: Wanted, scene: Scene, maps: Maps) -> Parts:
    """The wanted pictures that are not held yet. A map that the run lacks is empty."""
    model, image, explainers, with_slices = wanted
    new: Parts = {}
    for kind, draw in {
        "tiles": _tile,
        **({"slices": _slices} if with_slices and scene.is_volume else {}),
    }.items():
        if (kind, image) not in held:
            new[kind, image] = draw(scene, None)
        for label in (label for label in explainers if (kind, model, image, label) not in held):
            map_ = maps.map(model, label, image)
            new[kind, model, image, label] = {} if map_ is None else draw(scene, map_)
    return new


def _in_turns(queues: Iterable[Iterable[T]]) -> Iterator[T]:
    return (item for turn in zip_longest(*queues) for item in turn if item is not None)


def _tile(scene: Scene, map_: NDArray | None) -> dict[str, Any]:
    """The maps of an image share its photo and outline. A volume is cut anew for each."""
    if map_ is not None and not scene.is_volume:
        return {"map": picture_data(scene.overlay(map_))}
    return {name: picture_data(layer) for name, layer in vars(scene.layers(map_)).items() if layer}


def _slices(scene: Scene, map_: NDArray | None) -> dict[str, Any]:
    """A volume's slices one below the other in one picture, from which the page cuts any plane."""

    def stacked(volume: NDArray) -> NDArray:
        return np.concatenate(volume)

    if map_ is not None:
        pictures = {"map": overlay(stacked(scaled(scene.shown(map_))))}
    else:
        volumes = {"photo": scene.volume, "mask": scene.inside}
        pictures = {name: Image.fromarray(stacked(v)) for name, v in volumes.items() if v is not None}
    where = {"shape": scene.volume.shape, "point": scene.point_of(map_)}
    return where | {name: picture_data(picture) for name, picture in pictures.items()}
