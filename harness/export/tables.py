"""A run's tables. Each row has the columns that `reports.schema.TABLES` gives, in that order."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from statistics import median
from typing import Any, NamedTuple

import pandas as pd
from torch import Tensor

from harness.cells import Cell
from harness.metrics.score import Score
from harness.models import Model
from harness.retraining import Retraining
from harness.scoring import Scoring
from harness.study import Study
from harness.task_scores import task_scores
from reports.schema import PROBABILITY, TABLES, TASK_SCORES


class Measured(NamedTuple):
    model: str
    cell: Cell
    score: Score
    image: str = ""
    group: str = ""
    target: str = ""

    @property
    def where(self) -> tuple[str, ...]:
        return self.model, self.cell.explainer.label, self.cell.metric.label, self.image


def tables_of(
    study: Study, scorings: list[Scoring], retrained: Mapping[str, Retraining], logits: Mapping[str, Tensor]
) -> dict[str, pd.DataFrame]:
    """A model that has no `logits` has no rows in `task` and `predictions`."""
    measured, dataset = list(_measured(study, scorings, retrained)), study.dataset.name
    single = [m for m in measured if m.cell.other is None]
    models = [scoring.model for scoring in scorings if scoring.model.name in logits]
    rows: dict[str, Iterable[tuple[Any, ...]]] = {
        "scores": ((*m.where, m.group, m.target, m.score.value, m.score.status) for m in single),
        "left_out": ((*m.where, m.score.left_out) for m in single if m.score.left_out),
        "curves": ((*m.where, c.name, c.repeat, c.x, c.y) for m in single for c in m.score.curves),
        "pairs": (row for m in measured for row in _pairs(m)),
        "costs": (row for scoring in scorings for row in _costs(scoring)),
        "task": (_task(study, model, logits[model.name]) for model in models),
    }
    tables = {
        name: pd.DataFrame([(dataset, row[0], "", *row[1:]) for row in rows[name]], columns=[*TABLES[name]])
        for name in rows
    }
    tables["curves"] = tables["curves"].explode(["x", "value"]).dropna(subset="x")
    tables["images"] = _images(study, [member.row for member in scorings[0].cohort])
    if models:
        tables["predictions"] = pd.concat(_predictions(study, model, logits[model.name]) for model in models)
    return tables


def _measured(
    study: Study, scorings: list[Scoring], retrained: Mapping[str, Retraining]
) -> Iterator[Measured]:
    groups, classes = study.dataset.table["group"].tolist(), study.dataset.classes
    for scoring in scorings:
        model = scoring.model.name
        for member, cell, score in scoring.results():
            yield Measured(model, cell, score, member.image, groups[member.row], classes[member.target])
        yield from (Measured(model, *result) for result in retrained[model].results(scoring.maps))


def _pairs(measured: Measured) -> Iterator[tuple[Any, ...]]:
    model, (first, metric, second), score, image, group, _ = measured
    if second is not None:
        for name, value in (score.parts or {metric.entry.name: score.value}).items():
            yield model, metric.label, first.label, second.label, image, group, name, value, score.status


def _costs(scoring: Scoring) -> Iterator[tuple[Any, ...]]:
    """The median, since the first batch also imports libraries and picks kernels."""
    files = {member: scoring.files(member) for member in scoring.cohort}
    for explainer in scoring.shown:
        members = [member for member in files if explainer.key in files[member]]
        if seconds := [scoring.maps.seconds(explainer, member) for member in members]:
            yield scoring.model.name, explainer.label, median(seconds), len(seconds)


def _images(study: Study, cohort: list[int]) -> pd.DataFrame:
    table = study.dataset.table
    return table.assign(in_cohort=table.index.isin(cohort))[[*TABLES["images"], *study.dataset.subgroups]]


def _task(study: Study, model: Model, logits: Tensor) -> tuple[Any, ...]:
    scores = task_scores(model.facts.card, logits, study.dataset.labels(study.ordered("test")))
    return model.name, *(scores[name] for name in TASK_SCORES), len(logits)


def _predictions(study: Study, model: Model, logits: Tensor) -> pd.DataFrame:
    dataset, rows, card = study.dataset, study.ordered("test"), model.facts.card
    decisions = card.decisions(logits).numpy()
    table = dataset.table.iloc[rows].assign(
        dataset=dataset.name,
        model=model.name,
        replicate="",
        predicted=["|".join(compress(dataset.classes, row)) for row in decisions],
        correct=(decisions == dataset.labels(rows)).all(1),
    )[[*TABLES["predictions"]]]
    columns = [PROBABILITY + name for name in dataset.classes]
    return table.join(pd.DataFrame(card.probabilities(logits.double()).numpy(), table.index, columns))
