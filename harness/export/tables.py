"""A run's CSV files."""

from itertools import compress

import pandas as pd
from torch import Tensor

from harness.models import Model
from harness.scoring import Scoring
from harness.study import Study
from model_zoo.task_scores import task_scores
from reports import write_table

CELL = ["dataset", "model", "explainer", "metric", "image"]
SCORE = [*CELL, "group", "target", "value", "status"]


def write_tables(study: Study, scorings: list[Scoring], logits: dict[str, Tensor]) -> None:
    scores, models = _scores(study, scorings), [scoring.model for scoring in scorings]
    tables = {
        "scores": scores[SCORE],
        "left_out": scores.loc[scores["left_out"] > 0, [*CELL, "left_out"]],
        "images": _images(study, [member.row for member in scorings[0].cohort]),
        "task": pd.DataFrame([_task(study, model, logits[model.name]) for model in models]),
        "predictions": pd.concat([_predictions(study, model, logits[model.name]) for model in models]),
    }
    for name, table in tables.items():
        write_table(table, study.folder / f"{name}.csv")


def _scores(study: Study, scorings: list[Scoring]) -> pd.DataFrame:
    dataset = study.dataset
    groups = dataset.table["group"].tolist()
    rows = [
        (dataset.name, scoring.model.name, explainer.label, metric.label, member.image, groups[member.row],
         dataset.classes[member.target], *score[:3])
        for scoring in scorings
        for member, (explainer, metric), score in scoring.results()
    ]  # fmt: skip
    return pd.DataFrame(rows, columns=[*SCORE, "left_out"]).astype({"value": float})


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
