"""The curves from which scores were reduced, summarised over images as the scores are."""

from collections.abc import Iterator

import pandas as pd

from reports.charts.colours import GREY, Pen, explainer_pens
from reports.charts.kinds import Chart, Curves, Series
from reports.run import Run
from reports.wording import randomisation_reading, similarity_name

RANDOM, OWN = "random", "map"
UNORDERED = "random order"


def curve_charts(run: Run) -> Iterator[Chart[Curves]]:
    keys = ["model", "curve", "explainer", "x"]
    for label, points in run.curves.groupby("metric", sort=False):
        metric = run.study.metrics[label]
        repeats = points.groupby([*keys, "repeat"], sort=False)["value"].agg(metric.summary).dropna()
        rows = repeats.groupby(keys, sort=False).agg(["mean", "min", "max"]).reset_index()
        caption = f"{metric.summary.capitalize()} curves of {label}."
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
    if len(random):  # It is repeated under every explainer.
        lines += series(random.drop_duplicates("x").assign(explainer=UNORDERED), {UNORDERED: Pen(GREY)})
    title = model if curve == OWN else f"{model}: {similarity_name(curve)}"
    return Curves(title, model, x, lines, metric.x_label, metric.y_label, _chance(curve))


def _chance(similarity: str) -> float | None:
    percent = similarity.removeprefix("top")
    return 0.0 if similarity == "spearman" else int(percent) / 100 if percent.isdecimal() else None
