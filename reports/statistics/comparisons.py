"""The comparisons of a run. A metric's are one family, laid down before any score is looked at."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from reports.info import Study
from reports.statistics.paired import Differences, compare, holm
from reports.statistics.sheets import Entrant, Sheet
from reports.statistics.task import TaskSheet

SIDES = ["model_a", "explainer_a", "model_b", "explainer_b"]
NUMBERS = ["difference", "low", "high", "p_adjusted"]
TYPES = dict.fromkeys(["dataset", "metric", *SIDES], "str") | dict.fromkeys(NUMBERS, "float64")

Comparison = tuple[Entrant, Entrant, Sequence[float]]
"""The two sides; then the difference, its interval and the p-value before correction."""


def comparisons_of(sheets: Sequence[Sheet], tasks: Sequence[TaskSheet], study: Study) -> pd.DataFrame:
    """The rows of comparisons.csv."""
    families = [(task.score, [*_of_task(task)]) for task in tasks]
    families += [(s.label, [*_within_models(s, study), *_across_models(s, study)]) for s in sheets]
    rows = [(study.dataset.name, name, *row) for name, family in families for row in _corrected(family)]
    return pd.DataFrame(rows, columns=list(TYPES)).astype(TYPES)


def _corrected(family: Iterable[Comparison]) -> list[tuple]:
    rows = [row for row in family if not np.isnan(row[2][0])]
    adjusted = holm(np.array([numbers[-1] for *_, numbers in rows]))
    return [(*a, *b, *estimate, p) for (a, b, (*estimate, _)), p in zip(rows, adjusted, strict=True)]


def _of_task(task: TaskSheet) -> Iterator[Comparison]:
    for row, model in enumerate(task.models[:-1]):
        found = compare(task.values[row], task.values[row + 1 :], task.groups)
        for other, *numbers in zip(task.models[row + 1 :], *found, strict=True):
            yield Entrant(model), Entrant(other), numbers


def _within_models(sheet: Sheet, study: Study) -> Iterator[Comparison]:
    """Every pair, so that a winner picked afterwards is paid for. No power is spent on idle questions."""
    for model in study.models:
        explainers, controls = _rows(sheet, study, model)
        for position, row in enumerate(explainers):
            if rivals := explainers[position + 1 :] + (controls if sheet.metric.faces_controls else []):
                for rival, *numbers in zip(rivals, *_compare(sheet, row, rivals), strict=True):
                    yield sheet.entrants[row], sheet.entrants[rival], numbers


def _across_models(sheet: Sheet, study: Study) -> Iterator[Comparison]:
    """The best explainers of each two models."""
    if sheet.metric.across_models == "never":
        return
    if sheet.metric.across_models == "gain":
        sheet = _gains(sheet, study)
    merit, partial = sheet.metric.sign * sheet.estimates().value, sheet.partial
    fields = [[row for row in _rows(sheet, study, model)[0] if not partial[row]] for model in study.models]
    ranked = [sorted(rows, key=lambda row: -merit[row]) for rows in fields if rows]
    for pair in combinations(ranked, 2):
        ahead, behind = sorted(pair, key=lambda rows: -merit[rows[0]])
        found = _compare(sheet, ahead[0], behind)
        # The leader must beat every explainer of the other model, and pays for being the pick of its own.
        p = np.where(sheet.metric.sign * found.difference > 0, found.p, np.maximum(found.p, 1)).max()
        numbers = found.difference[0], found.low[0], found.high[0], np.minimum(p * len(ahead), 1)
        yield sheet.entrants[ahead[0]], sheet.entrants[behind[0]], numbers


def _gains(sheet: Sheet, study: Study) -> Sheet:
    """Each value less that of its model's random control."""
    blind = {
        entrant.model: values
        for entrant, values in zip(sheet.entrants, sheet.values, strict=True)
        if study.explainers[entrant.explainer].method == "random"
    }
    absent = np.full(len(sheet.images), np.nan)
    levels = np.array([blind.get(entrant.model, absent) for entrant in sheet.entrants])
    return replace(sheet, values=sheet.values - levels, is_binary=False)


def _rows(sheet: Sheet, study: Study, model: str) -> tuple[list[int], list[int]]:
    """Those of a model's explainers, and those of its controls."""
    rows = {row: study.explainers[e.explainer] for row, e in enumerate(sheet.entrants) if e.model == model}
    return [r for r in rows if not rows[r].is_control], [r for r in rows if rows[r].is_control]


def _compare(sheet: Sheet, row: int, rivals: list[int]) -> Differences:
    return compare(sheet.values[row], sheet.values[rivals], sheet.groups, sheet.metric.summary)
