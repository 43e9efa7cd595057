"""What a run shows, in plain sentences. Each claim rests on a corrected test."""

from collections.abc import Iterator, Mapping
from itertools import product
from math import copysign, isfinite

import pandas as pd
from numpy.typing import NDArray

from reports.content.falls import FALL, WHY, falls_from_other_runs, falls_in_subgroups, no_fall
from reports.content.patches import ASK, no_suspect_patches, suspect_patches
from reports.content.regions import marked_regions
from reports.content.reliability import metrics_to_believe
from reports.content.verdicts import meaning, next_steps, recommendation
from reports.content.wording import (
    class_name,
    classes_named,
    counted,
    explainers_named,
    joined,
    metrics_named,
    models_named,
    reduced_settings,
    sampling_unit,
)
from reports.run import Run
from reports.schema import BLIND_FAMILIES, StudyInfo
from reports.statistics.intervals import LEVEL, MIN_GROUPS
from reports.statistics.ranks import mean_ranks
from reports.statistics.scores import by_group
from reports.statistics.shortcuts import CORNERS, REGIONS
from reports.statistics.standings import Standings, SummaryRow
from reports.statistics.verdict import INFORMATIVE

NEXT = "What to do next"
WARNING = "Possible shortcut"

Findings = dict[str, list[str]]
"""Sentences by topic."""

FEW_GROUPS = 30
FEW_TRAININGS = 5
PROPERTIES = {
    "Randomisation": "dependence on the model's weights",
    "Complexity": "a concise map",
    "Ground truth": "finding a planted mark",
}
FAITHFULNESS = "Faithfulness"


def findings(run: Run, runs: Mapping[str, Run] | None = None) -> Findings:
    """`runs` are those that it is reported with."""
    standings, judged = run.standings, dict.fromkeys(verdict.model for verdict in run.verdicts)
    topics: dict[str, Iterator[str]] = {
        **{f"Recommendation for {models_named([m], run.study)}": recommendation(run, m) for m in judged},
        **({NEXT: next_steps(run)} if judged else {}),
        "What a verdict means" if judged else "Planted marks": meaning(run),
        "This run": limitations(run),
        WARNING: shortcut_warnings(run),
        FALL: accuracy_falls(run, runs or {}),
        "Empty maps": empty_maps(run),
        **{_topic(run, model): advice(run, model) for model in run.study.models},
        "No leader" if judged else "No recommendation": without_advice(run),
        **({} if judged else {NEXT: next_steps(run)}),
        "Worse than a control": worse_than_controls(run),
        "Inherent or post-hoc": inherent_against_post_hoc(standings),
        "Cost in accuracy": accuracy_cost(run),
        "Across models": across_models(standings),
        "Too close to call": undecided(standings),
        "Where the evidence lies": no_shortcut(run),
        "Marked regions": marked_regions(run),
        "Subgroups": no_fall(run, runs or {}),
        "Which metrics to believe": metrics_to_believe(run),
    }
    return {topic: said for topic, sentences in topics.items() if (said := list(sentences))}


def _topic(run: Run, model: str) -> str:
    return f"Model {models_named([model], run.study)}" if run.has_model else "Recommendation"


def limitations(run: Run) -> Iterator[str]:
    yield from (*reduced_settings(run.study), _size(run))
    if not run.has_model:
        yield "The maps were scored without their model, so their faithfulness to it is unknown."
    if guessing := guessing_models(run):
        verb = "classify" if run.study.dataset.task == "classification" else "predict"
        yield (
            f"Not shown to {verb} better than chance: {models_named(guessing, run.study, 'every model')}. "
            "A map of such a model may explain a guess."
        )
    if few := [key for key, model in run.study.models.items() if 1 < len(model.replicates) < FEW_TRAININGS]:
        yield (
            f"Tests on {models_named(few, run.study, 'every model')} also allow for the randomness of "
            f"training, and fewer than {FEW_TRAININGS} trainings can show only large differences."
            + " The verdicts take the trainings as given."
            * bool(run.verdicts)
        )
    if failures := len(run.failures):
        yield f"{counted(failures, 'score')} failed; the notes say where."
    if run.study.metrics and not any(explainer.is_control for explainer in run.study.explainers.values()):
        yield "The run has no controls, so no explainer is checked against a map that never saw the model."


