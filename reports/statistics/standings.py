"""Decide which value wins, and whether the win is real."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import permutations

import pandas as pd

from reports.schema import SCORE_KEY, VERDICT_METHOD, StudyInfo
from reports.statistics.comparisons import SIDES
from reports.statistics.intervals import LEVEL
from reports.statistics.scores import Competitor, ScoreMatrix
from reports.statistics.verdict import INFORMATIVE, Verdict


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
        self,
        summary: pd.DataFrame,
        comparisons: pd.DataFrame,
        matrices: list[ScoreMatrix],
        verdicts: Sequence[Verdict],
        study: StudyInfo,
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
        # A verdict has tested these already, unless there are trainings to allow for.
        self._above_controls = {
            (verdict.model, verdict.explainer, study.metric_of(VERDICT_METHOD))
            for verdict in verdicts
            if verdict.verdict == INFORMATIVE and not verdict.over_trainings
        }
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
        is_informative = (result.model, result.explainer, result.metric) in self._above_controls
        return (is_informative or self.beats_all(result, controls)) if controls else None

    def worse_than(self, result: SummaryRow) -> list[str]:
        """The controls that are shown to beat the result."""
        return [c.explainer for c in self.controls(result.model, result.metric) if self.beats(c, result)]

    def outdone_by(self, result: SummaryRow) -> list[SummaryRow]:
        """The explainers that beat the result on the images that both have, yet are not ranked above it."""
        rivals = (r for r in self.results(result.model, result.metric) if r.kind != "control")
        return [r for r in rivals if self.beats(r, result) and (r.partial or not self._is_ahead(r, result))]

    def is_clear(self, result: SummaryRow, rivals: Iterable[SummaryRow]) -> bool:
        """Whether it beats the rivals that compete, and no partial one has a better value."""
        return all(
            not self._is_ahead(rival, result) if rival.partial else self.beats(result, rival)
            for rival in rivals
            if rival != result and rival.kind != "control"
        )

    def unbeaten(self, model: str, metrics: Sequence[str], labels: Sequence[str]) -> list[str]:
        """The explainers, without any that loses to another on one of the metrics and beats it on none."""
        wins = {
            (a.explainer, b.explainer)
            for metric in metrics
            for a, b in permutations([r for r in self.results(model, metric) if r.explainer in labels], 2)
            if self.beats(a, b)
        }
        beaten = {loser for winner, loser in wins if (loser, winner) not in wins}
        return [label for label in labels if label not in beaten] or list(labels)

    def differ_at_task(self, score: str, model: str, other: str) -> bool:
        pair = Competitor(model), Competitor(other)
        return (score, *pair) in self._wins or (score, pair[1], pair[0]) in self._wins

    def _is_ahead(self, one: SummaryRow, other: SummaryRow) -> bool:
        return self.study.metrics[one.metric].sign * (one.value - other.value) > 0

    def _ranked(self, results: Iterable[SummaryRow]) -> list[SummaryRow]:
        return sorted(results, key=lambda r: -self.study.metrics[r.metric].sign * r.value)

    def _significant(self, comparisons: pd.DataFrame) -> Iterable[tuple[str, Competitor, Competitor]]:
        """The metric, the winner and the loser of each significant comparison."""
        rows = comparisons.loc[comparisons["p_adjusted"] < LEVEL, ["metric", "difference", *SIDES]]
        for metric, difference, *sides in rows.to_numpy(object).tolist():
            a, b = Competitor(*sides[:2]), Competitor(*sides[2:])
            sign = self.study.metrics[metric].sign if a.explainer else 1
            yield (metric, a, b) if sign * difference > 0 else (metric, b, a)
