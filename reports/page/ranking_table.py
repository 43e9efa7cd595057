"""The page's sortable table: every model and explainer by every metric."""

from typing import Any

from reports.leaderboard.columns import metric_columns
from reports.leaderboard.details import CAPTION, detail_cell
from reports.ranking import standings_of
from reports.run import Run
from reports.wording import KINDS, number


def ranking_table(run: Run) -> dict[str, Any]:
    """Each cell comes with its `merit`, by which it sorts. A value that cannot win has none."""
    standings = standings_of(run)
    columns = [c for c in metric_columns([run]) if c.label in set(run.summary["metric"])]
    merits = {
        (model, result.explainer, column.label): column.metric.sign * result.value
        for model in run.study.models
        for column in columns
        for result in standings.results(model, column.label)
        if not result.partial
    }
    rows = [
        {
            "model": model,
            "explainer": label,
            "kind": KINDS[run.study.explainers[label].kind],
            "remark": run.study.explainers[label].remark,
            "cells": [
                (detail_cell(standings, model, label, c.label), merits.get((model, label, c.label), ""))
                for c in columns
            ],
        }
        for model, label in run.summary[["model", "explainer"]].drop_duplicates().itertuples(index=False)
    ]
    return {
        "caption": CAPTION,
        "columns": columns,
        "rows": rows,
        "chance": [number(c.metric.chance) for c in columns],
    }
