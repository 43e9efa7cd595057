"""`plan`: every check of a run, and the work that is left, with nothing written."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from harness.data import Images
from harness.evaluation.patches import passes_for
from harness.execution.allocator import GIB
from harness.execution.timing import Timer
from harness.folder import check_folder
from harness.metrics.planted.twins import first_round_seconds
from harness.runner import cohort_of, growing
from harness.stages import patches, regions
from harness.stages.cohort import check_cohort
from harness.stages.models import Model, checked_models
from harness.stages.prediction import untested
from harness.stages.reading import summary
from harness.stages.retraining import Retraining
from harness.stages.scoring import Scoring
from harness.stages.twins import Twins
from harness.store import open_store
from harness.study import Study
from harness.study.machine import Machine
from model_zoo.devices import memory_of
from model_zoo.shapes import size_text
from model_zoo.training.loop import read_checkpoint
from model_zoo.training.recipes import Recipe


class PlannedWork(NamedTuple):
    work: str
    seconds: float
    tasks: float = math.inf
    """Among how many workers it can be shared."""


@dataclass(frozen=True)
class Plan:
    """What a run would do. Printed, it is what `harness plan` shows.

    Attributes:
        heading: How the data and each model were read, line by line.
        steps: Each piece of work that is left, with its `seconds`.
        inapplicable: The explainers that do not apply to a model, with the reason.
        devices: How many GPUs the workers have. Workers that share a GPU, or the cores, count as one.

    Example:
        >>> Plan([], [PlannedWork("Train", 50), PlannedWork("Score", 70)], []).seconds
        120.0
        >>> Plan([], [PlannedWork("Train", 50, tasks=1), PlannedWork("Score", 70)], [], devices=4).seconds
        50.0
    """

    heading: list[str]
    steps: list[PlannedWork]
    inapplicable: list[str]
    devices: int = 1

    @property
    def seconds(self) -> float:
        """The estimated time of all the steps, shared among the devices. A training stays on one."""
        longest = max((step.seconds / min(step.tasks, self.devices) for step in self.steps), default=0)
        return max(longest, sum(step.seconds for step in self.steps) / self.devices)

    def __str__(self) -> str:
        width = max((len(step.work) for step in self.steps), default=0)
        lines = [f"  {step.work:<{width}}  {duration(step.seconds):>8}" for step in self.steps]
        where = f"{self.devices} GPUs" if self.devices > 1 else "this machine"
        total = (
            f"Time on {where}: about {duration(self.seconds)}." if self.steps else "Nothing is left to do."
        )
        return "\n".join([*self.heading, "", *lines, total])


def duration(seconds: float) -> str:
    for unit, length, from_ in (("days", 86400, 2), ("h", 3600, 1.5), ("min", 60, 1.5)):
        if seconds >= from_ * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def plan_study(study: Study) -> Plan:
    folder, images = study.folder, study.data.images
    assert folder is not None and isinstance(images, Images)
    check_cohort(study)
    check_folder(folder, study.suite.name)
    with open_store(folder, keep=False) as store:
        models = checked_models(study, store)
        images.check()
        count, seconds = images.decoding_left()
        steps = [PlannedWork(f"Decode {count:,} images", seconds)] if count else []
        to_test = {
            m: len(untested(m) if m.is_ready and folder.exists() else m.test_rows)
            for m in models
            if m.has_network
        }
        scorings = {} if count or any(to_test.values()) else _scorings(study, models)
        shortcuts = _shortcuts_left(study, models, scorings)
        for model, left in to_test.items():
            steps += _steps(model, left, scorings.get(model), shortcuts[model], study.machine)
        skipped = [f"{label} ({why}) on {m.name}" for m in models for label, why in m.inapplicable.items()]
        return Plan([*_heading(study, models)], steps, list(dict.fromkeys(skipped)), study.machine.devices)


def _scorings(study: Study, models: list[Model]) -> dict[Model, Scoring]:
    """A growing cohort counts up to its ceiling, unless the stored scores decide every verdict."""
    (cohort, predictions), scorings = cohort_of(study, models), {model: Scoring(model) for model in models}
    list(growing(study, cohort, list(scorings.values()), predictions))
    return scorings


def _shortcuts_left(study: Study, models: list[Model], scorings: dict[Model, Scoring]) -> Counter[Model]:
    """The passes for patches and regions. Until every model is tested, the most that they can take."""
    data, left = study.data, Counter[Model]()
    a_patch = passes_for(data.dataset.shape) * (patches.patches_status(study) == "examined")
    if scorings:
        for own in patches.patches_of(study, models, cohort_of(study, models)[1]):
            left.update({model: a_patch * len(own.left(model)) for model in own.replicates})
        for marked in regions.regions_of(list(scorings.values()), regions.marked_images(data)):
            left.update({s.model: regions.PASSES * len(marked.left(s.model)) for s in marked.scorings})
    elif data.dataset.task == "classification":
        classes, images = min(len(data.dataset.classes), patches.MOST_CLASSES), len(data.test)
        most = a_patch * min(
            images * (classes if data.dataset.multilabel else 1), classes * patches.patches_a_class(classes)
        )
        most += (
            regions.PASSES
            * min(images, regions.MOST_IMAGES)
            * (len(data.images.regions) + data.images.has_masks)
        )
        left.update({m: most // sum(other.name == m.name for other in models) for m in models})
    return left


def _steps(
    model: Model, to_test: int, scoring: Scoring | None, for_shortcuts: int, machine: Machine
) -> Iterator[PlannedWork]:
    retraining, dataset = Retraining(model), model.data.dataset
    retrainings = [
        (combination.explainer, left)
        for combination in retraining.wanted().values()
        if (left := len(retraining.left(combination) if scoring else combination.metric.options["percents"]))
    ]
    is_scored = scoring and not scoring.maps_left and not scoring.scores_left
    if is_scored and not retrainings and not for_shortcuts:
        return
    source = model.finished if model.is_ready else model.untrained
    timer = Timer(source.build(model.data.trial_images), dataset.size, machine)
    if not model.is_ready:
        done = len((read_checkpoint(model.checkpoint(model.key)) or {}).get("history", ()))
        epochs = max(model.recipe.epochs - done, 1)
        work = f"Train {model.label}: at most {epochs} epochs, {_memory(model, timer, machine)}"
        yield PlannedWork(work, epochs * _epoch(model, timer), tasks=1)
    if to_test:
        yield PlannedWork(f"Test {model.label}: {to_test:,} images", to_test * timer.forward)
    if twins := scoring.twins_left() if scoring else Twins(model).most():
        seconds = len(twins) * first_round_seconds(timer.training(Recipe()), timer.forward)
        yield PlannedWork(f"Train twins of {model.label}: {len(twins)}, for one round or more", seconds)
    if not is_scored:
        yield _rest_of_scoring(scoring, timer) if scoring else _all_scoring(model, timer)
    if for_shortcuts:
        work = f"Look for shortcuts of {model.label}: {'' if scoring else 'at most '}{for_shortcuts:,} passes"
        yield PlannedWork(work, for_shortcuts * timer.forward)
    if retrainings:
        count = sum(left for _, left in retrainings)
        maps = len(dataset.table) * sum(timer.maps([explainer]) for explainer, _ in retrainings)
        seconds = maps + count * model.recipe.epochs * _epoch(model, timer)
        yield PlannedWork(f"Retrain {model.label}: {count} times", seconds)


def _memory(model: Model, timer: Timer, machine: Machine) -> str:
    needed, there = timer.training_memory(model.recipe), memory_of(machine.device)
    if there and needed > there:
        return f"in {needed / GIB:.1f} GiB of main memory, slowly: the GPU has {there / GIB:.1f}"
    return f"in {math.ceil(10 * needed / GIB) / 10} GiB"


def _epoch(model: Model, timer: Timer) -> float:
    train, val = (len(model.data.dataset.rows(split)) for split in ("train", "val"))
    return train * timer.training(model.recipe) + val * timer.forward


def _all_scoring(model: Model, timer: Timer) -> PlannedWork:
    """Until every model is tested the cohort is unknown, and so is what the store has of it."""
    cohort, traits, share = (
        model.suite.cohort,
        model.first_facts.traits,
        len(model.test_rows) / len(model.data.test),
    )
    images = round(
        share * min(cohort.limit if isinstance(cohort.limit, int) else cohort.ceiling, len(model.data.test))
    )
    combinations = list(model.selection.combinations(model.name, traits))
    seconds = timer.maps(model.selection.for_images(model.name, traits).values()) + timer.scores(combinations)
    return PlannedWork(
        f"Score {model.label}: at most {images * len(combinations):,} scores", images * seconds
    )


def _rest_of_scoring(scoring: Scoring, timer: Timer) -> PlannedWork:
    seconds = sum(
        timer.maps(scoring.explainers_left(sample)) + timer.scores(scoring.combinations_left(sample).values())
        for sample in scoring.cohort
    )
    bound = "at most " * (scoring.model.suite.cohort.limit == "auto")
    return PlannedWork(f"Score {scoring.model.label}: {bound}{scoring.scores_left:,} scores", seconds)


def _heading(study: Study, models: list[Model]) -> Iterator[str]:
    dataset, device = study.data.dataset, study.machine.describe()["device"]
    counts = Counter(dataset.table["split"])
    splits = ", ".join(f"{counts[split]:,} {split}" for split in ("train", "val", "test") if counts[split])
    yield f"{study.suite.name}{' (quick)' * study.quick} → {study.folder}, on {device}"
    yield from study.machine.notes
    classes = f"{len(dataset.classes)} classes, " * (dataset.task != "regression")
    yield f"{dataset.title}: {splits} images, {classes}{size_text(dataset.shape)}"
    yield from (f"  {note}" for note in dataset.notes)
    yield from summary(models, device)
