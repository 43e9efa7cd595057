"""The paired comparisons of a run. Those of a metric are corrected together, and chosen before any score."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reports.schema import StudyInfo
from reports.statistics.paired import Differences, compare, compare_replicates, holm, usual_spread
from reports.statistics.scores import Competitor, ScoreMatrix
from reports.statistics.task import TaskMatrix
from reports.statistics.trainings import TrainingSpread

SIDES = ["model_a", "explainer_a", "model_b", "explainer_b"]
NUMBERS = ["difference", "low", "high", "p_adjusted"]
TYPES = dict.fromkeys(["dataset", "metric", *SIDES], "str") | dict.fromkeys(NUMBERS, "float64")

Comparison = tuple[Competitor, Competitor, Sequence[float]]
"""The two sides; then the difference, its interval and the p-value before correction."""


def comparisons_of(
    matrices: Sequence[ScoreMatrix], tasks: Sequence[TaskMatrix], study: StudyInfo
) -> pd.DataFrame:
    """The rows of comparisons.csv."""
    families = [(task.score, [*_of_task(task)]) for task in tasks]
    families += [(s.label, [*_within_models(s, study), *_across_models(s, study)]) for s in matrices]
    rows = [(study.dataset.name, name, *row) for name, family in families for row in _corrected(family)]
    return pd.DataFrame(rows, columns=list(TYPES)).astype(TYPES)


def _corrected(family: Iterable[Comparison]) -> list[tuple]:
    rows = [row for row in family if not np.isnan(row[2][0])]
    adjusted = holm(np.array([numbers[-1] for *_, numbers in rows]))
    return [(*a, *b, *estimate, p) for (a, b, (*estimate, _)), p in zip(rows, adjusted, strict=True)]


def _of_task(task: TaskMatrix) -> Iterator[Comparison]:
    for row, model in enumerate(task.models[:-1]):
        if task.replicates.shape[1] == 1:
            found = compare(task.values[row], task.values[row + 1 :], task.groups)
        else:
            one, others = task.replicates[row], task.replicates[row + 1 :]
            found = compare_replicates(one, others, task.groups)
        for other, *numbers in zip(task.models[row + 1 :], *found, strict=True):
            yield Competitor(model), Competitor(other), numbers


def _within_models(matrix: ScoreMatrix, study: StudyInfo) -> Iterator[Comparison]:
    """Every two explainers, so that the correction covers whichever wins. Two controls are not compared."""
    for model in study.models:
        explainers, controls = _rows(matrix, study, model)
        rows, usual = explainers + (controls if matrix.metric.must_beat_controls else []), None
        if matrix.replicates is not None and len(rows) > 1:
            usual = usual_spread(matrix.replicates[rows], matrix.groups, matrix.metric.summary)
        for position, row in enumerate(explainers):
            if rivals := rows[position + 1 :]:
                for rival, *numbers in zip(rivals, *_compare(matrix, row, rivals, usual), strict=True):
                    yield matrix.competitors[row], matrix.competitors[rival], numbers


def _across_models(matrix: ScoreMatrix, study: StudyInfo) -> Iterator[Comparison]:
    """The best explainers of each two models."""
    if matrix.metric.across_models == "never":
        return
    if matrix.metric.across_models == "gain":
        matrix = _gains(matrix, study)
    merit, partial = matrix.metric.sign * matrix.estimates().value, matrix.partial
    fields = [[row for row in _rows(matrix, study, model)[0] if not partial[row]] for model in study.models]
    ranked = [sorted(rows, key=lambda row: -merit[row]) for rows in fields if rows]
    for pair in combinations(ranked, 2):
        ahead, behind = sorted(pair, key=lambda rows: -merit[rows[0]])
        found = _compare(matrix, ahead[0], behind)
        # The leader must beat every explainer of the other model. Bonferroni's factor allows for its
        # having been picked among its own model's.
        p = np.where(matrix.metric.sign * found.difference > 0, found.p, np.maximum(found.p, 1)).max()
        numbers = found.difference[0], found.low[0], found.high[0], np.minimum(p * len(ahead), 1)
        yield matrix.competitors[ahead[0]], matrix.competitors[behind[0]], numbers


def _gains(matrix: ScoreMatrix, study: StudyInfo) -> ScoreMatrix:
    """Each value minus that of its model's random control."""
    blind = {
        competitor.model: row
        for row, competitor in enumerate(matrix.competitors)
        if study.explainers[competitor.explainer].method == "random"
    }

    def gains(values: NDArray) -> NDArray:
        models = (competitor.model for competitor in matrix.competitors)
        return values - np.array([values[blind[m]] if m in blind else values[0] * np.nan for m in models])

    replicates = None if matrix.replicates is None else gains(matrix.replicates)
    return replace(matrix, values=gains(matrix.values), replicates=replicates, is_binary=False)


def _rows(matrix: ScoreMatrix, study: StudyInfo, model: str) -> tuple[list[int], list[int]]:
    """The rows of a model's explainers, and the rows of its controls."""
    rows = {
        row: study.explainers[e.explainer] for row, e in enumerate(matrix.competitors) if e.model == model
    }
    return [r for r in rows if not rows[r].is_control], [r for r in rows if rows[r].is_control]


def _compare(
    matrix: ScoreMatrix, row: int, rivals: list[int], usual: TrainingSpread | None = None
) -> Differences:
    groups, summary, replicates = matrix.groups, matrix.metric.summary, matrix.replicates
    if replicates is None:
        return compare(matrix.values[row], matrix.values[rivals], groups, summary)
    return compare_replicates(replicates[row], replicates[rivals], groups, summary, usual)
