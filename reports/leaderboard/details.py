"""The full table of each model: every explainer by every metric."""

from collections.abc import Iterator, Mapping

from reports.document import Cell, Column, Line, Row, Table
from reports.leaderboard.columns import MetricColumn, metric_columns
from reports.leaderboard.values import CLOSE, UNPROVEN, estimate, result_line
from reports.ranking import Standings, standings_of
from reports.run import Run
from reports.wording import KINDS, NO_VALUE, number

CAPTION = (
    "Each value stands above its 95% interval. The best explainer is bold; controls do not compete. "
    f"{CLOSE} marks a winner that is not separated from the runner-up, and {UNPROVEN} a value that is not "
    "shown to beat every control."
)


def model_tables(runs: Mapping[str, Run]) -> Iterator[Table]:
    """A table for each model that has scores."""
    metrics = metric_columns(runs.values())
    for name, run in runs.items():
        standings = standings_of(run)
        for key, cells in run.summary.groupby("model", sort=False):
            model = run.study.models[key]
            scored = [m for m in metrics if m.is_in(run) and m.label in set(cells["metric"])]
            columns = [Column("Explainer", key=True), Column("Kind", key=True), *(m.heading for m in scored)]
            blocks = _blocks(standings, key, list(cells["explainer"].unique()), scored)
            yield Table(f"{name}, model {key} (ID {model.id}, {model.title})", CAPTION, columns, blocks)


def detail_cell(standings: Standings, model: str, explainer: str, metric: str) -> Cell:
    result = next((r for r in standings.results(model, metric) if r.explainer == explainer), None)
    if result is None:
        return [Line(NO_VALUE)]
    wins = result in standings.winners(model, metric)
    close = wins and not standings.beats_all(result, standings.field(model, metric))
    remark = f"n={result.images}" if result.missing else ""
    value = result_line(result, standings, remark, "bold" if wins else None, close)
    return estimate(value, result.low, result.high)


def _blocks(
    standings: Standings, model: str, labels: list[str], metrics: list[MetricColumn]
) -> list[list[Row]]:
    explainers = standings.study.explainers

    def row(label: str) -> Row:
        info = explainers[label]
        name = [Line(label), *([Line(f"({info.remark})")] if info.remark else [])]
        cells = [detail_cell(standings, model, label, metric.label) for metric in metrics]
        return [name, [Line(KINDS[info.kind])], *cells]

    blocks = [[row(label) for label in labels if explainers[label].kind == kind] for kind in KINDS]
    levels = [standings.study.metrics[metric.label].chance for metric in metrics]
    if any(level is not None for level in levels):
        blocks.append([[[Line("Chance level")], [], *([Line(number(level))] for level in levels)]])
    return [block for block in blocks if block]