def guessing_models(run: Run) -> list[str]:
    """Those that are not shown to do better than chance."""
    near_chance = "(score == 'auc' and low <= 0.5) or (score == 'correlation' and low <= 0)"
    return list(run.task_summary.query(near_chance)["model"])


def _size(run: Run) -> str:
    if not run.study.metrics:
        return "The run has no metrics: it made maps, and says nothing about which of them to trust."
    images, units = by_group(run.cohort), sampling_unit(run, plural=True)
    if (groups := images["group"].nunique()) < MIN_GROUPS:
        remedy = "List more in cohort.images." if run.study.cohort.is_named else "Raise cohort.limit."
        return f"With fewer than {MIN_GROUPS} {units} nothing is tested. {remedy}"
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


def empty_maps(run: Run) -> Iterator[str]:
    """The classes for which an explainer's every map is zero."""
    zero = run.scores["status"] == "zero_map"
    keys = ["model", "target", "explainer", "image"]
    images = zero.groupby([run.scores[key] for key in keys], sort=False).any().rename("zero").reset_index()
    classes: dict[tuple[str, str], list[str]] = {}
    for (model, name, label), rows in images[images["image"] != ""].groupby(keys[:3], sort=False):
        flags = zip(rows["image"], rows["zero"], strict=True)
        is_zero = (known or _is_zero(run.maps.map(model, label, image)) for image, known in flags)
        if len(rows) > 1 and name not in run.hidden_classes and all(is_zero):
            classes.setdefault((model, label), []).append(name)
    models: dict[tuple[str, str], list[str]] = {}
    for (model, label), names in classes.items():
        models.setdefault((label, classes_named(names)), []).append(model)
    explainers: dict[str, list[str]] = {}
    for (label, which), own in models.items():
        explainers.setdefault(f"{which}{_on(own, run, 'every model')}", []).append(label)
    for where, labels in explainers.items():
        yield f"Every map of {explainers_named(labels, run.study)} is zero for {where}."
    if explainers:
        yield "Such a map shows nothing, and most metrics have no value for it."


def _is_zero(map_: NDArray | None) -> bool:
    return map_ is not None and not map_.any()


def _on(models: list[str], run: Run, if_all: str = "any model") -> str:
    return f" on {models_named(models, run.study, if_all)}" if run.has_model else ""


def shortcut_warnings(run: Run) -> Iterator[str]:
    if suspects := list(suspect_patches(run)):
        yield from (*suspects, "The full report shows these patches." if run.is_anonymous else ASK)
    table = run.shortcuts.table
    for model, rows in table[table["suspect"]].groupby("model", sort=False):
        whose = models_named([model], run.study) if run.has_model else "the maps"
        yield f"The evidence of {whose} gathers {_evidence(rows)}."
    if table["suspect"].any():
        where = " in the full report" * run.is_anonymous
        maps = "maps" if len(run.study.dataset.shape) == 3 else "mean maps"
        yield f"Such a model may be reading a tag, a marker or the frame: look at its {maps}{where} first."


def accuracy_falls(run: Run, runs: Mapping[str, Run]) -> Iterator[str]:
    if falls := [*falls_from_other_runs(run, runs), *falls_in_subgroups(run)]:
        yield from (*falls, WHY)


def no_shortcut(run: Run) -> Iterator[str]:
    yield from no_suspect_patches(run)
    table = run.shortcuts.table
    if len(tested := table.dropna(subset="p_adjusted")) and not table["suspect"].any():
        regions = joined(
            (REGIONS[region] for region in tested["region"].unique() if region not in CORNERS), "or"
        )
        yield (
            f"No model's evidence is shown to gather {regions}. That test looks only at where the maps lie, "
            "and would miss a mark within the finding or at changing places."
        )


def _evidence(rows: pd.DataFrame) -> str:
    """Names only the region where the evidence is densest, since a corner is also part of the border."""
    region = rows.loc[(rows["share"] / rows["area"]).idxmax(), "region"]
    rows = rows[rows["region"] == region]
    shares = [f"{s:.0%} for {class_name(name)}" for name, s in zip(rows["class"], rows["share"], strict=True)]
    return f"{REGIONS[region]}: {joined(shares)}, on {rows['area'].mean():.0%} of the area"


