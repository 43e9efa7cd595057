"""The tables of a leaderboard: Table 1, a full table for each model, and the smaller ones."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import isfinite

import pandas as pd

from reports.content.document import Cell, Column, Line, Mark, Row, Table
from reports.content.names import TASK_SCORES, NameParts, applicable_explainers, short_names
from reports.content.reliability import reliability_table
from reports.content.wording import (
    ARROWS,
    HIDES_PIXELS,
    KINDS,
    NO_VALUE,
    class_name,
    listed,
    model_name,
    number,
)
from reports.run import Run
from reports.schema import VERDICT_METHOD, MetricInfo, ModelInfo, StudyInfo
from reports.statistics.ranks import mean_ranks
from reports.statistics.shortcuts import EVERY_CLASS, REGIONS
from reports.statistics.standings import Standings, SummaryRow

PARTIAL = "†"
CLOSE = "≈"
UNPROVEN = "°"
WORSE = "✗"
OUTDONE = "‡"
FLAGS = {
    UNPROVEN: "marks a value that cannot be told apart from some control",
    WORSE: "one that is shown to be worse than a control",
    OUTDONE: "one that another explainer beats on the images that both have, and so is no winner",
    HIDES_PIXELS: "one whose explainer hides pixels as the metric does",
}
MODEL_COLUMNS = [Column(title, key=True) for title in ("Dataset", "ID", "Model")] + [Column("Pretraining")]
TASK = "Task Performance"

Tags = Mapping[NameParts, str]
MODEL, EXPLAINER = Column("Model", key=True), Column("Explainer", key=True)


def detail_caption(run: Run) -> str:
    return (
        "Each value stands above its 95% interval. The best explainer is bold; controls do not compete. "
        f"{CLOSE} marks a winner that is not separated from the runner-up. {_flags_explained([run])}"
    )


def _flags_explained(runs: Collection[Run]) -> str:
    """The flags that these runs use, and always the first two."""
    used = "".join(
        _flags(result, run.standings) + OUTDONE * bool(run.standings.outdone_by(result))
        for run in runs
        for model, metric in product(run.study.models, run.study.metrics)
        for result in run.standings.results(model, metric)
    )
    return "; ".join(f"{flag} {FLAGS[flag]}" for flag in FLAGS if flag in UNPROVEN + WORSE + used) + "."


def _flags(result: SummaryRow, standings: Standings) -> str:
    """What is to be said of a value, whether or not it wins."""
    if result.kind == "control":
        return PARTIAL * result.partial
    study, unproven = standings.study, not result.partial and standings.beats_controls(result) is False
    favoured = (
        study.explainers[result.explainer].hides_pixels
        and study.metrics[result.metric].method == VERDICT_METHOD
    )
    against_controls = WORSE if standings.worse_than(result) else UNPROVEN * unproven
    return PARTIAL * result.partial + against_controls + HIDES_PIXELS * favoured


def result_line(result: SummaryRow, standings: Standings, remark: str, mark: Mark, flag: str) -> Line:
    """A result's value, its flags with one of the contest's, and a remark in brackets."""
    flags = _flags(result, standings) + flag
    return Line(number(result.value), flags + (f" ({remark})" if remark else ""), mark)


def estimate(value: Line, low: float, high: float) -> Cell:
    """A value above its interval, if it has one."""
    return [value, Line(f"[{number(low)}, {number(high)}]")] if isfinite(low) else [value]


@dataclass(frozen=True)
class MetricColumn:
    label: str
    title: str
    metric: MetricInfo

    @property
    def heading(self) -> Column:
        return Column(f"{self.title} {ARROWS[self.metric.better]}", self.metric.family)

    def is_in(self, run: Run) -> bool:
        """Whether the run has this metric, and not another one under the same label."""
        metric = run.study.metrics.get(self.label)
        return metric is not None and _entry(self.label, metric) == _entry(self.label, self.metric)


def metric_columns(runs: Collection[Run]) -> list[MetricColumn]:
    """Every run's metrics in the suites' order, those of a family side by side."""
    every = [item for run in runs for item in run.study.metrics.items()]
    metrics = {_entry(label, metric): metric for label, metric in every if metric.per != "pair"}
    columns = [MetricColumn(e.label, title, metrics[e]) for e, title in short_names(metrics).items()]
    families = [column.metric.family for column in columns]
    return sorted(columns, key=lambda column: families.index(column.metric.family))


def _entry(label: str, metric: MetricInfo) -> NameParts:
    return NameParts(label, metric.method, metric.title)


def overview(runs: Mapping[str, Run], *, abbreviated: bool = False) -> Table:
    """A block for each of the named runs. For print, explainers are `abbreviated` to their tags."""
    metrics = metric_columns(runs.values())
    entries = [
        (e, run.study.explainer_name(e.label)) for run in runs.values() for e in _entries(run.study).values()
    ]
    titled = {entry: entry._replace(short=name) for entry, name in entries}
    titles = short_names(titled.values())
    names = {entry: titles[own] for entry, own in titled.items()}
    tags = short_names(names) if abbreviated else names
    scores = [*dict.fromkeys(s for run in runs.values() for s in run.study.task_scores if s != "accuracy")]
    tasks = [Column(f"{TASK_SCORES[s].name} {ARROWS[TASK_SCORES[s].better]}", TASK) for s in scores]
    columns = MODEL_COLUMNS + tasks + [metric.heading for metric in metrics]
    blocks = [_block(name, run, scores, metrics, tags) for name, run in runs.items()]
    has_model = any(run.has_model for run in runs.values())
    subjects = ["task performance"] * has_model + ["explanation quality"] * bool(metrics or not has_model)
    caption = _caption(runs, _legend(tags, names), has_model, bool(metrics))
    table = Table(f"Table 1: {' and '.join(subjects).capitalize()}", caption, columns, blocks)
    return table if has_model else table.select([0, *range(len(columns) - len(metrics), len(columns))])


def _block(name: str, run: Run, scores: list[str], metrics: list[MetricColumn], tags: Tags) -> list[Row]:
    standings, models = run.standings, run.study.models.values()
    absent: list[Cell] = [[Line(NO_VALUE)]] * len(models)
    columns: list[list[Cell]] = [
        [[Line(name)] if position == 0 else [] for position in range(len(models))],
        [[Line(model.id)] for model in models],
        [[Line(model.title), *_trainings(model)] for model in models],
        [[Line(model.pretraining or NO_VALUE)] for model in models],
        *(_task_cells(run, standings, score) for score in scores),
        *(_metric_cells(run, m.label, tags) if m.is_in(run) else absent for m in metrics),
    ]
    return list(zip(*columns, strict=True))


def _trainings(model: ModelInfo) -> list[Line]:
    return [Line(f"({len(model.replicates)} trainings)")] * (len(model.replicates) > 1)


def _task_cells(run: Run, standings: Standings, score: str) -> list[Cell]:
    models, values = run.study.models, TASK_SCORES[score].factor * run.task_scores(score)
    merits = values if TASK_SCORES[score].better == "higher" else -values

    def line(key: str) -> Line:
        peers = [other for other in values.index if models[other].is_bcos == models[key].is_bcos]
        if key not in values or merits[key] < merits[peers].max():
            return Line(number(values.get(key)))
        clear = all(standings.differ_at_task(score, key, other) for other in peers if other != key)
        return Line(number(values[key]), "" if clear else CLOSE, _mark(models[key]))

    return [[line(key)] for key in models]


def _metric_cells(run: Run, metric: str, tags: Tags) -> list[Cell]:
    standings, models, sign = run.standings, run.study.models, run.study.metrics[metric].sign
    shown = [_shown(standings, model, metric) for model in models]
    rivals = [result for pair in shown for result in pair if result and not result.partial]

    def line(result: SummaryRow | None) -> Line:
        if result is None:
            return Line(NO_VALUE)
        tag = _tag(standings, result, tags)
        if standings.outdone_by(result):
            return result_line(result, standings, tag, None, "" if tag else OUTDONE)
        alike = [key for key in models if models[key].is_bcos == models[result.model].is_bcos]
        peers = [r for r in rivals if r.model in alike]
        if (
            not run.has_model
            or result not in peers
            or any(sign * r.value > sign * result.value for r in peers)
        ):
            return result_line(result, standings, tag, None, "")
        barred = [r for key in alike for r in standings.results(key, metric) if r.partial]
        close = not standings.is_clear(result, peers + [r for r in barred if r.model != result.model])
        return result_line(result, standings, tag, _mark(models[result.model]), CLOSE * close)

    return [[line(result) for result in pair] for pair in shown]


def _shown(standings: Standings, model: str, metric: str) -> list[SummaryRow | None]:
    """The post-hoc result of a cell, and the inherent one where there is or should be one."""
    post_hoc, inherent = (standings.representative(model, metric, kind) for kind in ("post_hoc", "inherent"))
    expected = post_hoc and standings.study.models[model].is_bcos and _count_inherent(standings.study)
    return [post_hoc, inherent] if inherent or expected else [post_hoc]


def _mark(model: ModelInfo) -> Mark:
    """B-cos models compete for bold, and ordinary ones for the underline."""
    return "bold" if model.is_bcos else "underline"


def _tag(standings: Standings, result: SummaryRow, tags: Tags) -> str:
    if not (entry := _entries(standings.study).get(result.explainer)):
        return ""
    rivals = [r for r in standings.results(result.model, result.metric) if r.kind == result.kind]
    if standings.outdone_by(result):
        return tags[entry] + OUTDONE
    return tags[entry] + CLOSE * (not standings.is_clear(result, rivals))


def _count_inherent(study: StudyInfo) -> int:
    return sum(explainer.kind == "inherent" for explainer in applicable_explainers(study).values())


def _entries(study: StudyInfo) -> dict[str, NameParts]:
    """The explainers that need a tag. A sole inherent one is known by its place in the cell."""
    tagged = {"post_hoc", "inherent"} if _count_inherent(study) > 1 else {"post_hoc"}
    return {
        label: NameParts(label, explainer.method, explainer.tag)
        for label, explainer in applicable_explainers(study).items()
        if explainer.kind in tagged
    }


def _caption(runs: Mapping[str, Run], legend: str, has_model: bool, has_metrics: bool) -> str:
    quick = [name for name, run in runs.items() if run.study.quick]
    screening = [name for name, run in runs.items() if run.study.suite.precision == "screening"]
    has_bcos = any(model.is_bcos for run in runs.values() for model in run.study.models.values())
    bold = " and the best B-cos value is bold" if has_bcos else ""
    sentences = [
        quick and f"Quick run, with reduced settings: {', '.join(quick)}.",
        screening and f"Screening precision: {', '.join(screening)}.",
        has_model and f"Task scores are {_task_units(runs.values())}on the whole test split.",
        has_metrics
        and f"A metric's cell holds the value of the best post-hoc explainer, which it names{legend}.",
        has_metrics
        and any(_count_inherent(run.study) for run in runs.values())
        and "A second value is that of the model's inherent explanation.",
        "↑ means higher is better and ↓ lower.",
        has_model and f"Per data set and column, the best ordinary model is underlined{bold}.",
        f"{CLOSE} marks a winner that is not separated from the runner-up"
        + (
            ": after a name the explainer, and after a value the model." if has_model and has_metrics else "."
        ),
        has_metrics and _flags_explained(runs.values()),
        f"{NO_VALUE} stands for no value"
        + (f", and {PARTIAL} for one from too few images to win." if has_metrics else "."),
    ]
    return " ".join(sentence for sentence in sentences if sentence)


def _task_units(runs: Collection[Run]) -> str:
    classifies = {run.study.dataset.task == "classification" for run in runs}
    return (
        "in percent" * (True in classifies)
        + " for a classifier" * (len(classifies) > 1)
        + ", " * (True in classifies)
    )


def _legend(tags: Tags, names: Tags) -> str:
    pairs = [f"{tag}: {names[entry]}" for entry, tag in tags.items() if tag != names[entry]]
    return f" ({', '.join(pairs)})" if pairs else ""


def model_tables(runs: Mapping[str, Run]) -> Iterator[Table]:
    """A table for each model that has scores."""
    metrics = metric_columns(runs.values())
    for name, run in runs.items():
        yield from (model_table(name, run, key, metrics) for key in run.summary["model"].unique())


def model_table(name: str, run: Run, key: str, metrics: Sequence[MetricColumn] = ()) -> Table:
    """Every explainer by every metric. `metrics` gives their order and names where there are several runs."""
    rows = run.summary[run.summary["model"] == key]
    scored = [m for m in metrics or metric_columns([run]) if m.is_in(run) and m.label in set(rows["metric"])]
    columns = [Column("Explainer", key=True), Column("Kind", key=True), *(m.heading for m in scored)]
    blocks = _blocks(run.standings, key, list(rows["explainer"].unique()), scored)
    subject = f"model {model_name(key, run.study)}" if run.has_model else "every explainer"
    return Table(f"{name}, {subject}", detail_caption(run), columns, blocks)


def detail_cell(standings: Standings, model: str, explainer: str, metric: str) -> Cell:
    results = standings.results(model, metric)
    if (result := next((r for r in results if r.explainer == explainer), None)) is None:
        return [Line(NO_VALUE)]
    remark = f"n={result.images}" if result.missing or result.images < max(r.images for r in results) else ""
    if result not in standings.winners(model, metric):
        value = result_line(result, standings, remark, None, "")
    elif standings.outdone_by(result):
        value = result_line(result, standings, remark, None, OUTDONE)
    else:
        value = result_line(
            result, standings, remark, "bold", CLOSE * (not standings.is_clear(result, results))
        )
    return estimate(value, result.low, result.high)


def _blocks(
    standings: Standings, model: str, labels: list[str], metrics: list[MetricColumn]
) -> list[list[Row]]:
    explainers = standings.study.explainers

    def row(label: str) -> Row:
        info = explainers[label]
        name = [
            Line(standings.study.explainer_name(label)),
            *([Line(f"({info.remark})")] if info.remark else []),
        ]
        cells = [detail_cell(standings, model, label, metric.label) for metric in metrics]
        return [name, [Line(KINDS[info.kind])], *cells]

    blocks = [[row(label) for label in labels if explainers[label].kind == kind] for kind in KINDS]
    levels = [standings.study.metrics[metric.label].chance for metric in metrics]
    if any(level is not None for level in levels):
        blocks.append([[[Line("Chance level")], [], *([Line(number(level))] for level in levels)]])
    return [block for block in blocks if block]


def extra_tables(name: str, run: Run) -> dict[str, Table]:
    """The smaller tables by name. One without rows is left out."""
    makers = {
        "task": _task,
        "ranks": _ranks,
        "reliability": reliability_table,
        "shortcuts": _shortcuts,
        "costs": _costs,
    }
    return {key: table for key, make in makers.items() if (table := make(name, run)).rows}


def _task(name: str, run: Run) -> Table:
    def cell(score: str, *numbers: float) -> Cell:
        value, low, high = (TASK_SCORES[score].factor * own for own in numbers)
        return estimate(Line(number(value)), low, high)

    rows = [
        [[Line(model)], *(cell(*row) for row in scores[["score", "value", "low", "high"]].to_numpy())]
        for model, scores in run.task_summary.groupby("model", sort=False)
    ]
    caption = f"{_task_units([run])}on the whole test split, each above its 95% interval.".capitalize()
    columns = [MODEL, *(Column(TASK_SCORES[score].name, TASK) for score in run.study.task_scores)]
    return Table(f"{name}, task scores", caption, columns, [rows])


def _ranks(name: str, run: Run) -> Table:
    ranks, families = run.ranks, list(run.ranks["family"].unique())
    kinds = ranks["model"].map(lambda key: "B-cos" if run.study.models[key].is_bcos else "Ordinary")
    blocks = [
        [
            [[Line(kind)], [Line(label)], *([Line(f"{r:.1f}" if r > 0 else NO_VALUE)] for r in row)]
            for label, row in mean_ranks(rows)
            .rename(run.study.explainer_name)
            .reindex(columns=families)
            .iterrows()
        ]
        for kind, rows in ranks.groupby(kinds, sort=False)
        if rows["explainer"].nunique() > 1
    ]
    groups = [f"{kind}: {listed(keys.unique())}" for kind, keys in ranks["model"].groupby(kinds, sort=False)]
    models = f" and over the models ({'; '.join(groups)})" * run.has_model
    caption = (
        f"Each explainer's rank, averaged over a family's metrics{models}; 1 is best. Ranks are "
        "not tested. Robustness and complexity alone recommend nothing: a model-blind map can win both."
    )
    columns = [Column("Models", key=True), EXPLAINER, *(Column(family, "Mean rank") for family in families)]
    table = Table(f"{name}, mean rank by family", caption, columns, blocks)
    return table if run.has_model else table.select(list(range(1, len(columns))))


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
    places = Table(f"{name}, where the evidence lies", caption, columns, blocks)
    return places.select([i for i in range(len(columns)) if i != 1 or run.study.dataset.task != "regression"])


def _places(model: str, label: str, rows: pd.DataFrame, regions: Sequence[str]) -> Row:
    cells = {r.region: _percent(r.share, r.low, r.high, r.suspect) for r in rows.itertuples()}
    names = model, class_name(label), str(rows["images"].max())
    return [*([Line(text)] for text in names), *(cells.get(region, [Line(NO_VALUE)]) for region in regions)]


def _costs(name: str, run: Run) -> Table:
    seconds = run.explainer_costs.pivot_table("seconds", "explainer", "model", sort=False)
    seconds = seconds.rename(run.study.explainer_name)
    rows = [[[Line(label)], *([Line(number(value))] for value in row)] for label, row in seconds.iterrows()]
    caption = "The median for each explainer on its own, on this run's machine."
    columns = [EXPLAINER, *(Column(model, "Seconds a map") for model in seconds)]
    return Table(f"{name}, seconds a map", caption, columns, [rows])


def _percent(value: float, low: float, high: float, alarming: bool = False) -> Cell:
    line = Line(number(100 * value), "!" if alarming else "", "bold" if alarming else None)
    return estimate(line, 100 * low, 100 * high)
