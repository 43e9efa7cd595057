"""The verdicts as a table, and the recommendations and next steps that follow from them."""

from collections.abc import Iterator, Sequence
from math import isfinite, isnan

from reports.content.document import Column, Line, Row, Table
from reports.content.wording import (
    HIDES_PIXELS,
    NO_VALUE,
    counted,
    explainers_named,
    models_named,
    sampling_unit,
    status_explained,
)
from reports.run import Run
from reports.schema import PLANTED_METHOD, VERDICT_METHOD
from reports.statistics.recommendation import Reason
from reports.statistics.verdict import INFORMATIVE, MARGIN, UNDECIDED, UNINFORMATIVE, USEFUL, Verdict

PASSED_OVER: dict[Reason, str] = {
    "score": "Shown to score lower: {}.",
    "planted": "Not shown to score lower, but worse at finding a planted mark: {}.",
    "robustness": "Not shown to score lower, but less robust: {}.",
    "cost": "Not shown to score lower, but much slower: {}.",
    "tie": "Not shown to be worse in any way, and only lower on average: {}.",
    "hides_pixels": "Set aside for hiding pixels as the test does, which favours it: {}.",
}
VERDICTS = {
    INFORMATIVE: "shown to follow the model",
    UNDECIDED: "these images cannot tell",
    UNINFORMATIVE: "shown to tell next to nothing",
}
REMEDIES = {
    "too_few_cells": "Crop the images' blank surround, so that more of the grid holds something to hide.",
    "no_effect": "Check that the model's output depends on the image, and that it is read as it was trained.",
}
RULE = (
    f"An explainer is informative if its mean is shown to be above {MARGIN:.2f} and above each control's, "
    f"uninformative if it is not and is shown to be below {USEFUL:.2f}, and otherwise undecided."
)


def verdict_table(name: str, run: Run, only: str | None = None) -> Table:
    """A block for each model, or `only` for one, best first."""
    models = [*run.study.models] if only is None else [only]
    columns = [Column("Model", key=True), Column("Explainer", key=True), Column("Verdict")]
    columns += [Column(title, "") for title in ("Score", "Interval", "Images")]
    blocks = [
        [_row(run, verdict, is_first=not position) for position, verdict in enumerate(own)]
        for model in models
        if (own := best_first(run, model))
    ]
    return Table(f"Verdicts on {name}", " ".join(_caption(run, models)), columns, blocks)


def _row(run: Run, verdict: Verdict, is_first: bool) -> Row:
    chosen = run.recommendations.get(verdict.model)
    is_chosen = chosen is not None and chosen.explainer == verdict.explainer
    name = run.study.explainer_name
    flag = HIDES_PIXELS * run.study.explainers[verdict.explainer].hides_pixels
    rival = verdict.rival_control and f"against {name(verdict.rival_control)}"
    remark = verdict.cause.partition(":")[0] or rival
    needed = f" (needs {verdict.images_needed:,})" if verdict.images_needed else ""
    intervals = [(verdict.low, verdict.high), *filter(None, [verdict.over_trainings])]
    return [
        [Line(verdict.model)] * is_first,
        [Line(name(verdict.explainer), flag, "bold" if is_chosen else None)],
        [Line(verdict.verdict), *[Line(f"({remark})")] * bool(remark)],
        [Line(_decimals(verdict.value))],
        [Line(_bracketed(*ends)) for ends in intervals],
        [Line(f"{verdict.images:,}{needed}")],
    ]


def _caption(run: Run, models: Sequence[str]) -> Iterator[str]:
    verdicts = [verdict for verdict in run.verdicts if verdict.model in models]
    yield (
        "The score is added faithfulness: the correlation of a map with what hiding each cell of the image "
        "does to the model, beyond what the image alone predicts."
    )
    yield RULE
    looks = " and at every look" if run.study.cohort.looks else ""
    yield f"The intervals hold at 95% for all rows together{looks}, so other tables' may be narrower."
    if any(verdict.over_trainings for verdict in verdicts):
        yield "They take the trainings as given; a second interval, at 95%, also covers training anew."
    if any(isnan(verdict.value) and verdict.images for verdict in verdicts):
        yield "A score is withheld where its weights would set a rare class apart."
    if any(verdict.images_needed for verdict in verdicts):
        yield "What an undecided one needs is an estimate of the images that would decide it."
    if run.recommendations.keys() & set(models):
        yield "The recommended explainer is bold."
    if any(run.study.explainers[verdict.explainer].hides_pixels for verdict in verdicts):
        yield f"{HIDES_PIXELS} marks one that hides pixels as the test does, which favours it."


