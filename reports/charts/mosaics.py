"""Grids of images and maps."""

from collections.abc import Iterator
from itertools import product

from numpy.typing import NDArray
from PIL.Image import Image

from reports.charts.colours import coloured
from reports.charts.kinds import Chart, Mosaic
from reports.cohort import spread_over_classes
from reports.run import Run
from reports.statistics.shortcuts import EVERY_CLASS, EVERY_EXPLAINER, MOST_CLASSES
from reports.wording import class_name, randomisation_reading

SIDE = 224
SMALL_SIDE = 112
GALLERY_ROWS = 6
MOST_STAGES = 12
FULL_RED = 4
KEY = "Red speaks for the class and blue against it; each map has its own scale."


def galleries(run: Run) -> Iterator[Chart[Mosaic]]:
    """Images down and explainers across, for each model."""
    explainers = [label for label, explainer in run.study.explainers.items() if not explainer.is_control]
    for model, images in run.cohort.groupby("model", sort=False):
        images = spread_over_classes(images, GALLERY_ROWS)
        maps = {
            e: [_tile(run.maps.map(model, e, image), SIDE) for image in images["image"]] for e in explainers
        }
        if maps := {label: tiles for label, tiles in maps.items() if any(tiles)}:
            tiles = list(zip(map(run.maps.thumbnail, images["image"]), *maps.values(), strict=True))
            panel = Mosaic(model, model, list(images["target"]), ["image", *maps], tiles)
            yield Chart(f"gallery-{model}", KEY, [panel])


def mean_maps(run: Run) -> Iterator[Chart[Mosaic]]:
    if maps := run.shortcuts.mean_maps:
        models = list(dict.fromkeys(model for model, _ in maps))
        classes = [EVERY_CLASS, *sorted({name for _, name in maps} - {EVERY_CLASS})[:MOST_CLASSES]]
        tiles = [
            [_mean(maps.get((model, name), {}), EVERY_EXPLAINER) for name in classes] for model in models
        ]
        caption = (
            "Positive attribution, averaged over a class's images and the explainers. "
            f"Full red is {FULL_RED} times an even share. A hot corner or edge suggests a shortcut."
        )
        yield Chart(
            "mean-maps", caption, [Mosaic("Mean maps", None, models, [*map(class_name, classes)], tiles)]
        )


def mean_maps_by_explainer(run: Run) -> Iterator[Chart[Mosaic]]:
    maps = run.shortcuts.mean_maps
    for model in dict.fromkeys(model for model, _ in maps):
        classes = [name for key, name in maps if key == model]
        explainers = [label for label in run.study.explainers if label in maps[model, EVERY_CLASS]]
        tiles = [[_mean(maps[model, name], label) for label in explainers] for name in classes]
        panel = Mosaic(model, model, [*map(class_name, classes)], explainers, tiles)
        yield Chart(
            f"mean-maps-{model}",
            "The same for each explainer: noisy ones can hide what another shows.",
            [panel],
        )


def _mean(maps: dict[str, NDArray], explainer: str) -> Image | None:
    return _tile(maps.get(explainer), SIDE, FULL_RED)


def cascades(run: Run) -> Iterator[Chart[Mosaic]]:
    metrics = [label for label, metric in run.study.metrics.items() if metric.method == "randomisation"]
    for label, model in product(metrics, run.study.models):
        panels = [_cascade(run, model, label, image) for image in run.maps.cascade_images(model, label)[:1]]
        caption = (
            "The maps of one image as the blocks are randomised, from the head down. A map that stays the "
            f"same does not explain the model. The test {randomisation_reading(run.study.metrics[label])}."
        )
        if any(panel.rows for panel in panels):
            yield Chart(f"cascade-{label}-{model}", caption, panels)


def _cascade(run: Run, model: str, metric: str, image: str) -> Mosaic:
    explainers = [label for label, explainer in run.study.explainers.items() if not explainer.is_control]
    stacks = {
        e: stack for e in explainers if (stack := run.maps.cascade(model, metric, e, image)) is not None
    }
    count, names = min(map(len, stacks.values()), default=1), ["trained", *run.study.models[model].blocks]
    stages = sorted({round(step * (count - 1) / (MOST_STAGES - 1)) for step in range(MOST_STAGES)})
    picture = run.maps.thumbnail(image)
    tiles = [
        [picture, *(coloured(stack[stage], SMALL_SIDE) for stage in stages)] for stack in stacks.values()
    ]
    columns = [names[stage] if stage < len(names) else f"block {stage}" for stage in stages]
    return Mosaic(model, model, list(stacks), ["image", *columns], tiles)


def _tile(map_: NDArray | None, side: int, scale: float | None = None) -> Image | None:
    return None if map_ is None else coloured(map_, side, scale)