def advice(run: Run, model: str) -> Iterator[str]:
    order = _order(run, model)
    yield from filter(None, (_advice(run, model, f, order[f]) for f in order if f not in BLIND_FAMILIES))
    yield from _among_the_faithful(run, model, order)
    yield from _outdone(run.standings, model)


def without_advice(run: Run) -> Iterator[str]:
    standings = run.standings
    undecidable: dict[tuple[str, str], list[str]] = {}
    for model in run.study.models:
        for family, order in _order(run, model).items():
            if _has_controls(standings, model, family) and not _advice(run, model, family, order):
                undecidable.setdefault((family, _why_none(standings, model, family)), []).append(model)
    outcome = "leads" if run.verdicts else "can be recommended"
    for (family, reason), models in undecidable.items():
        yield f"For {_property(family)}, no explainer {outcome}{_on(models, run)}: {reason}."


def _why_none(standings: Standings, model: str, family: str) -> str:
    results = _results(standings, model, family)
    worse = {result.explainer for result in results if standings.worse_than(result)}
    if not worse:
        return "it is undecided whether any does better than the controls, which never saw the model"
    if worse == {result.explainer for result in results}:
        return "every one is shown to be worse than a control, which never saw the model"
    return "some are shown to be worse than a control, and for the others that is undecided"


def worse_than_controls(run: Run) -> Iterator[str]:
    """Explainers that lose to the controls on the same metrics share a clause."""
    standings = run.standings
    for model in run.study.models:
        metrics: dict[str, list[str]] = {}
        for metric in run.study.metrics:
            results = [r for r in standings.results(model, metric) if r.kind != "control"]
            if worse := [result.explainer for result in results if standings.worse_than(result)]:
                who = (
                    "every explainer"
                    if len(worse) == len(results) > 1
                    else explainers_named(worse, run.study)
                )
                metrics.setdefault(who, []).append(metric)
        if metrics:
            clauses = "; ".join(
                f"{who} on {metrics_named(labels, run.study)}" for who, labels in metrics.items()
            )
            whose = f"With {models_named([model], run.study)}, shown" if run.has_model else "Shown"
            yield f"{whose} to be worse than a control: {clauses}."


def _outdone(standings: Standings, model: str) -> Iterator[str]:
    study = standings.study
    for metric in study.metrics:
        for winner in standings.winners(model, metric)[:1]:
            if better := [result.explainer for result in standings.outdone_by(winner)]:
                yield (
                    f"On {study.metric_name(metric)}, {study.explainer_name(winner.explainer)} is no winner: "
                    f"it is beaten by {explainers_named(better, study)} on the images that both have."
                )


def _order(run: Run, model: str) -> dict[str, list[str]]:
    """Each family's explainers, by mean rank. Where there are verdicts, they speak for faithfulness."""
    ranks = mean_ranks(run.ranks[run.ranks["model"] == model])
    families = [family for family in ranks if not (run.verdicts and family == FAITHFULNESS)]
    return {family: list(ranks[family].dropna().sort_values(kind="stable").index) for family in families}


def _advice(run: Run, model: str, family: str, order: list[str]) -> str:
    study, standings, metrics = run.study, run.standings, run.study.family(family)
    results, unbeaten = _results(standings, model, family), standings.unbeaten(model, metrics, order)
    if not _has_controls(standings, model, family):
        lead = f"For {_property(family)}, {_lead(unbeaten, study)}, but there is no control to check against."
        return lead if len(unbeaten) < len(order) else ""
    if not (best := standings.unbeaten(model, metrics, _trusted(standings, results, order))):
        return ""
    if family == "Randomisation":  # A control does not change at all, so beating it is no recommendation.
        behind = explainers_named((label for label in order if label not in unbeaten), study)
        level = f", with {explainers_named(best[1:], study)} not clearly behind" if best[1:] else ""
        rest = f"; those of {behind} are shown to stay further from it" if behind else ""
        first = study.explainer_name(best[0])
        return f"Under randomisation, the maps of {first} come closest to chance{level}{rest}."
    passed = dict.fromkeys(r.metric for r in results if r.explainer in best and standings.beats_controls(r))
    # A model has one recommendation, and where there are verdicts it comes from them.
    choice = _lead(best, study) if run.verdicts else f"use {explainers_named(best, study, 'or')}"
    if len(best) == 1:
        return f"For {_property(family)}, {choice}: it beats every control on {metrics_named(passed, study)}."
    return (
        f"For {_property(family)}, {choice}: each beats every control on "
        f"{metrics_named(passed, study, 'or')}, and none is clearly the best."
    )


