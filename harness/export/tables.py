"""A run's CSV files."""

from collections.abc import Iterator, Mapping
from itertools import chain, compress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from harness.cells import Cell
from harness.metrics.score import Score
from harness.models import Model
from harness.retraining import Retraining
from harness.scoring import Scoring
from harness.study import Study
from model_zoo.task_scores import task_scores
from reports import write_table

CELL = ["model", "explainer", "metric", "image"]
COLUMNS = {
    "scores": [*CELL, "group", "target", "value", "status"],
    "left_out": [*CELL, "left_out"],
    "curves": [*CELL, "curve", "repeat", "x", "y"],
    "pairs": [
        "model",
        "metric",
        "explainer_a",
        "explainer_b",
        "image",
        "group",
        "similarity",
        "value",
        "status",
    ],
    "costs": ["model", "explainer", "seconds", "images"],
}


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


def write_tables(
    folder: Path,
    study: Study,
    scorings: list[Scoring],
    retrained: Mapping[str, Retraining],
    logits: dict[str, Tensor],
) -> None:
    measured, models = list(_measured(study, scorings, retrained)), [scoring.model for scoring in scorings]
    single = [m for m in measured if m.cell.other is None]
    rows = {
        "scores": ((*m.where, m.group, m.target, m.score.value, m.score.status) for m in single),
        "left_out": ((*m.where, m.score.left_out) for m in single if m.score.left_out),
        "curves": ((*m.where, c.name, c.repeat, c.x, c.y) for m in single for c in m.score.curves),
        "pairs": (row for m in measured for row in _pairs(m)),
        "costs": (row for scoring in scorings for row in _costs(scoring)),
    }
    for name, columns in COLUMNS.items():
        table = pd.DataFrame(rows[name], columns=columns).astype(dict.fromkeys({"value"} & {*columns}, float))
        table = _a_row_a_point(table) if name == "curves" else table
        table.insert(0, "dataset", study.dataset.name)
        write_table(table, folder / f"{name}.csv")
    tables = {
        "images": _images(study, [member.row for member in scorings[0].cohort]),
        "task": pd.DataFrame([_task(study, model, logits[model.name]) for model in models]),
        "predictions": pd.concat([_predictions(study, model, logits[model.name]) for model in models]),
    }
    for name, table in tables.items():
        write_table(table, folder / f"{name}.csv")


def _measured(
    study: Study, scorings: list[Scoring], retrained: Mapping[str, Retraining]
) -> Iterator[Measured]:
    groups, classes = study.dataset.table["group"].tolist(), study.dataset.classes
    for scoring in scorings:
        model = scoring.model.name
        for member, cell, score in scoring.results():
            yield Measured(model, cell, score, member.image, groups[member.row], classes[member.target])
        yield from (Measured(model, *result) for result in retrained[model].results(scoring.maps))


def _a_row_a_point(curves: pd.DataFrame) -> pd.DataFrame:
    x, value = (np.array(list(chain.from_iterable(curves[axis])), dtype=float) for axis in "xy")
    return (
        curves.loc[curves.index.repeat(list(map(len, curves["x"])))]
        .drop(columns="y")
        .assign(x=x, value=value)
    )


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
    columns = ["image", "split", "group", "label", "in_cohort", *study.dataset.subgroups]
    return table.assign(in_cohort=table.index.isin(cohort))[columns]


def _task(study: Study, model: Model, logits: Tensor) -> dict[str, object]:
    scores = task_scores(model.facts.card, logits, study.dataset.labels(study.ordered("test")))
    return {"dataset": study.dataset.name, "model": model.name, **scores, "images": len(logits)}


def _predictions(study: Study, model: Model, logits: Tensor) -> pd.DataFrame:
    dataset, rows, card = study.dataset, study.ordered("test"), model.facts.card
    decisions = card.decisions(logits).numpy()
    table = dataset.table.iloc[rows].assign(dataset=dataset.name, model=model.name)
    table = table[["dataset", "model", "image", "group", "label"]].assign(
        predicted=["|".join(compress(dataset.classes, row)) for row in decisions],
        correct=(decisions == dataset.labels(rows)).all(1),
    )
    columns = [f"p_{name}" for name in dataset.classes]
    return table.join(pd.DataFrame(card.probabilities(logits.double()).numpy(), table.index, columns))