def recommendation(run: Run, model: str) -> Iterator[str]:
    verdicts = best_first(run, model)
    if (chosen := run.recommendations.get(model)) is None:
        yield from _no_recommendation(run, verdicts)
        return
    [verdict] = (verdict for verdict in verdicts if verdict.explainer == chosen.explainer)
    yield f"Use {run.study.explainer_name(chosen.explainer)}. {_size(verdict)}"
    if verdict.over_trainings and isfinite(verdict.over_trainings[0]):
        low, high = map(_decimals, verdict.over_trainings)
        count = len(run.study.models[model].replicates)
        yield f"That is for these {count} trainings; over trainings too, the 95% interval is {low} to {high}."
    others = sum(map(len, chosen.passed_over.values()))
    yield f"It was chosen from {others + 1} informative explainers." if others else "No other is informative."
    for reason, sentence in PASSED_OVER.items():
        if reason in chosen.passed_over:
            yield sentence.format(explainers_named(chosen.passed_over[reason], run.study))
    if run.study.explainers[chosen.explainer].hides_pixels:
        yield "It hides pixels as the test does, which favours it, so this is weaker evidence than it seems."


def _size(verdict: Verdict) -> str:
    if isnan(verdict.value):
        return "It is informative; its score is withheld."
    value, low, high = map(_decimals, (verdict.value, verdict.low, verdict.high))
    images = counted(verdict.images, "image")
    return f"It is informative, with an added faithfulness of {value} ({low} to {high}, from {images})."


def _no_recommendation(run: Run, verdicts: Sequence[Verdict]) -> Iterator[str]:
    undecided, dismissed = (_labels(verdicts, word) for word in (UNDECIDED, UNINFORMATIVE))
    if not undecided:
        yield (
            "No explainer can be recommended: every one is uninformative, with an added faithfulness that is "
            f"shown to be below {USEFUL:.2f}."
        )
        return
    yield f"No explainer can be recommended yet. Undecided: {explainers_named(undecided, run.study)}."
    if dismissed:
        yield f"Uninformative: {explainers_named(dismissed, run.study)}."
    if (best := most_promising(verdicts)) and isfinite(best.low):
        value, low, high = map(_decimals, (best.value, best.low, best.high))
        name = run.study.explainer_name(best.explainer)
        yield f"The most promising is {name}, which scores {value} ({low} to {high})."
    for cause in dict.fromkeys(verdict.cause for verdict in verdicts if verdict.cause):
        labels = [verdict.explainer for verdict in verdicts if verdict.cause == cause]
        whose = "" if len(labels) == len(verdicts) else f" for {explainers_named(labels, run.study)}"
        yield f"Most images have no value{whose}, with status {status_explained(cause)}."


def next_steps(run: Run) -> Iterator[str]:
    study = run.study
    if not run.verdicts:
        if run.has_model and study.metrics and not study.metric_of(VERDICT_METHOD):
            yield f"Add {VERDICT_METHOD} to the metrics, for a verdict on each explainer."
        return
    yield from _more_images(run)
    for cause, remedy in REMEDIES.items():
        if models := dict.fromkeys(v.model for v in run.verdicts if v.cause == cause):
            yield f"On {models_named(models, study, 'every model')}, more images will not help. {remedy}"
    hopeful = {verdict.model for verdict in run.verdicts if verdict.verdict != UNINFORMATIVE}
    if models := dict.fromkeys(v.model for v in run.verdicts if v.model not in hopeful):
        yield f"On {models_named(models, study, 'every model')}, try other explainers or CAM layers."
    if run.recommendations:
        yield "Look at the recommended maps, and ask whether the model's evidence is medically sound."
        if study.dataset.task == "classification" and not study.metric_of(PLANTED_METHOD):
            yield f"Add {PLANTED_METHOD} to the metrics, to learn whether they would show a shortcut."


