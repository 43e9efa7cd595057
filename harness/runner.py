"""A study from start to end: check, train, predict, choose the cohort, explain, score, report."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from tqdm import tqdm

from harness import progress
from harness.execution.pool import Pool, ThisProcess, WorkerContext
from harness.export import assemble, export, export_early
from harness.folder import claim
from harness.refusal import refusing
from harness.stages.cohort import Cohort, check_cohort, select_cohort
from harness.stages.models import Model, checked_models
from harness.stages.patches import MOST_A_CLASS, Patch, Patches, patches_of
from harness.stages.prediction import Predictions, predict_on_test, refuse_if_lucky, stored_predictions
from harness.stages.reading import summary
from harness.stages.regions import Occluded, Regions, marked_images, regions_of
from harness.stages.retraining import Retraining
from harness.stages.scoring import Scoring, score_tasks
from harness.stages.targets import cohort_without_classes
from harness.stages.training import train
from harness.store import MemoryStore, Store, open_store
from harness.study import Study
from reports import Run, write_reports
from reports.statistics.patches import FIRST_LOOK


def run_study(study: Study) -> Run:
    check_cohort(study)
    if (folder := study.folder) is None:
        return _results(study, MemoryStore())[0]
    with claim(folder, study.suite.name), open_store(folder) as store:
        export(*_results(study, store), folder)
        write_reports([run := Run(folder)], folder)
        return run


def _results(study: Study, store: Store) -> tuple[Run, list[Model]]:
    models = checked_models(study, store)
    for line in (
        *study.machine.notes,
        *study.data.dataset.notes,
        *summary(models, study.machine.describe()["device"]),
    ):
        progress.say(line)
    with _pool(study) as pool:
        study.data.images.prepare()
        marked = marked_images(study.data)
        _train_and_test(models, pool)
        cohort, predictions = cohort_of(study, models)
        scorings = [Scoring(model) for model in models]
        for cohort in growing(study, cohort, scorings, predictions):  # noqa: B020
            _train_twins(scorings, pool)
            _score(scorings, pool, study.machine.batch_size, len(cohort.order))
        patches = _paste(patches_of(study, models, predictions), pool)
        occluded = _hide(regions_of(scorings, marked), pool)
        retrainings = _retrain(models, pool)
    return assemble(study, cohort, scorings, predictions, retrainings, patches, occluded), models


def cohort_of(study: Study, models: Sequence[Model]) -> tuple[Cohort, dict[str, Predictions]]:
    """Also each network's predictions, by its label."""
    predictions = {model.label: stored_predictions(model) for model in models if model.has_network}
    test, labels = study.data.dataset.table.iloc[study.data.test], study.data.dataset.labels(study.data.test)
    with refusing(f"{study.place}: cohort"):
        if study.data.dataset.task != "classification":
            return cohort_without_classes(study, predictions), predictions
        ids, groups = test["image"].tolist(), test["group"].tolist()
        return select_cohort(
            study.suite.cohort, ids, labels, predictions, study.suite.seed, groups
        ), predictions


def growing(
    study: Study, cohort: Cohort, scorings: Sequence[Scoring], predictions: Mapping[str, Predictions]
) -> Iterator[Cohort]:
    """Extend the scorings look by look, for the caller to score, until every verdict is decided.

    An uninformative explainer gets no further images. The others go on, since the recommendation compares
    them.
    """
    stopped: dict[str, set[str]] = {scoring.model.name: set() for scoring in scorings}
    for so_far in (steps := cohort.steps()):
        for scoring in scorings:
            scoring.extend(so_far, stopped[scoring.model.name])
        yield so_far
        if so_far is steps[-1] or any(scoring.scores_left for scoring in scorings):
            continue
        verdicts = assemble(study, so_far, scorings, predictions).verdicts
        # Where most images have no value, more images would not help.
        if all(found.verdict != "undecided" or found.cause for found in verdicts):
            return
        for found in verdicts:
            if found.verdict == "uninformative":
                stopped[found.model].add(found.explainer)


def _pool(study: Study) -> AbstractContextManager[Pool]:
    if not study.machine.is_distributed:
        return nullcontext(ThisProcess(WorkerContext(study.data, study.selection, study.machine.batch_size)))
    from harness.execution.cluster import cluster

    return cluster(study)


def _train_and_test(models: Sequence[Model], pool: Pool) -> None:
    """Given models go first: one of them may still be refused."""
    given, trained = (
        [model for model in models if model.origin.trains == trains] for trains in (False, True)
    )
    predict_on_test(given, pool)
    for model in given:
        if model.suite.cohort.select not in ("all", "wrong"):
            refuse_if_lucky(model)
    train(trained, pool, export_early)
    predict_on_test(trained, pool)


def _train_twins(scorings: list[Scoring], pool: Pool) -> None:
    left = {scoring: scoring.twins_left() for scoring in scorings}
    with progress.bar("Training twins", sum(map(len, left.values())), "twin") as bar:
        pool.run(task for s in scorings for task in s.twins.tasks(left[s], partial(_advance, bar, s.model)))


def _score(scorings: list[Scoring], pool: Pool, batch_size: int, images: int) -> None:
    maps, scores = sum(s.maps_left for s in scorings), sum(s.scores_left for s in scorings)
    stored = sum(len(image) for scoring in scorings for image in scoring.scores.values()) - scores
    progress.say(
        f"Cohort of {images}: {maps} maps and {scores} scores to compute; {stored} scores are stored already."
    )
    with progress.bar("Scoring", maps + scores, "step") as bar:
        pool.run(score_tasks(scorings, batch_size, pool.workers, partial(_advance, bar)))


def _paste(of_models: Sequence[Patches], pool: Pool) -> list[Patch]:
    for doing, most in (("Pasting patches", FIRST_LOOK), ("Pasting more patches", MOST_A_CLASS)):
        left = sum(len(patches.left(model, most)) for patches in of_models for model in patches.replicates)
        with progress.bar(doing, left, "image") as bar:
            pool.run(task for patches in of_models for task in patches.tasks(most, partial(_advance, bar)))
    return [patch for patches in of_models for patch in patches.results()]


def _hide(of_models: Sequence[Regions], pool: Pool) -> list[Occluded]:
    left = sum(len(regions.left(scoring.model)) for regions in of_models for scoring in regions.scorings)
    with progress.bar("Hiding regions", left, "image") as bar:
        pool.run(task for regions in of_models for task in regions.tasks(partial(_advance, bar)))
    return [occluded for regions in of_models for occluded in regions.results()]


def _retrain(models: Sequence[Model], pool: Pool) -> list[Retraining]:
    retrainings = [Retraining(model) for model in models]
    left = sum(len(r.left(combination)) for r in retrainings for combination in r.wanted().values())
    with progress.bar("Retraining", left, "model") as bar:
        pool.run(task for r in retrainings for task in r.tasks(partial(_advance, bar, r.model)))
    return retrainings


def _advance(bar: tqdm, model: Model) -> None:
    bar.set_postfix_str(model.label, refresh=False)
    bar.update()
