"""What a run cannot show."""

from collections.abc import Iterator
from itertools import combinations, product

from reports.ranking import Standings
from reports.run import Run
from reports.statistics.jackknife import MIN_GROUPS
from reports.statistics.ranks import metric_agreement
from reports.statistics.sheets import by_group
from reports.wording import counted, models_named, reduced_settings

FEW_GROUPS = 30


def limits(run: Run) -> Iterator[str]:
    images = by_group(run.cohort)
    groups = images["group"].nunique()
    size = f"The scores come from {counted(len(images), 'image')} of {counted(groups, 'patient')} or lesions."
    if groups < MIN_GROUPS:
        size = f"With fewer than {MIN_GROUPS} patients or lesions nothing is tested. Raise cohort.limit."
    elif groups < FEW_GROUPS:
        size += " So few can show only large differences."
    yield from (*reduced_settings(run.study), size)
    if guessing := list(run.task_summary.query("score == 'auc' and low <= 0.5")["model"]):
        yield (
            f"Not shown to classify better than chance: {models_named(guessing, run.study, 'every model')}. "
            "A map of such a model may explain a guess."
        )
    if failures := len(run.failures):
        yield f"{counted(failures, 'score')} failed; the notes say where."
    if not any(explainer.is_control for explainer in run.study.explainers.values()):
        yield "The run has no controls, so no explainer is checked against a map that never saw the model."


def undecided(standings: Standings) -> Iterator[str]:
    cells = product(standings.study.models, standings.study.metrics)
    fields = [field for cell in cells if len(field := standings.field(*cell)) > 1]
    if close := sum(not standings.beats_all(field[0], field) for field in fields):
        yield (
            f"In {close} of {counted(len(fields), 'contest')} (a model and a metric), the best explainer "
            "cannot be told apart from the runner-up. That does not show them to be equal."
        )


def metric_harmony(run: Run) -> Iterator[str]:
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
