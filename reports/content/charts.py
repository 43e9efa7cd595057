"""What a run's charts show. `render.drawing` draws them for a paper, and `render.page` in the browser."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL.Image import Image

from reports.content.names import UNNAMED_DATA
from reports.content.panels import (
    GREY,
    Chart,
    ColourBar,
    Curves,
    Dots,
    HeatMap,
    ImageGrid,
    Pen,
    Series,
    explainer_pens,
    pen,
)
from reports.content.paper.gallery import galleries
from reports.content.patches import sheets
from reports.content.pictures import BAR_LABELS, Scene, coloured
from reports.content.wording import (
    ARROWS,
    class_name,
    listed,
    model_name,
    randomisation_reading,
    reduced_marks,
    similarity_name,
)
from reports.run import Run
from reports.statistics.ranks import metric_agreement
from reports.statistics.scores import usable
from reports.statistics.shortcuts import EVERY_CLASS, EVERY_EXPLAINER, MOST_CLASSES

MOST_MODELS = 8
MOST_PANELS = 8
WIDE_RANGE = 1000
RANDOM, OWN = "random", "map"
UNORDERED = "random order"
SIDE = 224
SMALL_SIDE = 112
MOST_STAGES = 12
FULL_RED = 4
MEAN_BAR = ColourBar(["none", f"{FULL_RED} × an even share"], is_signed=False)

Charts = dict[str, list[Chart]]
"""By the part of the page that shows them."""


def charts_of(run: Run) -> Charts:
    return {
        "curves": list(curve_charts(run)),
        "agreement": list(explainer_agreement(run)),
        "metrics": list(agreement_of_metrics(run)),
        "patches": list(sheets(run)),
        "mean_maps": list(mean_maps(run)),
        "cascades": list(cascades(run)),
        # The page has interactive forms of these.
        "for_print": [*score_charts(run), *cost_charts(run), *galleries(run)],
    }


def captioned(charts: Charts, name: str, run: Run) -> list[Chart]:
    """All the charts. A figure is passed on without its report, so its caption names its run and models."""

    def caption(chart: Chart) -> str:
        source = [name] * (name != UNNAMED_DATA)
        if run.has_model:
            keys = [*dict.fromkeys(key for panel in chart.panels for key in _models_in(panel, run))]
            models = listed(model_name(key, run.study) for key in keys)
            source.append(f"{'model' if source else 'Model'}{'s' * (len(keys) > 1)} {models}")
        return ". ".join(filter(None, [", ".join(source + reduced_marks(run.study)), chart.caption]))

    return [replace(chart, caption=caption(chart)) for part in charts.values() for chart in part]


def _models_in(panel: Dots | Curves | HeatMap | ImageGrid, run: Run) -> Iterable[str]:
    if isinstance(panel, Dots):
        return [series.name for series in panel.series]
    if panel.model is not None:
        return [panel.model]
    return panel.rows if isinstance(panel, ImageGrid) else run.ranks["model"].unique()


def score_charts(run: Run) -> Iterator[Chart[Dots]]:
    summary = run.summary.dropna(subset="value")
    metrics = [label for label in run.study.metrics if label in set(summary["metric"])]
    parts = [
        [_dots(run, rows, label, models) for label in labels if label in set(rows["metric"])]
        for models in _batches(list(summary["model"].unique()), MOST_MODELS)
        for labels in _batches(metrics, MOST_PANELS)
        if len(rows := summary[summary["model"].isin(models) & summary["metric"].isin(labels)])
    ]
    caption = "Scores with their 95% intervals. A dotted line is the chance level."
    zeros = " A logarithmic axis leaves out zeros."
    for number, panels in enumerate(parts, 1):
        name = "scores" if number == 1 else f"scores-{number}"
        yield Chart(name, caption + zeros * any(p.logarithmic for p in panels), panels)
    for label in (label for label in metrics if run.study.metrics[label].method == "road"):
        rows = summary[summary["metric"] == label]
        panel = _dots(run, rows, label, list(rows["model"].unique()), as_bars=True)
        yield Chart(f"bars-{label}", "Gain over hiding pixels in random order, with 95% intervals.", [panel])


def cost_charts(run: Run) -> Iterator[Chart[Dots]]:
    costs = run.explainer_costs.query("seconds > 0").rename(columns={"seconds": "value"})
    if len(costs):
        explainers = list(costs.groupby("explainer")["value"].max().sort_values().index)
        series = _series(
            costs.assign(low=np.nan, high=np.nan), explainers, list(costs["model"].unique()), run
        )
        panel = Dots("Seconds a map", _names(explainers, run), series, logarithmic=True)
        yield Chart(
            "seconds", "Median seconds a map, for each explainer on its own, on a logarithmic axis.", [panel]
        )


def is_wide(values: pd.Series) -> bool:
    """Whether the values need a logarithmic axis."""
    return bool((values >= 0).all() and values.max() > WIDE_RANGE * values[values > 0].min())


def _dots(run: Run, summary: pd.DataFrame, label: str, models: list[str], as_bars: bool = False) -> Dots:
    metric, rows = run.study.metrics[label], summary[summary["metric"] == label]
    explainers = [name for name in run.study.explainers if name in set(summary["explainer"])]
    title = f"{run.study.metric_name(label)} {ARROWS[metric.better]}"
    wide = not as_bars and is_wide(rows["value"])
    series = _series(rows, explainers, models, run)
    return Dots(title, _names(explainers, run), series, metric.chance, as_bars, wide)


def _names(explainers: Iterable[str], run: Run) -> list[str]:
    return [run.study.explainer_name(label) for label in explainers]


def _series(rows: pd.DataFrame, explainers: list[str], models: list[str], run: Run) -> list[Series]:
    def numbers(model: str) -> np.ndarray:
        own = rows[rows["model"] == model].set_index("explainer").reindex(explainers)
        return own[["value", "low", "high"]].to_numpy(float).T

    return [Series(model, pen(list(run.study.models).index(model)), *numbers(model)) for model in models]


def _batches(items: Sequence[str], size: int) -> list[list[str]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def curve_charts(run: Run) -> Iterator[Chart[Curves]]:
    keys = ["model", "curve", "explainer", "x"]
    for label, points in run.curves.groupby("metric", sort=False):
        metric = run.study.metrics[label]
        repeats = points.groupby([*keys, "repeat"], sort=False)["value"].agg(metric.summary).dropna()
        rows = repeats.groupby(keys, sort=False).agg(["mean", "min", "max"]).reset_index()
        caption = f"{metric.summary.capitalize()} curves of {run.study.metric_name(label)}."
        if metric.method == "randomisation":
            caption += (
                f" It {randomisation_reading(metric)}. A map that depends on the weights falls to chance."
            )
        if (rows["min"] < rows["max"]).any():
            caption += " A band spans the repeats, from least to most."
        panels = [
            _panel(run, label, model, curve, own, of_model[of_model["curve"] == RANDOM])
            for model, of_model in rows.groupby("model", sort=False)
            for curve, own in of_model[of_model["curve"] != RANDOM].groupby("curve", sort=False)
        ]
        if panels:
            yield Chart(f"curves-{label}", caption, panels)


def _panel(run: Run, label: str, model: str, curve: str, rows: pd.DataFrame, random: pd.DataFrame) -> Curves:
    metric, x = run.study.metrics[label], rows["x"].drop_duplicates().sort_values().to_numpy()

    def series(points: pd.DataFrame, pens: dict[str, Pen]) -> list[Series]:
        grid = pd.MultiIndex.from_product([pens, x])
        numbers = points.set_index(["explainer", "x"]).reindex(grid)[["mean", "min", "max"]].to_numpy()
        curves = numbers.reshape(len(pens), len(x), 3)
        return [Series(name, pen, *own.T) for (name, pen), own in zip(pens.items(), curves, strict=True)]

    drawn = set(rows["explainer"].unique())
    lines = series(rows, {name: pen for name, pen in explainer_pens(run.study).items() if name in drawn})
    lines = [replace(line, name=run.study.explainer_name(line.name)) for line in lines]
    if len(random):  # It is repeated under every explainer.
        lines += series(random.drop_duplicates("x").assign(explainer=UNORDERED), {UNORDERED: Pen(GREY)})
    title = model if curve == OWN else f"{model}: {similarity_name(curve)}"
    return Curves(title, model, x, lines, metric.x_label, metric.y_label, _chance(curve))


def _chance(similarity: str) -> float | None:
    percent = similarity.removeprefix("top")
    return 0.0 if similarity == "spearman" else int(percent) / 100 if percent.isdecimal() else None


def explainer_agreement(run: Run) -> Iterator[Chart[HeatMap]]:
    for label, rows in usable(run.pairs).dropna(subset="value").groupby("metric", sort=False):
        panels = [
            HeatMap(f"{model}: {similarity_name(similarity)}", model, *_square(pairs, run))
            for (model, similarity), pairs in rows.groupby(["model", "similarity"], sort=False)
        ]
        maps = f"{run.study.metrics[label].options.get('maps', '')} maps".strip()
        yield Chart(
            f"agreement-{label}",
            f"Mean similarity of each two explainers' {maps} ({run.study.metric_name(label)}).",
            panels,
        )


def agreement_of_metrics(run: Run) -> Iterator[Chart[HeatMap]]:
    if len(table := metric_agreement(run.ranks)):
        titles = [run.study.metric_name(label) for label in table]
        panel = HeatMap("Agreement between metrics", None, titles, table.to_numpy())
        models = f", averaged over the models ({listed(run.ranks['model'].unique())})" * run.has_model
        caption = f"Spearman's correlation of two metrics' rankings of the explainers{models}."
        yield Chart("metrics", caption, [panel])


def _square(pairs: pd.DataFrame, run: Run) -> tuple:
    means = pairs.pivot_table("value", "explainer_a", "explainer_b")
    labels = [label for label in run.study.explainers if label in means.index or label in means.columns]
    means = means.reindex(index=labels, columns=labels)
    return _names(labels, run), means.fillna(means.T).to_numpy()


def mean_maps(run: Run) -> Iterator[Chart[ImageGrid]]:
    if maps := run.shortcuts.mean_maps:
        models = list(dict.fromkeys(model for model, _ in maps))
        classes = [EVERY_CLASS, *sorted({name for _, name in maps} - {EVERY_CLASS})[:MOST_CLASSES]]
        tiles = [
            [_mean(maps.get((model, name), {}), EVERY_EXPLAINER) for name in classes] for model in models
        ]
        caption = (
            "What the maps mark as speaking for the answer, averaged over the images and the explainers. "
            f"Full red is {FULL_RED} times an even share. A hot corner or edge suggests a shortcut, unless "
            f"the images are few: n counts them{', for each model in turn' * (len(models) > 1)}."
        )
        yield Chart(
            "mean-maps",
            caption,
            [ImageGrid("Mean maps", None, models, _groups(classes, models, run), tiles, MEAN_BAR)],
        )


def mean_maps_by_explainer(run: Run) -> Iterator[Chart[ImageGrid]]:
    maps = run.shortcuts.mean_maps
    for model in dict.fromkeys(model for model, _ in maps):
        classes = [name for key, name in maps if key == model]
        explainers = [label for label in run.study.explainers if label in maps[model, EVERY_CLASS]]
        tiles = [[_mean(maps[model, name], label) for label in explainers] for name in classes]
        panel = ImageGrid(
            model, model, _groups(classes, [model], run), _names(explainers, run), tiles, MEAN_BAR
        )
        yield Chart(
            f"mean-maps-{model}",
            "Mean maps for each explainer: noisy ones can hide what another shows.",
            [panel],
        )


def _groups(classes: Iterable[str], models: Sequence[str], run: Run) -> list[str]:
    """Each class with its images, of which models may have different numbers."""
    sizes = run.shortcuts.table.groupby(["model", "class"])["images"].max()

    def group(name: str) -> str:
        counts = [str(sizes.get((model, name), 0)) for model in models]
        title = class_name(name) if len(run.study.dataset.classes) > 1 else "all images"
        return f"{title}\nn={', '.join(counts if len(set(counts)) > 1 else counts[:1])}"

    return [*map(group, classes)]


def _mean(maps: dict[str, NDArray], explainer: str) -> Image | None:
    return coloured(maps[explainer], SIDE, FULL_RED) if explainer in maps else None


def cascades(run: Run) -> Iterator[Chart[ImageGrid]]:
    metrics = [label for label, metric in run.study.metrics.items() if metric.method == "randomisation"]
    for label, model in product(metrics, run.study.models):
        panels = [_cascade(run, model, label, image) for image in run.maps.cascade_images(model, label)[:1]]
        caption = (
            "The maps of one image as the blocks are randomised, from the head down. A map that stays the "
            f"same does not explain the model. The test {randomisation_reading(run.study.metrics[label])}."
        )
        if any(panel.rows for panel in panels):
            yield Chart(f"cascade-{label}-{model}", caption, panels)


def _cascade(run: Run, model: str, metric: str, image: str) -> ImageGrid:
    explainers = [label for label, explainer in run.study.explainers.items() if not explainer.is_control]
    stacks = {
        e: stack for e in explainers if (stack := run.maps.cascade(model, metric, e, image)) is not None
    }
    count, names = min(map(len, stacks.values()), default=1), ["trained", *run.study.models[model].blocks]
    stages = sorted({round(step * (count - 1) / (MOST_STAGES - 1)) for step in range(MOST_STAGES)})
    scene = Scene.of(run.maps, image)
    picture = scene.layers().photo if scene else None
    tiles = [
        [picture, *(coloured(stack[stage], SMALL_SIDE) for stage in stages)] for stack in stacks.values()
    ]
    columns = [names[stage] if stage < len(names) else f"block {stage}" for stage in stages]
    return ImageGrid(model, model, _names(stacks, run), ["image", *columns], tiles, ColourBar(BAR_LABELS))