def _more_images(run: Run) -> Iterator[str]:
    cohort, largest, name = run.study.cohort, 0, run.study.explainer_name
    for model in run.study.models:
        verdicts, where = best_first(run, model), models_named([model], run.study)
        needs = [verdict.images_needed for verdict in verdicts if verdict.images_needed]
        if (best := most_promising(verdicts)) and best.images_needed:
            most, limit = max(needs), best.images_needed
            rest = f", and one of {most} the rest" if most > limit else ""
            yield f"On {where}, a cohort.limit of about {limit} would decide {name(best.explainer)}{rest}."
            largest = max(largest, *needs)
        for verdict in (v for v in verdicts if v.rival_control and not v.images_needed):
            yield (
                f"On {where}, {name(verdict.explainer)} does no better than the control "
                f"{name(verdict.rival_control)}, so more images are unlikely to decide it."
            )
    if cohort.eligible is not None and largest > cohort.eligible:
        wider = (
            ", or set cohort.select to all"
            if cohort.select != "all" and cohort.eligible < cohort.test_images
            else ""
        )
        yield f"Only {cohort.eligible:,} test images are eligible: for more, enlarge the test split{wider}."
    elif largest and not cohort.looks:
        yield "With cohort.limit set to auto, the cohort grows by itself."


def meaning(run: Run) -> Iterator[str]:
    if run.verdicts:
        yield (
            "Informative means that a map tells something about the model that the image alone does not. It "
            "does not mean that the model is right, or the map complete: 0.15 is a weak correlation, and the "
            "test sees the cells of a coarse grid, not pixels."
        )
    if planted := run.study.metric_of(PLANTED_METHOD):
        yield (
            f"The scores of {run.study.metric_name(planted)} come from twins of each model that were trained "
            "to read a pasted mark. The twins are not your model: they show whether an explainer would "
            "reveal such a shortcut, not whether your model has one."
        )
        valued = set(run.summary.query("metric == @planted and images > 0")["model"])
        if lacking := [model for model in run.study.models if model not in valued]:
            yield f"It has no value on {models_named(lacking, run.study)}; the notes say why."


def procedure(run: Run) -> Iterator[str]:
    """For the methods text: how the verdicts were reached, and what they were."""
    if not run.verdicts:
        return
    study, looks = run.study, len(run.study.cohort.looks)
    shares = counted(len(run.verdicts), "verdict") + (f" and {counted(looks, 'look')}" if looks else "")
    yield f"Verdicts rest on added faithfulness. {RULE}"
    yield (
        f"The tests were one-sided, with the {sampling_unit(run)} as the unit, and paired against the "
        f"controls; an error of 2.5% each way was divided evenly among {shares}."
    )
    if looks and len(study.dataset.classes) > 1:
        yield "Classes kept the weights of the first look."
    if any(verdict.over_trainings for verdict in run.verdicts):
        yield "A verdict is about the mean of a model's trainings, taken as given."
    for model in study.models:
        own = best_first(run, model)
        words = (INFORMATIVE, UNDECIDED, UNINFORMATIVE)
        found = [
            f"{explainers_named(labels, run.study)} {'was' if len(labels) == 1 else 'were'} {word}"
            for word in words
            if (labels := _labels(own, word))
        ]
        if found:
            yield f"On {model}, {'; '.join(found)}."


def best_first(run: Run, model: str) -> list[Verdict]:
    own = (verdict for verdict in run.verdicts if verdict.model == model)
    order = [INFORMATIVE, UNDECIDED, UNINFORMATIVE]
    return sorted(own, key=lambda v: (order.index(v.verdict), v.place))


def most_promising(ordered: Sequence[Verdict]) -> Verdict | None:
    return next((verdict for verdict in ordered if verdict.images_needed), None)


def _labels(verdicts: Sequence[Verdict], word: str) -> list[str]:
    return [verdict.explainer for verdict in verdicts if verdict.verdict == word]


def _decimals(value: float) -> str:
    return f"{value:z.3f}" if isfinite(value) else NO_VALUE


def _bracketed(low: float, high: float) -> str:
    return f"[{_decimals(low)}, {_decimals(high)}]" if isfinite(low) else NO_VALUE
