"""The full table of each model: every explainer by every metric."""

from collections.abc import Iterator, Mapping
from itertools import count
from math import isfinite

from reports.document import Cell, Column, Line, Row, Table
from reports.info import ExplainerInfo
from reports.leaderboard.columns import MetricColumn, metric_columns
from reports.leaderboard.wording import NO_VALUE, number, result_line
from reports.ranking import Result, Results, results_of, winners
from reports.run import Run

KINDS = {"post_hoc": "post-hoc", "inherent": "inherent", "control": "control"}
CAPTION = "Each value stands above its 95% interval. The best explainer is bold; controls do not compete."


def model_tables(runs: Mapping[str, Run]) -> Iterator[Table]:
    """A table for each model that has scores, numbered from 2."""
    numbers, metrics = count(2), metric_columns(runs.values())
    for name, run in runs.items():
        results = results_of(run)
        for key, cells in run.summary.groupby("model", sort=False):
            model = run.study.models[key]
            title = f"Table {next(numbers)}: {name}, model {key} (ID {model.id}, {model.title})"
            scored = [m for m in metrics if m.is_in(run) and m.label in set(cells["metric"])]
            shown = {
                label: e for label, e in run.study.explainers.items() if label in set(cells["explainer"])
            }
            yield _table(title, shown, scored, results, key)


def _table(
    title: str,
    explainers: Mapping[str, ExplainerInfo],
    metrics: list[MetricColumn],
    results: Results,
    model: str,
) -> Table:
    def row(explainer: str) -> Row:
        cells = [_cell(explainer, results.get((model, m.label), []), m.metric.better) for m in metrics]
        info = explainers[explainer]
        name = [Line(explainer), *([Line(f"({info.remark})")] if info.remark else [])]
        return [name, [Line(KINDS[info.kind])], *cells]

    columns = [Column("Explainer", key=True), Column("Kind", key=True), *(m.heading for m in metrics)]
    blocks = [[row(label) for label, info in explainers.items() if info.kind == kind] for kind in KINDS]
    blocks.append(_chance(metrics))
    return Table(title, CAPTION, columns, [block for block in blocks if block])


def _cell(explainer: str, results: list[Result], better: str) -> Cell:
    result = next((r for r in results if r.explainer == explainer), None)
    if result is None:
        return [Line(NO_VALUE)]
    remark = f"n={result.images}" if result.missing else ""
    value = result_line(result, remark, "bold" if result in winners(results, better) else None)
    return (
        [value, Line(f"[{number(result.low)}, {number(result.high)}]")] if isfinite(result.low) else [value]
    )


def _chance(metrics: list[MetricColumn]) -> list[Row]:
    levels = [m.metric.chance for m in metrics]
    if all(level is None for level in levels):
        return []
    return [[[Line("Chance level")], [], *([Line(number(level))] for level in levels)]]
