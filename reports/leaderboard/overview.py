"""Table 1: a row for each model, holding its best explainer for each metric."""

from collections.abc import Mapping
from math import isfinite, nan

from reports.document import Cell, Column, Line, Mark, Row, Table
from reports.info import ModelInfo, Study
from reports.leaderboard.columns import MetricColumn, metric_columns
from reports.leaderboard.names import Entry, short_names
from reports.leaderboard.wording import ARROWS, NO_VALUE, PARTIAL, number, result_line
from reports.ranking import Result, Results, best_value, representative, results_of
from reports.run import Run

TASK_SCORES = {"balanced_accuracy": "(B)ACC", "f1": "F1", "auc": "AUC"}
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
    results, models = results_of(run), run.study.models.values()
    columns: list[list[Cell]] = [
        [[Line(name)] if position == 0 else [] for position in range(len(models))],
        [[Line(model.id)] for model in models],
        [[Line(model.title)] for model in models],
        [[Line(model.pretraining or NO_VALUE)] for model in models],
        *(_task_cells(run, score) for score in TASK_SCORES),
        *(_metric_cells(run.study, results if m.is_in(run) else {}, m, tags) for m in metrics),
    ]
    return list(zip(*columns, strict=True))


def _task_cells(run: Run, score: str) -> list[Cell]:
    fractions = run.task.set_index("model")[score]
    values = [(model, 100 * fractions.get(key, nan)) for key, model in run.study.models.items()]
    return [[Line(number(value), mark=_mark(model, value, values, "higher"))] for model, value in values]


def _metric_cells(study: Study, results: Results, column: MetricColumn, tags: Tags) -> list[Cell]:
    better = column.metric.better
    shown = [
        (m, _shown(results.get((key, column.label), []), m, study, better)) for key, m in study.models.items()
    ]
    rivals = [(model, r.value) for model, pair in shown for r in pair if r and not r.partial]

    def line(model: ModelInfo, result: Result | None) -> Line:
        if result is None:
            return Line(NO_VALUE)
        mark = None if result.partial else _mark(model, result.value, rivals, better)
        return result_line(result, _tag(study, result, tags), mark)

    return [[line(model, result) for result in pair] for model, pair in shown]


def _shown(results: list[Result], model: ModelInfo, study: Study, better: str) -> list[Result | None]:
    """The post-hoc result of a cell, and the inherent one where there is or should be one."""
    post_hoc, inherent = (representative(results, kind, better) for kind in ("post_hoc", "inherent"))
    expected = post_hoc and model.is_bcos and _count_inherent(study)
    return [post_hoc, inherent] if inherent or expected else [post_hoc]


def _mark(model: ModelInfo, value: float, rivals: list[tuple[ModelInfo, float]], better: str) -> Mark:
    """B-cos models compete for bold, and ordinary ones for the underline."""
    peers = (v for rival, v in rivals if rival.is_bcos == model.is_bcos and isfinite(v))
    if value != best_value(peers, better):
        return None
    return "bold" if model.is_bcos else "underline"


def _tag(study: Study, result: Result, tags: Tags) -> str:
    entry = _entries(study).get(result.explainer)
    return tags[entry] if entry else ""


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
    sentences = [
        quick and f"Quick run, with reduced settings: {', '.join(quick)}.",
        screening and f"Screening precision: {', '.join(screening)}.",
        "Task scores are in percent, on the whole test split.",
        f"A metric's cell holds the value of the best post-hoc explainer and its tag{_legend(tags)}.",
        "A second value is that of the model's inherent explanation.",
        "↑ means higher is better and ↓ lower.",
        "Per data set and column, the best ordinary model is underlined and the best B-cos value is bold.",
        f"{NO_VALUE} stands for no value, and {PARTIAL} for one from too few images to win.",
    ]
    return " ".join(sentence for sentence in sentences if sentence)


def _legend(tags: Tags) -> str:
    pairs = [f"{tag}: {entry.label}" for entry, tag in tags.items() if tag != entry.label]
    return f" ({', '.join(pairs)})" if pairs else ""
