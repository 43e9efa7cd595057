"""The gallery figure: images under their maps, with the masks' outlines and what the model said."""

from collections.abc import Iterator, Mapping, Sequence
from math import ceil

import numpy as np
from numpy.typing import NDArray

from reports.content.cases import cases_of, in_order_of_showing
from reports.content.panels import Chart, ColourBar, ImageGrid
from reports.content.pictures import BAR_LABELS, COLOURS_MEAN, OWN_SCALE, Scene
from reports.content.wording import joined
from reports.run import Run

IMAGES, VOLUMES = 6, 3
MOST_ACROSS, MOST_DOWN = 8, 10
"""Explainers in one figure, so that a tile stays legible in print."""
TILE_PIXELS = 300
UNMARKED = "Image"


def galleries(run: Run) -> Iterator[Chart[ImageGrid]]:
    """A figure for each model, or several where it has many explainers."""
    is_volume, task = len(run.study.dataset.shape) == 3, run.study.dataset.task
    most = MOST_DOWN if is_volume else MOST_ACROSS
    in_turn = ", from each class in turn" * (len(run.study.dataset.classes) > 1)
    choice = (
        f"Maps of the cohort's first {'volumes' if is_volume else 'images'}{in_turn}, whatever they scored."
    )
    choice += " A percentage is the model's probability." * (run.has_model and task == "classification")
    for model in run.cohort["model"].unique():
        images = in_order_of_showing(run, model)[: VOLUMES if is_volume else IMAGES]
        scenes = {image: scene for image in images if (scene := Scene.of(run.maps, image))}
        maps, rows = maps_of(run, model, [*scenes]), case_lines(run, model, [*scenes])
        parts = np.array_split([*maps], ceil(len(maps) / most)) if maps else []
        for number, names in enumerate(parts, 1):
            own = {str(name): maps[name] for name in names}
            grid = map_grid(model if run.has_model else None, [*scenes.values()], rows, own)
            name = f"gallery-{model}" if number == 1 else f"gallery-{number}-{model}"
            yield Chart(name, f"{choice} {map_key([*scenes.values()], task)}", [grid])


def maps_of(
    run: Run, model: str, images: Sequence[str], explainers: Sequence[str] | None = None
) -> dict[str, list[NDArray | None]]:
    """By the explainer's name. Without `explainers`, of all that have any and are no control."""
    usual = [label for label, explainer in run.study.explainers.items() if not explainer.is_control]
    maps = {
        run.study.explainer_name(label): [run.maps.map(model, label, image) for image in images]
        for label in (usual if explainers is None else explainers)
    }
    return {name: own for name, own in maps.items() if explainers or any(m is not None for m in own)}


def case_lines(run: Run, model: str, images: Sequence[str]) -> list[str]:
    """For each image, its truth, the prediction and the class explained, each on a line."""
    cases = cases_of(run, model)
    return ["\n".join(cases[image].lines) for image in images]


def map_grid(
    model: str | None,
    scenes: Sequence[Scene],
    rows: Sequence[str],
    maps: Mapping[str, Sequence[NDArray | None]],
) -> ImageGrid:
    """Images down and maps across. Volumes go across, since their three planes make a wide tile."""
    is_volume = scenes[0].is_volume
    side = TILE_PIXELS * (2 if is_volume else 1)
    columns = [[scene.layers().merged(side) for scene in scenes]] + [
        [None if map_ is None else scene.layers(map_).merged(side) for scene, map_ in zip(scenes, own)]  # noqa: B905
        for own in maps.values()
    ]
    names, bar = [UNMARKED, *maps], ColourBar(BAR_LABELS, "silver")
    title = "" if model is None else f"Model {model}"
    if is_volume:
        return ImageGrid(title, model, names, rows, columns, bar)
    return ImageGrid(title, model, rows, names, [*zip(*columns, strict=True)], bar)


def map_key(scenes: Sequence[Scene], task: str | None = None) -> str:
    """How to read a grid of these scenes."""
    sentences = [COLOURS_MEAN[task], OWN_SCALE]
    if any(scene.mask is not None for scene in scenes):
        sentences.append("A green line is the mask's outline.")
    if planes := scenes[0].planes:
        sentences.append(f"Each tile shows three planes ({joined(planes)}), cut through the peak of its map.")
    return " ".join(sentences)
