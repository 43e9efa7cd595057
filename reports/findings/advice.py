"""Which explainer to use, for which model and property."""

from collections.abc import Iterator

from reports.info import BLIND_FAMILIES, Study
from reports.ranking import Result, Standings
from reports.run import Run
from reports.statistics.ranks import mean_ranks
from reports.wording import joined, models_named

PROPERTIES = {"Randomisation": "dependence on the model's weights", "Complexity": "a concise map"}


def advice(run: Run, standings: Standings, model: str) -> Iterator[str]:
    order = _order(run, model)
    yield from filter(
        None, (_advice(standings, model, f, order[f]) for f in order if f not in BLIND_FAMILIES)
    )
    yield from _among_the_faithful(standings, model, order)


def without_advice(run: Run, standings: Standings) -> Iterator[str]:
    idle: dict[str, list[str]] = {}
    for model in run.study.models:
        for family, order in _order(run, model).items():
            if _has_controls(standings, model, family) and not _advice(standings, model, family, order):
                idle.setdefault(family, []).append(model)
    for family, models in idle.items():
        yield (
            f"For {_property(family)}, no explainer can be recommended on {models_named(models, run.study)}: "
            "none is shown to do better than the controls, which never saw the model."
        )


def _order(run: Run, model: str) -> dict[str, list[str]]:
    """Each family's explainers, by mean rank."""
    ranks = mean_ranks(run.ranks[run.ranks["model"] == model])
    return {family: list(ranks[family].dropna().sort_values(kind="stable").index) for family in ranks}


def _advice(standings: Standings, model: str, family: str, order: list[str]) -> str:
    results = _results(standings, model, family)
    unbeaten = _unbeaten(standings, results, order)
    if not _has_controls(standings, model, family):
        lead = f"For {_property(family)}, {_lead(unbeaten)}, but there is no control to check against."
        return lead if len(unbeaten) < len(order) else ""
    if not (best := _unbeaten(standings, results, _trusted(standings, results, order))):
        return ""
    if family == "Randomisation":  # A control does not change at all, so beating it is no recommendation.
        behind = joined(label for label in order if label not in unbeaten)
        level = f", with {joined(best[1:])} not clearly behind" if best[1:] else ""
        rest = f"; those of {behind} are shown to stay further from it" if behind else ""
        return f"Under randomisation, the maps of {best[0]} come closest to chance{level}{rest}."
    passed = dict.fromkeys(r.metric for r in results if r.explainer in best and standings.beats_controls(r))
    if len(best) == 1:
        return f"For {_property(family)}, use {best[0]}: it beats every control on {joined(passed)}."
    return (
        f"For {_property(family)}, use {joined(best, 'or')}: each beats every control on "
        f"{joined(passed, 'or')}, and none is clearly the best."
    )


def _among_the_faithful(standings: Standings, model: str, order: dict[str, list[str]]) -> Iterator[str]:
    """Robustness and complexity only choose between explainers that are shown to follow the model."""
    faithful = _trusted(standings, _results(standings, model, "Faithfulness"), order.get("Faithfulness", []))
    for family in filter(order.__contains__, BLIND_FAMILIES):
        rivals = [label for label in order[family] if label in faithful]
        if len(best := _unbeaten(standings, _results(standings, model, family), rivals)) < len(rivals):
            yield f"For {_property(family)}, {_lead(best)} among those shown to be faithful."


def _trusted(standings: Standings, results: list[Result], labels: list[str]) -> list[str]:
    """Those that beat every control on some metric, and lose to a control on none."""
    passing = {r.explainer for r in results if standings.beats_controls(r)}
    failing = {
        r.explainer for r in results for c in standings.controls(r.model, r.metric) if standings.beats(c, r)
    }
    return [label for label in labels if label in passing - failing]


def _unbeaten(standings: Standings, results: list[Result], labels: list[str]) -> list[str]:
    """Less each one that loses to another on some metric and beats it on none."""
    rivals = [result for result in results if result.explainer in labels]
    wins = {
        (a.explainer, b.explainer)
        for a in rivals
        for b in rivals
        if a.metric == b.metric and standings.beats(a, b)
    }
    beaten = {loser for winner, loser in wins if (loser, winner) not in wins}
    return [label for label in labels if label not in beaten] or labels


def _results(standings: Standings, model: str, family: str) -> list[Result]:
    return [r for metric in _metrics(standings.study, family) for r in standings.field(model, metric)]


def _has_controls(standings: Standings, model: str, family: str) -> bool:
    return any(standings.controls(model, metric) for metric in _metrics(standings.study, family))


def _metrics(study: Study, family: str) -> list[str]:
    return [label for label, metric in study.metrics.items() if metric.family == family]


def _property(family: str) -> str:
    return PROPERTIES.get(family, family.lower() if family.istitle() else family)


def _lead(labels: list[str]) -> str:
    return f"{joined(labels)} lead{'s' if len(labels) == 1 else ''}"
