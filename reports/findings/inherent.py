"""Whether a B-cos network's own map beats the post-hoc ones, and what accuracy it costs."""

from collections.abc import Iterator
from math import copysign, isfinite

from reports.ranking import Standings
from reports.run import Run
from reports.statistics.jackknife import LEVEL
from reports.wording import joined, models_named


def inherent_against_post_hoc(standings: Standings) -> Iterator[str]:
    study = standings.study
    for label in (label for label, explainer in study.explainers.items() if explainer.kind == "inherent"):
        if not (outcomes := list(_outcomes(standings, label))):
            continue
        models = {model for _, model, _ in outcomes}
        won, lost = (_tally([o[0] for o in outcomes if o[2] == side], len(models)) for side in (1, -1))
        ties = sum(outcome == 0 for *_, outcome in outcomes)
        parts = [
            f"The inherent map, {label}, beats every post-hoc explainer on {won}."
            if won
            else f"The inherent map, {label}, is not shown to beat the post-hoc explainers on any metric.",
            lost and f"A post-hoc explainer beats it on {lost}.",
            f"{ties} of its {len(outcomes)} contests {'is' if ties == 1 else 'are'} undecided."
            if ties
            else "",
        ]
        yield from filter(None, parts)


def accuracy_cost(run: Run) -> Iterator[str]:
    scores = 100 * run.task.set_index("model")["balanced_accuracy"].dropna()
    is_bcos = scores.index.map(lambda key: run.study.models[key].is_bcos).to_numpy(bool)
    if is_bcos.all() or not is_bcos.any():
        return
    bcos, ordinary = scores[is_bcos].idxmax(), scores[~is_bcos].idxmax()
    score = "mean accuracy over labels" if run.study.dataset.multilabel else "balanced accuracy"
    yield (
        f"The best B-cos model, {models_named([bcos], run.study)}, has a {score} of {scores[bcos]:.1f}%, and "
        f"the best ordinary one, {models_named([ordinary], run.study)}, {scores[ordinary]:.1f}%. "
        + _gap(run, bcos, ordinary, scores[ordinary] - scores[bcos])
    )


def _gap(run: Run, bcos: str, ordinary: str, cost: float) -> str:
    rows = run.comparisons.query("metric == 'balanced_accuracy' and explainer_a == ''")
    rows = rows[rows["model_a"].isin([bcos, ordinary]) & rows["model_b"].isin([bcos, ordinary])]
    if rows.empty or not isfinite((row := rows.iloc[0])["p_adjusted"]):
        return "The difference cannot be tested."
    if row["p_adjusted"] >= LEVEL:
        return "The test split cannot tell the two apart."
    low, high = sorted(copysign(100, row["difference"]) * row[end] for end in ("low", "high"))
    verb = "costs" if cost > 0 else "gains"
    return f"Here B-cos {verb} {abs(cost):.1f} points (95% interval {low:.1f} to {high:.1f})."


def _outcomes(standings: Standings, label: str) -> Iterator[tuple[str, str, int]]:
    """For each metric and model: 1 if it beats all post-hoc explainers, −1 if one beats it, or 0."""
    for metric in standings.study.metrics:
        for model in standings.study.models:
            field = standings.field(model, metric)
            rivals = [result for result in field if result.kind == "post_hoc"]
            for own in (result for result in field if result.explainer == label and rivals):
                lost = any(standings.beats(rival, own) for rival in rivals)
                yield metric, model, -1 if lost else int(standings.beats_all(own, rivals))


def _tally(metrics: list[str], models: int) -> str:
    return joined(
        f"{metric} ({metrics.count(metric)} of {models} models)" if models > 1 else metric
        for metric in dict.fromkeys(metrics)
    )