def _among_the_faithful(run: Run, model: str, order: dict[str, list[str]]) -> Iterator[str]:
    """Robustness and complexity only choose between explainers that are shown to follow the model."""
    standings = run.standings
    if run.verdicts:
        faithful = [v.explainer for v in run.verdicts if (v.model, v.verdict) == (model, INFORMATIVE)]
    else:
        faithful = _trusted(standings, _results(standings, model, FAITHFULNESS), order.get(FAITHFULNESS, []))
    among = "the informative ones" if run.verdicts else "those shown to be faithful"
    for family in filter(order.__contains__, BLIND_FAMILIES):
        rivals = [label for label in order[family] if label in faithful]
        if len(best := standings.unbeaten(model, run.study.family(family), rivals)) < len(rivals):
            yield f"For {_property(family)}, {_lead(best, run.study)} among {among}."


def _trusted(standings: Standings, results: list[SummaryRow], labels: list[str]) -> list[str]:
    """The explainers that beat every control on some metric, and lose to a control on none."""
    passing = {r.explainer for r in results if standings.beats_controls(r)}
    failing = {r.explainer for r in results if standings.worse_than(r)}
    return [label for label in labels if label in passing - failing]


def _results(standings: Standings, model: str, family: str) -> list[SummaryRow]:
    return [r for metric in standings.study.family(family) for r in standings.contenders(model, metric)]


def _has_controls(standings: Standings, model: str, family: str) -> bool:
    return any(standings.controls(model, metric) for metric in standings.study.family(family))


def _property(family: str) -> str:
    return PROPERTIES.get(family, family.lower() if family.istitle() else family)


def _lead(labels: list[str], study: StudyInfo) -> str:
    return f"{explainers_named(labels, study)} lead{'s' if len(labels) == 1 else ''}"


def inherent_against_post_hoc(standings: Standings) -> Iterator[str]:
    study = standings.study
    for label in (label for label, explainer in study.explainers.items() if explainer.kind == "inherent"):
        if not (outcomes := list(_outcomes(standings, label))):
            continue
        name, models = study.explainer_name(label), {model for _, model, _ in outcomes}
        won, lost = (_tally([o[0] for o in outcomes if o[2] == side], len(models)) for side in (1, -1))
        ties = sum(outcome == 0 for *_, outcome in outcomes)
        parts = [
            f"The inherent map, {name}, beats every post-hoc explainer on {won}."
            if won
            else f"The inherent map, {name}, is not shown to beat the post-hoc explainers on any metric.",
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
                lost = any(standings.beats(rival, own) for rival in rivals + standings.outdone_by(own))
                yield (
                    standings.study.metric_name(metric),
                    model,
                    -1 if lost else int(standings.beats_all(own, rivals)),
                )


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
    clauses = [
        f"{models_named([model], study)} leads on {metrics_named(won, study)}" for model, won in leads.items()
    ]
    if (won := sum(map(len, leads.values()))) < len(compared):
        clauses.append(f"no model is clearly ahead on any {'other ' if won else ''}metric")
    sentences = [
        clauses and f"With each model's best explainer, {'; '.join(clauses)}.",
        gains
        and f"For {metrics_named(gains, study)}, what is compared is the gain over each model's random "
        "control.",
        (rest := [m for m in fields if m not in compared])
        and f"Not comparable across models: {metrics_named(rest, study)}.",
    ]
    yield from (sentence for sentence in sentences if sentence)
    once = [key for key, model in study.models.items() if len(model.replicates) < 2]
    if len(once) == len(study.models):
        yield "Every claim about models rests on one training run of each."
    elif once:
        yield f"A claim about {models_named(once, study)} rests on one training run."
    else:
        yield "These claims allow for the randomness of training."


def _bests(standings: Standings, metric: str) -> list[SummaryRow]:
    return [best for model in standings.study.models for best in standings.contenders(model, metric)[:1]]
