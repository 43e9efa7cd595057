"""The report's tables as the page lays them out: named rows, a sortable ranking, and parts that fit on A4."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from reports.content.document import Cell, Column, Line, Table
from reports.content.tables import detail_caption, detail_cell, metric_columns
from reports.content.wording import KINDS, model_name, number
from reports.run import Run

PRINTED_WIDTH = 112
"""The characters that fit across A4 in the printed tables' font."""
PADDING, WIDEST_NAME = 2, 22
MODEL_COLUMNS = 3


def with_model_names(overview: Table, runs: Mapping[str, Run]) -> Table:
    """Table 1 with its data set, ID and model as one column, which names a model as the page's menu does."""
    if not any(run.has_model for run in runs.values()):
        return overview
    blocks = [
        [
            [
                [*[Line(name)] * (len(runs) > 1), Line(model_name(key, run.study)), *row[2][1:]],
                *row[MODEL_COLUMNS:],
            ]
            for key, row in zip(run.study.models, block, strict=True)
        ]
        for (name, run), block in zip(runs.items(), overview.blocks, strict=True)
    ]
    return replace(
        overview, columns=[Column("Model", key=True), *overview.columns[MODEL_COLUMNS:]], blocks=blocks
    )


def printed_parts(table: Table) -> list[Table]:
    """Each repeats the columns that name a row."""
    return table.split(lambda part: sum(_width(part, i) for i in range(len(part.columns))) <= PRINTED_WIDTH)


def _width(table: Table, position: int) -> int:
    """A number or an interval stays on one line. Other text wraps between words."""
    column = table.columns[position]
    lines = [line for row in table.rows for line in row[position]]
    words = " ".join(
        [column.title, column.family or "", *(line.text + line.suffix for line in lines)]
    ).split()
    whole = [len(line.text) for line in lines]
    return PADDING + min(WIDEST_NAME, max([0, *map(len, words), *whole]))


def ranking_table(run: Run) -> dict[str, Any]:
    """The sortable table. Each cell comes with the `merit` that it sorts by, unless its value cannot win."""
    standings, study = run.standings, run.study
    columns = [c for c in metric_columns([run]) if c.label in set(run.summary["metric"])]
    merits = {
        (model, result.explainer, column.label): column.metric.sign * result.value
        for model in study.models
        for column in columns
        for result in standings.results(model, column.label)
        if not result.partial
    }

    def cells(model: str, label: str) -> list[tuple[Cell, float | str]]:
        return [
            (detail_cell(standings, model, label, c.label), merits.get((model, label, c.label), ""))
            for c in columns
        ]

    rows = [
        {
            "model": model,
            "label": label,
            "name": study.explainer_name(label),
            "explainer": study.explainers[label],
            "kind": KINDS[study.explainers[label].kind],
            "cells": cells(model, label),
        }
        for model, label in run.summary[["model", "explainer"]].drop_duplicates().itertuples(index=False)
    ]
    chance = [number(c.metric.chance) for c in columns]
    return {"caption": detail_caption(run), "columns": columns, "rows": rows, "chance": chance}
