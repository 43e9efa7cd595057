"""What a run shows, in plain sentences. Each claim rests on a corrected test."""

from collections.abc import Iterator
from itertools import combinations, product
from math import copysign, isfinite

import pandas as pd

from reports.content.wording import class_name, counted, joined, models_named, reduced_settings, sampling_unit
from reports.run import Run
from reports.schema import BLIND_FAMILIES, StudyInfo
from reports.statistics.intervals import LEVEL, MIN_GROUPS
from reports.statistics.ranks import mean_ranks, metric_agreement
from reports.statistics.scores import by_group
from reports.statistics.shortcuts import CORNERS, REGIONS
from reports.statistics.standings import Standings, SummaryRow

WARNING = "Possible shortcut"

Findings = dict[str, list[str]]
"""Sentences by topic."""

FEW_GROUPS = 30
PROPERTIES = {"Randomisation": "dependence on the model's weights", "Complexity": "a concise map"}


def findings(run: Run) -> Findings:
    standings = run.standings
    topics: dict[str, Iterator[str]] = {
        "This run": limitations(run),
        WARNING: shortcut_warnings(run),
        **{_topic(run, model): advice(run, model) for model in run.study.models},
        "No recommendation": without_advice(run),
        "Inherent or post-hoc": inherent_against_post_hoc(standings),
        "Cost in accuracy": accuracy_cost(run),
        "Across models": across_models(standings),
        "Too close to call": undecided(standings),
        "Where the evidence lies": no_shortcut(run),
        "Agreement of the metrics": agreement_of_metrics(run),
    }
    return {topic: said for topic, sentences in topics.items() if (said := list(sentences))}


def _topic(run: Run, model: str) -> str:
    return f"Model {models_named([model], run.study)}" if run.has_model else "Recommendation"


def limitations(run: Run) -> Iterator[str]:
    yield from (*reduced_settings(run.study), _size(run))
    if not run.has_model:
        yield "The maps were scored without their model, so their faithfulness to it is unknown."
    if guessing := list(run.task_summary.query("score == 'auc' and low <= 0.5")["model"]):
        yield (
            f"Not shown to classify better than chance: {models_named(guessing, run.study, 'every model')}. "
            "A map of such a model may explain a guess."
        )
    if failures := len(run.failures):
        yield f"{counted(failures, 'score')} failed; the notes say where."
    if run.study.metrics and not any(explainer.is_control for explainer in run.study.explainers.values()):
        yield "The run has no controls, so no explainer is checked against a map that never saw the model."


def _size(run: Run) -> str:
    if not run.study.metrics:
        return "The run has no metrics: it made maps, and says nothing about which of them to trust."
    images, units = by_group(run.cohort), sampling_unit(run, plural=True)
    if (groups := images["group"].nunique()) < MIN_GROUPS:
        return f"With fewer than {MIN_GROUPS} {units} nothing is tested. Raise cohort.limit."
    whose = f" of {groups:,} {units}" if run.is_grouped else ""
    caution = " So few can show only large differences." if groups < FEW_GROUPS else ""
    return f"The scores come from {len(images):,} images{whose}.{caution}"


def undecided(standings: Standings) -> Iterator[str]:
    contests = product(standings.study.models, standings.study.metrics)
    fields = [field for contest in contests if len(field := standings.contenders(*contest)) > 1]
    if close := sum(not standings.beats_all(field[0], field) for field in fields):
        yield (
            f"In {close} of {counted(len(fields), 'contest')} (a model and a metric), the best explainer "
            "cannot be told apart from the runner-up. That does not show them to be equal."
        )


def agreement_of_metrics(run: Run) -> Iterator[str]:
    agreement = metric_agreement(run.ranks)
    pairs = {pair: value for pair in combinations(agreement, 2) if abs(value := agreement.loc[pair]) <= 1}
    if not pairs:
        return
    mean = sum(pairs.values()) / len(pairs)
    sentence = (
        f"The metrics' rankings of the explainers agree with a mean rank correlation of {mean:z.2f}, "
        "where 1 is the same order and 0 an unrelated one."
    )
    if len(pairs) > 1:
        (a, b), lowest = min(pairs.items(), key=lambda item: item[1])
        sentence += f" Furthest apart are {a} and {b} ({lowest:z.2f})."
    yield sentence


