"""The few lines on each model that open the page and end the terminal's output."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from math import isfinite

from reports.content.document import Notes
from reports.content.falls import falls_from_other_runs, falls_in_subgroups
from reports.content.findings import guessing_models
from reports.content.names import UNNAMED_DATA
from reports.content.patches import ASK, suspect_patches
from reports.content.regions import regions_leant_on
from reports.content.verdicts import REMEDIES, best_first, most_promising
from reports.content.wording import STATUSES, counted, joined, measurement, model_name, reduced_settings
from reports.run import Run
from reports.schema import VERDICT_METHOD
from reports.statistics.recommendation import Reason
from reports.statistics.shortcuts import REGIONS
from reports.statistics.verdict import UNINFORMATIVE, Verdict

STRENGTHS = {0.5: "closely", 0.3: "moderately", -1.0: "weakly"}
"""By the least correlation that earns the word, after Cohen."""
MOST_NAMED = 3
MOST_FALLS = 2
"""In subgroups. The findings have them all."""
PREFERRED: dict[Reason, str] = {
    "planted": "better at finding a planted mark",
    "robustness": "less shaken by noise",
    "cost": "much quicker",
}


@dataclass(frozen=True)
class Conclusion:
    model: str
    """Its key."""
    name: str
    performance: str
    """How well it does its task. Empty for maps that came without their model."""
    advice: str
    """Which explainer to use."""
    certainty: list[str]
    strength: str
    """In a word, how well the recommended explainer follows the model. Empty where there is no score."""
    warnings: list[str]
    steps: list[str]
    verdicts: list[Verdict]
    """Best first."""
    explainer: str | None
    """The one to use, or else the one that is most worth a look."""
    is_recommended: bool


def conclusions(run: Run, runs: Mapping[str, Run] | None = None) -> list[Conclusion]:
    """`runs` are those that it is reported with."""
    return [_conclusion(run, model, runs or {}) for model in run.study.models]


def as_notes(name: str, run: Run, runs: Mapping[str, Run]) -> Iterator[Notes]:
    """For a format without pictures."""
    for own in conclusions(run, runs):
        items = [
            " ".join([own.advice, *own.certainty, *reduced_settings(run.study)]),
            *filter(None, [own.performance]),
            *(f"Warning: {warning}" for warning in own.warnings),
            *(f"Next: {step}" for step in own.steps),
        ]
        subject = f" for {own.name}" * run.has_model + f" on {name}" * (name != UNNAMED_DATA)
        yield Notes(f"Verdict{subject}", items)


def _conclusion(run: Run, model: str, runs: Mapping[str, Run]) -> Conclusion:
    verdicts, chosen = best_first(run, model), run.recommendations.get(model)
    if chosen:
        [best] = (verdict for verdict in verdicts if verdict.explainer == chosen.explainer)
        caution = ", with caution" * run.study.explainers[best.explainer].hides_pixels
        advice, certainty = f"Use {run.study.explainer_name(best.explainer)}{caution}.", _how_sure(run, best)
    elif verdicts:
        best = most_promising(verdicts) or verdicts[0]
        is_final = all(verdict.verdict == UNINFORMATIVE for verdict in verdicts)
        advice = "Use none of these explainers." if is_final else "No explainer can be recommended yet."
        certainty = _why_none(run, best)
    else:
        best, advice, certainty = None, "This run gives no verdict.", iter([_why_no_verdict(run)])
    tried = (label for label, explainer in run.study.explainers.items() if not explainer.is_control)
    first = next((label for label in tried if label not in run.study.models[model].inapplicable), None)
    return Conclusion(
        model=model,
        name=model_name(model, run.study),
        performance=_performance(run, model),
        advice=advice,
        certainty=list(certainty),
        strength=_strength(best) if best and chosen else "",
        warnings=[*_warnings(run, model), *falls_from_other_runs(run, runs, model)],
        steps=list(_steps(run, model, best)),
        verdicts=verdicts,
        explainer=best.explainer if best else first,
        is_recommended=chosen is not None,
    )


def _strength(verdict: Verdict) -> str:
    return next((word for least, word in STRENGTHS.items() if verdict.value >= least), "")


def _how_sure(run: Run, best: Verdict) -> Iterator[str]:
    if strength := _strength(best):
        yield f"Its maps are shown to follow the model, {strength}: {_score(best)}."
    else:
        yield "Its maps are shown to follow the model; the score is withheld."
    name, passed_over = run.study.explainer_name(best.explainer), run.recommendations[best.model].passed_over
    for reason, merit in PREFERRED.items():
        if level := passed_over.get(reason):
            yield f"{_named(run, level)} may follow it as well, but {name} is {merit}."
    if level := passed_over.get("tie"):
        yield f"{_named(run, level)} may be as good."
    above = {v.explainer for v in run.verdicts if v.model == best.model and v.place < best.place}
    if favoured := [label for label in passed_over.get("hides_pixels", []) if label in above]:
        yield f"The higher score of {_named(run, favoured)} is flattered by hiding parts as the test does."
    if run.study.explainers[best.explainer].hides_pixels:
        yield "But it hides parts of the image just as the test does, which flatters it."


def _why_none(run: Run, best: Verdict) -> Iterator[str]:
    name = run.study.explainer_name(best.explainer)
    if best.cause:
        yield f"Most images could not be scored: {STATUSES.get(best.cause, 'the notes say why')}."
    elif best.verdict == UNINFORMATIVE:
        yield "Each one's maps are shown to tell next to nothing about the model."
    elif isfinite(best.low):
        what = "beat a map made without the model" if best.rival_control else "follow the model"
        yield f"{name} is the most promising, but is not shown to {what}: {_score(best)}."
    else:
        yield f"Nothing can be tested on {counted(best.images, 'image')}."


def _why_no_verdict(run: Run) -> str:
    if not run.has_model:
        return "The maps came without their model, so nobody knows whether they follow it."
    return "It lacks the test on which a verdict rests."


def _score(verdict: Verdict) -> str:
    return (
        f"score {verdict.value:z.2f} of at most 1, very likely between {verdict.low:z.2f} and "
        f"{verdict.high:z.2f}, from {counted(verdict.images, 'image')}"
    )


def _named(run: Run, labels: list[str]) -> str:
    names, rest = [run.study.explainer_name(label) for label in labels], len(labels) - MOST_NAMED
    return joined(names if rest < 2 else [*names[:MOST_NAMED], f"{rest} others"])


def _performance(run: Run, model: str) -> str:
    score = run.study.task_scores[0]
    if (value := run.task_scores(score).get(model)) is None:
        return ""
    if score == "mae":
        return f"On the test images, the model's value is off by {measurement(value)} on average."
    if score == "dice":
        return f"On the test images, the model's outlines overlap the true ones by {value:.0%} (Dice)."
    wholly = " about every finding" * run.study.dataset.multilabel
    return f"The model is right{wholly} on {value:.0%} of the test images."


def _warnings(run: Run, model: str) -> Iterator[str]:
    if model in guessing_models(run):
        yield "The model is not shown to do better than chance, so its maps may explain a guess."
    yield from (*suspect_patches(run, model), *regions_leant_on(run, model))
    shortcuts = run.shortcuts.table
    if len(rows := shortcuts[shortcuts["suspect"] & (shortcuts["model"] == model)]):
        region = REGIONS[rows.loc[(rows["share"] / rows["area"]).idxmax(), "region"]]
        yield f"The maps gather {region}, where a tag, a marker or the frame may give the answer away."
    yield from islice(falls_in_subgroups(run, model), MOST_FALLS)


def _steps(run: Run, model: str, best: Verdict | None) -> Iterator[str]:
    cohort = run.study.cohort
    if model in guessing_models(run):
        yield "First improve the model, or test it on more images."
    if any(suspect_patches(run, model)):
        yield "The full report shows these patches." if run.is_anonymous else ASK
    if best is None:
        if run.has_model and not run.study.metric_of(VERDICT_METHOD):
            yield f"For a verdict, add {VERDICT_METHOD} to the metrics in the run's settings."
    elif model in run.recommendations:
        where = "the full report" if run.is_anonymous else "the gallery"
        name = run.study.explainer_name(best.explainer)
        yield f"Look at the maps of {name} in {where}, and ask whether what they mark is medically sound."
        rival = most_promising(best_first(run, model))
        if rival and run.study.explainers[best.explainer].hides_pixels:
            yield _more_images(run, rival)
    elif best.cause:
        yield REMEDIES.get(best.cause, "Mend that, and run again.")
    elif best.images_needed:
        yield _more_images(run, best)
        if cohort.eligible is not None and best.images_needed > cohort.eligible:
            yield f"Only {cohort.eligible:,} test images qualify now, so that takes more of them."
    else:
        yield "Try other explainers."


def _more_images(run: Run, verdict: Verdict) -> str:
    name, count = run.study.explainer_name(verdict.explainer), verdict.images_needed
    return f"To decide on {name}, run again on about {count:,} images (the setting cohort.limit)."
