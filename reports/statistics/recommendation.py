"""Choose one of a model's informative explainers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from reports.schema import PLANTED_METHOD
from reports.statistics.standings import Standings
from reports.statistics.verdict import INFORMATIVE, Verdict

MUCH_SLOWER = 2

Reason = Literal["hides_pixels", "score", "planted", "robustness", "cost", "tie"]


@dataclass(frozen=True)
class Recommendation:
    explainer: str
    passed_over: dict[Reason, list[str]]
    """The other informative explainers, by the step at which each left. A `tie` only has a lower mean."""


def recommend(
    verdicts: Sequence[Verdict], standings: Standings, seconds: Mapping[str, float]
) -> Recommendation | None:
    """From one model's verdicts and its explainers' costs. None if no explainer is informative."""
    informative = sorted((v for v in verdicts if v.verdict == INFORMATIVE), key=lambda v: v.place)
    if not informative:
        return None
    study, model = standings.study, informative[0].model
    field, passed_over = [v.explainer for v in informative], dict[Reason, list[str]]()

    def keep(reason: Reason, labels: list[str]) -> None:
        if labels and (others := [label for label in field if label not in labels]):
            passed_over[reason], field[:] = others, labels

    planted = [label for label, metric in study.metrics.items() if metric.method == PLANTED_METHOD]
    beaten_by = {v.explainer: set(v.beaten_by) for v in informative}
    keep("hides_pixels", [label for label in field if not study.explainers[label].hides_pixels])
    keep("score", [label for label in field if beaten_by[label].isdisjoint(field)])
    keep("planted", standings.unbeaten(model, planted, field))
    keep("robustness", standings.unbeaten(model, study.family("Robustness"), field))
    if seconds.keys() >= set(field):
        quickest = min(seconds[label] for label in field)
        keep("cost", [label for label in field if seconds[label] <= MUCH_SLOWER * quickest])
    keep("tie", field[:1])
    return Recommendation(field[0], passed_over)
