"""report.html: one file that needs no network."""

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from reports.content.charts import Charts
from reports.content.document import printable
from reports.content.findings import NEXT, WARNING
from reports.content.leaderboard import Leaderboard
from reports.content.paper.methods import methods
from reports.content.tables import detail_caption, detail_cell, extra_tables, metric_columns
from reports.content.wording import KINDS, number, sampling_unit
from reports.render.page.data import as_json, run_data
from reports.render.page.gallery import gallery
from reports.run import Run

SCRIPTS = ("elements.js", "leaderboard.js", "charts.js", "gallery.js", "page.js")
MOST_BYTES = 18_000_000
MOST_GALLERY_BYTES = 12_000_000
FAMILIES = {
    "Faithfulness": "Do the pixels that the map marks really drive the model's answer?",
    "Robustness": "Does the map stay the same when a little noise is added to the image?",
    "Complexity": "Is the map concise, or spread over the whole image?",
    "Localisation": "Does the map point at the lesion, or at the image of the right class?",
    "Randomisation": "Does the map change when the model's weights are replaced by random ones?",
    "Ground truth": "Does the map find a mark that a twin of the model is known to read?",
    "Axiomatic": "Does the map keep the rules that an attribution should, such as adding up to the output?",
}


def render(runs: Mapping[str, Run], board: Leaderboard, charts: Mapping[str, Charts]) -> str:
    data = as_json([run_data(run, charts[name], len(runs)) for name, run in runs.items()])
    sections = [_section(name, run) for name, run in runs.items()]
    values = sum(len(run.summary) for run in runs.values())
    room = min(MOST_GALLERY_BYTES, MOST_BYTES - len(data) - 200 * values)
    galleries = [gallery(run, room // len(runs)) for run in runs.values()]
    measured = {metric.family for run in runs.values() for metric in run.study.metrics.values()}
    return _template("report.html.jinja").render(
        board=board,
        sections=sections,
        warning=WARNING,
        before_verdicts=NEXT,
        scored=bool(measured),
        grouped=any(run.is_grouped for run in runs.values()),
        units=sampling_unit(*runs.values(), plural=True),
        families={family: FAMILIES[family] for family in FAMILIES if family in measured},
        anonymous=all(run.is_anonymous for run in runs.values()),
        has_images=any(galleries) or any(c["cascades"] or c["mean_maps"] for c in charts.values()),
        data=data,
        galleries=as_json(galleries),
        style=_source("report.css"),
        script="\n".join(map(_source, SCRIPTS)),
    )


def for_notebook(board: Leaderboard) -> str:
    """The findings and tables as a fragment of HTML."""
    return _template("notebook.html.jinja").render(board=board)


def _template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("reports.render.page", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template(name)


def _section(name: str, run: Run) -> dict[str, object]:
    suite = run.info.get("suite")
    return {
        "name": name,
        "study": run.study,
        "ranking": ranking_table(run),
        "tables": extra_tables(name, run),
        "methods": methods(run).as_text(),
        "suite": json.dumps(suite, indent=2, ensure_ascii=False).splitlines() if suite else [],
    }


def _source(name: str) -> str:
    return files("reports.render.page").joinpath(name).read_text(encoding="utf-8")


def ranking_table(run: Run) -> dict[str, Any]:
    """The sortable table. Each cell comes with the `merit` that it sorts by, unless its value cannot win."""
    standings = run.standings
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
        "caption": detail_caption(run),
        "columns": columns,
        "rows": rows,
        "chance": [number(c.metric.chance) for c in columns],
    }
