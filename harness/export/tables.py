"""A run's tables. Each row has the columns that `reports.schema.TABLES` gives, in that order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from harness.data import Dataset
from harness.data.labels import JOINER
from harness.evaluation.selection import Combination
from harness.metrics.score import Score
from harness.stages.models import Model
from harness.stages.overlap import Overlaps
from harness.stages.patches import Patch
from harness.stages.prediction import Predictions, task_scores
from harness.stages.regions import Occluded
from harness.stages.retraining import Retraining
from harness.stages.scoring import Scoring
from reports.schema import DICE, PROBABILITY, TABLES, TASK_SCORES, columns_of
from reports.statistics.task import score_values

Row = tuple[Any, ...]


class Measured(NamedTuple):
    model: Model
    combination: Combination
    score: Score
    image: str = ""
    group: str = ""
    target: str = ""

    @property
    def where(self) -> Row:
        return (
            *_network(self.model),
            self.combination.explainer.label,
            self.combination.metric.label,
            self.image,
        )


def tables_of(
    dataset: Dataset,
    scorings: Sequence[Scoring],
    predictions: Mapping[str, Predictions],
    retrainings: Sequence[Retraining],
    patches: Sequence[Patch],
    occluded: Sequence[Occluded],
) -> dict[str, pd.DataFrame]:
    """A model without `predictions` has no rows in `task` and `predictions`."""
    measured = list(_measured(dataset, scorings, retrainings))
    single = [m for m in measured if m.combination.other is None]
    tested = {s.model: predictions[s.model.label] for s in scorings if s.model.label in predictions}
    rows: dict[str, Iterable[Row]] = {
        "scores": ((*m.where, m.group, m.target, m.score.value, m.score.status) for m in single),
        "left_out": ((*m.where, m.score.left_out) for m in single if m.score.left_out),
        "curves": ((*m.where, c.name, c.repeat, c.x, c.y) for m in single for c in m.score.curves),
        "pairs": (row for m in measured for row in _pairs(m)),
        "costs": (row for scoring in scorings if scoring.model in tested for row in _costs(scoring)),
        "pasted": (_pasted(dataset, patch) for patch in patches),
        "occluded": (_occluded(dataset, own) for own in occluded),
        "task": (_task(dataset, model, predicted) for model, predicted in tested.items()),
    }
    tables = {
        name: pd.DataFrame(
            [(dataset.name, *row) for row in rows[name]], columns=[*columns_of(name, dataset.task)]
        )
        for name in rows
    }
    tables["curves"] = tables["curves"].explode(["x", "value"]).dropna(subset="x")
    in_cohort = dataset.table.index.isin([sample.row for scoring in scorings for sample in scoring.scores])
    tables["images"] = dataset.table.assign(in_cohort=in_cohort)[[*TABLES["images"], *dataset.subgroups]]
    if tested:
        tables["predictions"] = pd.concat(
            _predictions(dataset, scoring, tested[scoring.model])
            for scoring in scorings
            if scoring.model in tested
        )
    return tables


def _network(model: Model) -> Row:
    return model.name, model.replicate


def _measured(
    dataset: Dataset, scorings: Sequence[Scoring], retrainings: Sequence[Retraining]
) -> Iterator[Measured]:
    groups, classes = dataset.table["group"].tolist(), dataset.classes
    for scoring in scorings:
        for sample, combination, score in scoring.results():
            yield Measured(
                scoring.model, combination, score, sample.image, groups[sample.row], classes[sample.target]
            )
        own = (retraining for retraining in retrainings if retraining.model is scoring.model)
        yield from (Measured(scoring.model, *result) for retraining in own for result in retraining.results())


def _pairs(measured: Measured) -> Iterator[Row]:
    model, (first, metric, second), score, image, group, _ = measured
    if second is not None:
        for name, value in (score.parts or {metric.entry.name: score.value}).items():
            yield (
                *_network(model),
                metric.label,
                first.label,
                second.label,
                image,
                group,
                name,
                value,
                score.status,
            )


def _costs(scoring: Scoring) -> Iterator[Row]:
    """The median, since the first batch also imports libraries and picks kernels."""
    stored = {sample: scoring.stored_maps(sample) for sample in scoring.scores}
    for explainer in scoring.shown:
        samples = [sample for sample in stored if explainer.key in stored[sample]]
        if seconds := [scoring.maps.seconds(explainer, sample) for sample in samples]:
            yield *_network(scoring.model), explainer.label, median(seconds), len(seconds)


def _pasted(dataset: Dataset, patch: Patch) -> Row:
    model, sample, (_, *flips), _, cluster = patch
    group = dataset.table["group"].iloc[sample.row]
    return *_network(model), dataset.classes[sample.target], cluster, sample.image, group, *flips


def _occluded(dataset: Dataset, own: Occluded) -> Row:
    """The probability is of the class that is likeliest in the whole image."""
    probabilities, correct, changed = ([None] * 3 for _ in range(3))
    if own.logits:
        card, logits = own.model.facts.card, torch.tensor(own.logits).double()
        decisions, tried = card.decisions(logits).numpy(), len(logits)
        probabilities[:tried] = card.probabilities(logits)[:, logits[0].argmax()].tolist()
        correct[:tried] = (decisions == dataset.labels([own.row])).all(1).astype(float).tolist()
        changed[:tried] = (decisions != decisions[0]).any(1).astype(float).tolist()
    image = dataset.table.iloc[own.row][["image", "group", "label"]]
    return (
        *_network(own.model),
        own.region,
        *image,
        own.area,
        own.evidence,
        *probabilities,
        *correct,
        *changed[1:],
    )


def _task(dataset: Dataset, model: Model, predicted: Predictions) -> Row:
    if predicted.overlaps:
        scores = [_dice(dataset, predicted.overlaps)["dice"].mean()]
    elif dataset.task == "regression":
        found = score_values(dataset.values(model.test_rows), predicted.logits[:, 0].double().numpy())
        scores = [score.value for score in found.values()]
    else:
        named = task_scores(predicted.card, predicted.logits, dataset.labels(model.test_rows))
        scores = [named[name] for name in TASK_SCORES]
    return *_network(model), *scores, len(predicted.logits)


def _predictions(dataset: Dataset, scoring: Scoring, predicted: Predictions) -> pd.DataFrame:
    model, rows = scoring.model, scoring.model.test_rows
    table = dataset.table.iloc[rows][["image", "group", "label"]].reset_index(drop=True)
    table = table.assign(dataset=dataset.name, model=model.name, replicate=model.replicate)
    if overlaps := predicted.overlaps:
        explained = {sample.row: dataset.classes[sample.target] for sample in scoring.scores}
        table["label"], table["predicted"] = (
            _names(dataset, n > 0) for n in (overlaps.marked, overlaps.predicted)
        )
        table["target"] = [explained.get(row, "") for row in rows.tolist()]
        table = table.join(_dice(dataset, overlaps))
    elif dataset.task == "regression":
        table["label"], table["predicted"] = dataset.values(rows), predicted.logits[:, 0].double().numpy()
        table["error"] = table["predicted"] - table["label"]
    else:
        decisions = predicted.card.decisions(predicted.logits).numpy()
        table["predicted"], table["correct"] = (
            _names(dataset, decisions),
            (decisions == dataset.labels(rows)).all(1),
        )
        columns = [PROBABILITY + name for name in dataset.classes]
        table = table.join(
            pd.DataFrame(predicted.card.probabilities(predicted.logits.double()).numpy(), columns=columns)
        )
    own = [*columns_of("predictions", dataset.task)]
    return table[[*own, *table.columns.drop(own)]]


def _names(dataset: Dataset, flags: NDArray[np.bool_]) -> list[str]:
    return [JOINER.join(compress(dataset.classes, row)) for row in flags]


def _dice(dataset: Dataset, overlaps: Overlaps) -> pd.DataFrame:
    """Each image's mean over the classes that its mask has, and each class's own."""
    each = pd.DataFrame(overlaps.dice[:, 1:], columns=[DICE + name for name in dataset.classes[1:]])
    return each.assign(dice=each.mean(axis=1))