def shortcut_warnings(run: Run) -> Iterator[str]:
    table = run.shortcuts.table
    for model, rows in table[table["suspect"]].groupby("model", sort=False):
        whose = models_named([model], run.study) if run.has_model else "the maps"
        yield f"The evidence of {whose} gathers {_evidence(rows)}."
    if table["suspect"].any():
        yield "Such a model may be reading a tag, a marker or the frame: look at its mean maps first."


def no_shortcut(run: Run) -> Iterator[str]:
    table = run.shortcuts.table
    if len(tested := table.dropna(subset="p_adjusted")) and not table["suspect"].any():
        regions = joined(
            (REGIONS[region] for region in tested["region"].unique() if region not in CORNERS), "or"
        )
        yield f"No model's evidence is shown to gather {regions}."


def _evidence(rows: pd.DataFrame) -> str:
    """Names only the region where the evidence is densest, since a corner is also part of the border."""
    region = rows.loc[(rows["share"] / rows["area"]).idxmax(), "region"]
    rows = rows[rows["region"] == region]
    shares = [f"{s:.0%} for {class_name(name)}" for name, s in zip(rows["class"], rows["share"], strict=True)]
    return f"{REGIONS[region]}: {joined(shares)}, on {rows['area'].mean():.0%} of the area"


def advice(run: Run, model: str) -> Iterator[str]:
    order, standings = _order(run, model), run.standings
    yield from filter(
        None, (_advice(standings, model, f, order[f]) for f in order if f not in BLIND_FAMILIES)
    )
    yield from _among_the_faithful(standings, model, order)


def without_advice(run: Run) -> Iterator[str]:
    standings = run.standings
    undecidable: dict[str, list[str]] = {}
    for model in run.study.models:
        for family, order in _order(run, model).items():
            if _has_controls(standings, model, family) and not _advice(standings, model, family, order):
                undecidable.setdefault(family, []).append(model)
    for family, models in undecidable.items():
        where = f" on {models_named(models, run.study)}" if run.has_model else ""
        yield (
            f"For {_property(family)}, no explainer can be recommended{where}: "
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


def _trusted(standings: Standings, results: list[SummaryRow], labels: list[str]) -> list[str]:
    """The explainers that beat every control on some metric, and lose to a control on none."""
    passing = {r.explainer for r in results if standings.beats_controls(r)}
    failing = {
        r.explainer for r in results for c in standings.controls(r.model, r.metric) if standings.beats(c, r)
    }
    return [label for label in labels if label in passing - failing]


def _unbeaten(standings: Standings, results: list[SummaryRow], labels: list[str]) -> list[str]:
    """The explainers, without any that loses to another on some metric and beats it on none."""
    rivals = [result for result in results if result.explainer in labels]
    wins = {
        (a.explainer, b.explainer)
        for a in rivals
        for b in rivals
        if a.metric == b.metric and standings.beats(a, b)
    }
    beaten = {loser for winner, loser in wins if (loser, winner) not in wins}
    return [label for label in labels if label not in beaten] or labels


def _results(standings: Standings, model: str, family: str) -> list[SummaryRow]:
    return [r for metric in _metrics(standings.study, family) for r in standings.contenders(model, metric)]


def _has_controls(standings: Standings, model: str, family: str) -> bool:
    return any(standings.controls(model, metric) for metric in _metrics(standings.study, family))


def _metrics(study: StudyInfo, family: str) -> list[str]:
    return [label for label, metric in study.metrics.items() if metric.family == family]


def _property(family: str) -> str:
    return PROPERTIES.get(family, family.lower() if family.istitle() else family)


def _lead(labels: list[str]) -> str:
    return f"{joined(labels)} lead{'s' if len(labels) == 1 else ''}"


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
    scores = 100 * run.task_scores("balanced_accuracy")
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
            field = standings.contenders(model, metric)
            rivals = [result for result in field if result.kind == "post_hoc"]
            for own in (result for result in field if result.explainer == label and rivals):
                lost = any(standings.beats(rival, own) for rival in rivals)
                yield metric, model, -1 if lost else int(standings.beats_all(own, rivals))


def _tally(metrics: list[str], models: int) -> str:
    return joined(
        f"{metric} ({metrics.count(metric)} of {models} models)" if models > 1 else metric
        for metric in dict.fromkeys(metrics)
    )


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


def _bests(standings: Standings, metric: str) -> list[SummaryRow]:
    return [best for model in standings.study.models for best in standings.contenders(model, metric)[:1]]
