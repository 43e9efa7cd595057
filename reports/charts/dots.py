"""Scores with their intervals, and seconds a map."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from reports.charts.colours import pen
from reports.charts.kinds import Chart, Dots, Series
from reports.run import Run
from reports.wording import ARROWS

MOST_MODELS = 8
MOST_PANELS = 8
WIDE_RANGE = 1000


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
        name = "scores" if len(parts) == 1 else f"scores-{number}"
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
        panel = Dots("Seconds a map", explainers, series, logarithmic=True)
        yield Chart("seconds", "The median for each explainer on its own.", [panel])


def is_wide(values: pd.Series) -> bool:
    """Whether they need a logarithmic axis."""
    return bool((values >= 0).all() and values.max() > WIDE_RANGE * values[values > 0].min())


def _dots(run: Run, summary: pd.DataFrame, label: str, models: list[str], as_bars: bool = False) -> Dots:
    metric, rows = run.study.metrics[label], summary[summary["metric"] == label]
    explainers = [name for name in run.study.explainers if name in set(summary["explainer"])]
    title = f"{metric.title} {ARROWS[metric.better]}"
    wide = not as_bars and is_wide(rows["value"])
    return Dots(title, explainers, _series(rows, explainers, models, run), metric.chance, as_bars, wide)


def _series(rows: pd.DataFrame, explainers: list[str], models: list[str], run: Run) -> list[Series]:
    def numbers(model: str) -> np.ndarray:
        own = rows[rows["model"] == model].set_index("explainer").reindex(explainers)
        return own[["value", "low", "high"]].to_numpy(float).T

    return [Series(model, pen(list(run.study.models).index(model)), *numbers(model)) for model in models]


def _batches(items: Sequence[str], size: int) -> list[list[str]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]
