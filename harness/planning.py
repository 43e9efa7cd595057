"""`plan`: every check of a run, and the work that is left, with nothing written."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from harness.folder import check_folder
from harness.members import Members
from harness.models import Model, checked_models
from harness.predictions import logits_on_test, stored_logits
from harness.retraining import Retraining
from harness.runner import cohort_of
from harness.scoring import Scoring
from harness.store import open_store
from harness.study import Study
from harness.timing import Timer


class Step(NamedTuple):
    work: str
    seconds: float


@dataclass(frozen=True)
class Plan:
    heading: list[str]
    steps: list[Step]
    inapplicable: list[str]

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def __str__(self) -> str:
        width = max((len(step.work) for step in self.steps), default=0)
        lines = [f"  {step.work:<{width}}  {duration(step.seconds):>8}" for step in self.steps]
        total = (
            f"Time on this machine: about {duration(self.seconds)}."
            if self.steps
            else "Nothing is left to do."
        )
        return "\n".join([*self.heading, "", *lines, total])


def duration(seconds: float) -> str:
    for unit, length, from_ in (("days", 86400, 2), ("h", 3600, 1.5), ("min", 60, 1.5)):
        if seconds >= from_ * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def plan_study(study: Study) -> Plan:
    check_folder(study.folder, study.suite.name)
    with open_store(study.folder, keep=False) as store:
        models = checked_models(study, store)
        study.images.check()
        images, seconds = study.images.decoding_left()
        steps = [Step(f"Decode {images:,} images", seconds)] if images else []
        untested = {name: _untested(model) for name, model in models.items()}
        scorings = {} if any(untested.values()) else _scorings(study, models)
        for name, model in models.items():
            steps += _steps(model, untested[name], scorings.get(name))
        summaries = [line for model in models.values() for line in ("", *model.summary())]
        return Plan([*_heading(study), *summaries], steps, list(_inapplicable(models)))


def _untested(model: Model) -> int:
    if not model.is_ready or not model.study.folder.exists():
        return len(model.study.dataset.rows("test"))
    return sum(logits is None for logits in stored_logits(model).values())


def _scorings(study: Study, models: dict[str, Model]) -> dict[str, Scoring]:
    cohort = cohort_of(study, models, {name: logits_on_test(model) for name, model in models.items()})
    members = Members(study)
    return {name: Scoring(model, members, members.of(cohort, name)) for name, model in models.items()}


def _steps(model: Model, untested: int, scoring: Scoring | None) -> Iterator[Step]:
    study, retraining = model.study, Retraining(model)
    retrainings = [
        (cell.explainer, left)
        for cell in retraining.wanted().values()
        if (left := len(retraining.left(cell, scoring.maps) if scoring else cell.metric.options["percents"]))
    ]
    is_scored = scoring and not scoring.maps_left and not scoring.scores_left
    if is_scored and not retrainings:
        return
    timer = Timer(
        (model.finished if model.is_ready else model.untrained).build(study.trial_images),
        study.dataset.size,
        study.machine,
    )
    if not model.is_ready:
        epochs = max(model.recipe.epochs - model.training(model.key).epochs_done, 1)
        yield Step(f"Train {model.name}: at most {epochs} epochs", epochs * _epoch(model, timer))
    if untested:
        yield Step(f"Test {model.name}: {untested:,} images", untested * timer.forward)
    if not is_scored:
        yield _rest_of_scoring(scoring, timer) if scoring else _all_scoring(model, timer)
    if retrainings:
        count = sum(left for _, left in retrainings)
        maps = len(study.dataset.table) * sum(timer.maps([explainer]) for explainer, _ in retrainings)
        yield Step(
            f"Retrain {model.name}: {count} times", maps + count * model.recipe.epochs * _epoch(model, timer)
        )


def _epoch(model: Model, timer: Timer) -> float:
    train, val = (len(model.study.dataset.rows(split)) for split in ("train", "val"))
    return train * timer.training(model.recipe) + val * timer.forward


def _all_scoring(model: Model, timer: Timer) -> Step:
    """Until every model is tested the cohort is unknown, and so is what the store has of it."""
    study, traits = model.study, model.first_facts.traits
    images = min(study.suite.cohort.limit, len(study.dataset.rows("test")))
    cells = list(study.grid.cells(model.name, traits))
    explainers = [*study.grid.explainers_for(model.name, traits), *(cell.explainer for cell in cells)]
    seconds = images * (timer.maps({e.key: e for e in explainers}.values()) + timer.scores(cells))
    return Step(f"Score {model.name}: at most {images * len(cells):,} scores", seconds)


def _rest_of_scoring(scoring: Scoring, timer: Timer) -> Step:
    seconds = sum(
        timer.maps(scoring.explainers_left(member)) + timer.scores(scoring.cells_left(member).values())
        for member in scoring.cohort
    )
    return Step(f"Score {scoring.model.name}: {scoring.scores_left:,} scores", seconds)


def _heading(study: Study) -> list[str]:
    dataset, counts = study.dataset, Counter(study.dataset.table["split"])
    splits = ", ".join(f"{counts[split]:,} {split}" for split in ("train", "val", "test") if counts[split])
    device = study.machine.describe()["device"]
    return [
        f"{study.suite.name}{' (quick)' * study.quick} → {study.folder}, on {device}",
        f"{dataset.title}: {splits} images, {len(dataset.classes)} classes, {dataset.size} px",
        *(f"  {note}" for note in dataset.notes),
    ]


def _inapplicable(models: dict[str, Model]) -> Iterator[str]:
    for name, model in models.items():
        yield from (f"{label} ({reason}) on {name}" for label, reason in model.inapplicable.items())
