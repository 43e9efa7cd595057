"""A run's tables. Each row has the columns that `reports.schema.TABLES` gives, in that order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from statistics import median
from typing import Any, NamedTuple

import pandas as pd

from harness.data import Dataset
from harness.evaluation.selection import Combination
from harness.metrics.score import Score
from harness.stages.models import Model
from harness.stages.patches import Patch
from harness.stages.prediction import Predictions, task_scores
from harness.stages.retraining import Retraining
from harness.stages.scoring import Scoring
from reports.schema import PROBABILITY, TABLES, TASK_SCORES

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
        "task": (_task(dataset, model, predicted) for model, predicted in tested.items()),
    }
    tables = {
        name: pd.DataFrame([(dataset.name, *row) for row in rows[name]], columns=[*TABLES[name]])
        for name in rows
    }
    tables["curves"] = tables["curves"].explode(["x", "value"]).dropna(subset="x")
    in_cohort = dataset.table.index.isin([sample.row for scoring in scorings for sample in scoring.scores])
    tables["images"] = dataset.table.assign(in_cohort=in_cohort)[[*TABLES["images"], *dataset.subgroups]]
    if tested:
        tables["predictions"] = pd.concat(_predictions(dataset, *entry) for entry in tested.items())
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


def _task(dataset: Dataset, model: Model, predicted: Predictions) -> Row:
    scores = task_scores(predicted.card, predicted.logits, dataset.labels(model.test_rows))
    return *_network(model), *(scores[name] for name in TASK_SCORES), len(predicted.logits)


def _predictions(dataset: Dataset, model: Model, predicted: Predictions) -> pd.DataFrame:
    (card, logits, _), rows = predicted, model.test_rows
    decisions = card.decisions(logits).numpy()
    table = dataset.table.iloc[rows].assign(
        dataset=dataset.name,
        model=model.name,
        replicate=model.replicate,
        predicted=["|".join(compress(dataset.classes, row)) for row in decisions],
        correct=(decisions == dataset.labels(rows)).all(1),
    )[[*TABLES["predictions"]]]
    columns = [PROBABILITY + name for name in dataset.classes]
    return table.join(pd.DataFrame(card.probabilities(logits.double()).numpy(), table.index, columns))
