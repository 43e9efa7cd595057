"""The smaller tables of a run: task scores, mean ranks, where the evidence lies, and cost."""

from collections.abc import Sequence

import pandas as pd

from reports.document import Cell, Column, Line, Row, Table
from reports.leaderboard.values import estimate
from reports.run import Run
from reports.statistics.ranks import mean_ranks
from reports.statistics.shortcuts import EVERY_CLASS, REGIONS
from reports.wording import NO_VALUE, TASK_SCORES, class_name, number

MODEL, EXPLAINER = Column("Model", key=True), Column("Explainer", key=True)


def sidelights(name: str, run: Run) -> dict[str, Table]:
    """Those that have rows."""
    makers = {"task": _task, "ranks": _ranks, "shortcuts": _shortcuts, "costs": _costs}
    return {key: table for key, make in makers.items() if (table := make(name, run)).rows}


def _task(name: str, run: Run) -> Table:
    titles = {"accuracy": "Accuracy"} | TASK_SCORES
    rows = [
        [[Line(model)], *(_percent(*row) for row in scores[["value", "low", "high"]].to_numpy())]
        for model, scores in run.task_summary.groupby("model", sort=False)
    ]
    caption = "In percent, on the whole test split, each above its 95% interval."
    columns = [MODEL, *(Column(title, "Task Performance") for title in titles.values())]
    return Table(f"{name}, task scores", caption, columns, [rows])


def _ranks(name: str, run: Run) -> Table:
    ranks, families = run.ranks, list(run.ranks["family"].unique())
    kinds = ranks["model"].map(lambda key: "B-cos" if run.study.models[key].is_bcos else "Ordinary")
    blocks = [
        [
            [[Line(kind)], [Line(label)], *([Line(f"{r:.1f}" if r > 0 else NO_VALUE)] for r in row)]
            for label, row in mean_ranks(rows).reindex(columns=families).iterrows()
        ]
        for kind, rows in ranks.groupby(kinds, sort=False)
        if rows["explainer"].nunique() > 1
    ]
    caption = (
        "Each explainer's rank, averaged over a family's metrics and over the models; 1 is best. Ranks are "
        "not tested. Robustness and complexity alone recommend nothing: a model-blind map can win both."
    )
    columns = [Column("Models", key=True), EXPLAINER, *(Column(family, "Mean rank") for family in families)]
    return Table(f"{name}, mean rank by family", caption, columns, blocks)


def _shortcuts(name: str, run: Run) -> Table:
    table = run.shortcuts.table
    regions = [region for region in REGIONS if region in set(table["region"])]
    blocks: list[list[Row]] = [
        [_places(model, label, part, regions) for label, part in rows.groupby("class", sort=False)]
        for model, rows in table.groupby("model", sort=False)
    ]
    if blocks:
        areas = table[table["class"] == EVERY_CLASS].groupby("region")["area"].mean()
        blocks.append(
            [[[Line("Share of the area")], [], [], *([Line(number(100 * areas[r]))] for r in regions)]]
        )
    caption = (
        "Percent of the positive attribution, averaged over the explainers, above its 95% interval. "
        "A share in bold, marked !, is significantly and substantially above the region's share of the area."
    )
    columns = [MODEL, Column("Class", key=True), Column("Images", "")]
    columns += [Column(region.replace("_", " "), "Evidence") for region in regions]
    return Table(f"{name}, where the evidence lies", caption, columns, blocks)


def _places(model: str, label: str, rows: pd.DataFrame, regions: Sequence[str]) -> Row:
    cells = {r.region: _percent(r.share, r.low, r.high, r.suspect) for r in rows.itertuples()}
    names = model, class_name(label), str(rows["images"].max())
    return [*([Line(text)] for text in names), *(cells.get(region, [Line(NO_VALUE)]) for region in regions)]


def _costs(name: str, run: Run) -> Table:
    seconds = run.explainer_costs.pivot_table("seconds", "explainer", "model", sort=False)
    rows = [[[Line(label)], *([Line(number(value))] for value in row)] for label, row in seconds.iterrows()]
    caption = "The median for each explainer on its own, on this run's machine."
    columns = [EXPLAINER, *(Column(model, "Seconds a map") for model in seconds)]
    return Table(f"{name}, seconds a map", caption, columns, [rows])


def _percent(value: float, low: float, high: float, alarming: bool = False) -> Cell:
    line = Line(number(100 * value), "!" if alarming else "", "bold" if alarming else None)
    return estimate(line, 100 * low, 100 * high)
