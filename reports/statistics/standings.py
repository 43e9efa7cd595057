"""Decide which value wins, and whether the win is real."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from reports.schema import SCORE_KEY, StudyInfo
from reports.statistics.comparisons import SIDES
from reports.statistics.intervals import LEVEL
from reports.statistics.scores import Competitor, ScoreMatrix


@dataclass(frozen=True)
class SummaryRow:
    """A row of the summary that has a value. It is `partial` when it rests on too few images to win."""

    model: str
    explainer: str
    metric: str
    kind: str
    value: float
    low: float
    high: float
    images: int
    missing: int
    partial: bool

    @property
    def competitor(self) -> Competitor:
        return Competitor(self.model, self.explainer)


class Standings:
    """A run's results, and which of their differences are significant."""

    def __init__(
        self, summary: pd.DataFrame, comparisons: pd.DataFrame, matrices: list[ScoreMatrix], study: StudyInfo
    ) -> None:
        self.study = study
        self._results: dict[tuple[str, str], list[SummaryRow]] = {}
        partial = {
            (*competitor, matrix.label): flag
            for matrix in matrices
            for competitor, flag in zip(matrix.competitors, matrix.partial, strict=True)
        }
        for row in summary.query("images > 0").drop(columns="dataset").to_dict("records"):
            model, explainer, metric = (row[column] for column in SCORE_KEY)
            kind = self.study.explainers[explainer].kind
            result = SummaryRow(**row, kind=kind, partial=bool(partial[model, explainer, metric]))
            self._results.setdefault((model, metric), []).append(result)
        self._wins = set(self._significant(comparisons))
        self._model_wins = {(metric, a.model, b.model) for metric, a, b in self._wins if a.explainer}

    def results(self, model: str, metric: str) -> list[SummaryRow]:
        return self._results.get((model, metric), [])

    def contenders(self, model: str, metric: str) -> list[SummaryRow]:
        """The results that compete, best first. Controls and partial results do not."""
        return self._ranked(r for r in self.results(model, metric) if r.kind != "control" and not r.partial)

    def winners(self, model: str, metric: str) -> list[SummaryRow]:
        """The best result, or several if they tie."""
        field = self.contenders(model, metric)
        return [result for result in field if result.value == field[0].value]

    def representative(self, model: str, metric: str, kind: str) -> SummaryRow | None:
        """The winner among one kind of explainer or, if all are partial, the best of the most complete."""
        rivals = self._ranked(r for r in self.results(model, metric) if r.kind == kind)
        return max(rivals, key=lambda r: (not r.partial, r.images if r.partial else 0), default=None)

    def controls(self, model: str, metric: str) -> list[SummaryRow]:
        """The controls' results that an explainer has to beat."""
        if not self.study.metrics[metric].must_beat_controls:
            return []
        return [r for r in self.results(model, metric) if r.kind == "control" and not r.partial]

    def beats(self, one: SummaryRow, other: SummaryRow) -> bool:
        """A result of another model is beaten when that model's best is beaten by this model's best."""
        if one.model != other.model:
            return (one.metric, one.model, other.model) in self._model_wins
        return (one.metric, one.competitor, other.competitor) in self._wins

    def beats_all(self, one: SummaryRow, rivals: Iterable[SummaryRow]) -> bool:
        return all(self.beats(one, rival) for rival in rivals if rival != one)

    def beats_controls(self, result: SummaryRow) -> bool | None:
        """None where there is no control to beat."""
        controls = self.controls(result.model, result.metric)
        return self.beats_all(result, controls) if controls else None

    def beats_at_task(self, score: str, model: str, other: str) -> bool:
        return (score, Competitor(model), Competitor(other)) in self._wins

    def _ranked(self, results: Iterable[SummaryRow]) -> list[SummaryRow]:
        return sorted(results, key=lambda r: -self.study.metrics[r.metric].sign * r.value)

    def _significant(self, comparisons: pd.DataFrame) -> Iterable[tuple[str, Competitor, Competitor]]:
        """The metric, the winner and the loser of each significant comparison."""
        rows = comparisons.loc[comparisons["p_adjusted"] < LEVEL, ["metric", "difference", *SIDES]]
        for metric, difference, *sides in rows.to_numpy(object).tolist():
            a, b = Competitor(*sides[:2]), Competitor(*sides[2:])
            sign = self.study.metrics[metric].sign if a.explainer else 1
            yield (metric, a, b) if sign * difference > 0 else (metric, b, a)
