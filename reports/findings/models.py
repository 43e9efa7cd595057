"""Which model is explained best."""

from collections.abc import Iterator

from reports.ranking import Result, Standings
from reports.wording import joined, models_named


def across_models(standings: Standings) -> Iterator[str]:
    study = standings.study
    fields = {metric: bests for metric in study.metrics if len(bests := _bests(standings, metric)) > 1}
    if not fields:
        return
    compared = [metric for metric in fields if study.metrics[metric].across_models != "never"]
    gains = [metric for metric in compared if study.metrics[metric].across_models == "gain"]
    leads: dict[str, list[str]] = {}
    for metric in compared:
        for best in filter(lambda result: standings.beats_all(result, fields[metric]), fields[metric]):
            leads.setdefault(best.model, []).append(metric)
    clauses = [f"{models_named([model], study)} leads on {joined(won)}" for model, won in leads.items()]
    if (won := sum(map(len, leads.values()))) < len(compared):
        clauses.append(f"no model is clearly ahead on any {'other ' if won else ''}metric")
    sentences = [
        clauses and f"With each model's best explainer, {'; '.join(clauses)}.",
        gains and f"For {joined(gains)}, what is compared is the gain over each model's random control.",
        (rest := [m for m in fields if m not in compared])
        and f"Not comparable across models: {joined(rest)}.",
        "Every claim about models rests on one training run of each.",
    ]
    yield from (sentence for sentence in sentences if sentence)


def _bests(standings: Standings, metric: str) -> list[Result]:
    return [best for model in standings.study.models for best in standings.field(model, metric)[:1]]
