"""Table 1: a row for each model, holding its best explainer for each metric."""

from collections.abc import Mapping

from reports.document import Cell, Column, Line, Mark, Row, Table
from reports.info import ModelInfo, Study
from reports.leaderboard.columns import MetricColumn, metric_columns
from reports.leaderboard.values import CLOSE, PARTIAL, UNPROVEN, result_line
from reports.names import Entry, short_names
from reports.ranking import Result, Standings, standings_of
from reports.run import Run
from reports.wording import ARROWS, NO_VALUE, TASK_SCORES, number

MODEL_COLUMNS = [Column(title, key=True) for title in ("Dataset", "ID", "Model")] + [Column("Pretraining")]
TASK_COLUMNS = [Column(f"{title} {ARROWS['higher']}", "Task Performance") for title in TASK_SCORES.values()]

Tags = Mapping[Entry, str]


def overview(runs: Mapping[str, Run]) -> Table:
    """One table with a block for each of the named runs."""
    metrics = metric_columns(runs.values())
    tags = short_names(entry for run in runs.values() for entry in _entries(run.study).values())
    columns = MODEL_COLUMNS + TASK_COLUMNS + [metric.heading for metric in metrics]
    blocks = [_block(name, run, metrics, tags) for name, run in runs.items()]
    return Table("Table 1: Task performance and explanation quality", _caption(runs, tags), columns, blocks)


def _block(name: str, run: Run, metrics: list[MetricColumn], tags: Tags) -> list[Row]:
    standings, models = standings_of(run), run.study.models.values()
    absent: list[Cell] = [[Line(NO_VALUE)]] * len(models)
    columns: list[list[Cell]] = [
        [[Line(name)] if position == 0 else [] for position in range(len(models))],
        [[Line(model.id)] for model in models],
        [[Line(model.title)] for model in models],
        [[Line(model.pretraining or NO_VALUE)] for model in models],
        *(_task_cells(run, standings, score) for score in TASK_SCORES),
        *(_metric_cells(standings, m.label, tags) if m.is_in(run) else absent for m in metrics),
    ]
    return list(zip(*columns, strict=True))


def _task_cells(run: Run, standings: Standings, score: str) -> list[Cell]:
    models, values = run.study.models, 100 * run.task.set_index("model")[score].dropna()

    def line(key: str) -> Line:
        peers = [other for other in values.index if models[other].is_bcos == models[key].is_bcos]
        if key not in values or values[key] < values[peers].max():
            return Line(number(values.get(key)))
        clear = all(standings.beats_at_task(score, key, other) for other in peers if other != key)
        return Line(number(values[key]), "" if clear else CLOSE, _mark(models[key]))

    return [[line(key)] for key in models]


def _metric_cells(standings: Standings, metric: str, tags: Tags) -> list[Cell]:
    models, sign = standings.study.models, standings.study.metrics[metric].sign
    shown = [_shown(standings, model, metric) for model in models]
    rivals = [result for pair in shown for result in pair if result and not result.partial]

    def line(result: Result | None) -> Line:
        if result is None:
            return Line(NO_VALUE)
        peers = [r for r in rivals if models[r.model].is_bcos == models[result.model].is_bcos]
        wins = result in peers and all(sign * result.value >= sign * peer.value for peer in peers)
        mark, close = _mark(models[result.model]), not standings.beats_all(result, peers)
        tag = _tag(standings, result, tags)
        return result_line(result, standings, tag, mark if wins else None, wins and close)

    return [[line(result) for result in pair] for pair in shown]


def _shown(standings: Standings, model: str, metric: str) -> list[Result | None]:
    """The post-hoc result of a cell, and the inherent one where there is or should be one."""
    post_hoc, inherent = (standings.representative(model, metric, kind) for kind in ("post_hoc", "inherent"))
    expected = post_hoc and standings.study.models[model].is_bcos and _count_inherent(standings.study)
    return [post_hoc, inherent] if inherent or expected else [post_hoc]


def _mark(model: ModelInfo) -> Mark:
    """B-cos models compete for bold, and ordinary ones for the underline."""
    return "bold" if model.is_bcos else "underline"


def _tag(standings: Standings, result: Result, tags: Tags) -> str:
    if not (entry := _entries(standings.study).get(result.explainer)):
        return ""
    rivals = [r for r in standings.field(result.model, result.metric) if r.kind == result.kind]
    return tags[entry] + ("" if standings.beats_all(result, rivals) else CLOSE)


def _count_inherent(study: Study) -> int:
    return sum(explainer.kind == "inherent" for explainer in study.explainers.values())


def _entries(study: Study) -> dict[str, Entry]:
    """The explainers that need a tag. A sole inherent one is known by its place in the cell."""
    tagged = {"post_hoc", "inherent"} if _count_inherent(study) > 1 else {"post_hoc"}
    return {
        label: Entry(label, explainer.method, explainer.tag)
        for label, explainer in study.explainers.items()
        if explainer.kind in tagged
    }


def _caption(runs: Mapping[str, Run], tags: Tags) -> str:
    quick = [name for name, run in runs.items() if run.study.quick]
    screening = [name for name, run in runs.items() if run.study.suite.precision == "screening"]
    has_bcos = any(model.is_bcos for run in runs.values() for model in run.study.models.values())
    bold = " and the best B-cos value is bold" if has_bcos else ""
    sentences = [
        quick and f"Quick run, with reduced settings: {', '.join(quick)}.",
        screening and f"Screening precision: {', '.join(screening)}.",
        "Task scores are in percent, on the whole test split.",
        f"A metric's cell holds the value of the best post-hoc explainer and its tag{_legend(tags)}.",
        any(_count_inherent(run.study) for run in runs.values())
        and "A second value is that of the model's inherent explanation.",
        "↑ means higher is better and ↓ lower.",
        f"Per data set and column, the best ordinary model is underlined{bold}.",
        f"{CLOSE} marks a winner that is not separated from the runner-up: after a tag the explainer, and "
        "after a value the model.",
        f"{UNPROVEN} marks a value that is not shown to beat every model-blind control.",
        f"{NO_VALUE} stands for no value, and {PARTIAL} for one from too few images to win.",
    ]
    return " ".join(sentence for sentence in sentences if sentence)


def _legend(tags: Tags) -> str:
    pairs = [f"{tag}: {entry.label}" for entry, tag in tags.items() if tag != entry.label]
    return f" ({', '.join(pairs)})" if pairs else ""
