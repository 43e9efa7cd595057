"""A study from start to end: check, train, choose the cohort, explain, score, report."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from torch import Tensor
from tqdm import tqdm

from harness import progress
from harness.chance import refuse_if_lucky
from harness.cohort import Cohort, select_cohort
from harness.export import assemble, export
from harness.folder import claim
from harness.members import Members
from harness.models import Model, checked_models
from harness.predictions import logits_on_test, predict_on_test
from harness.refusal import refusing
from harness.retraining import Retraining
from harness.scoring import Scoring, units
from harness.store import open_store
from harness.study import Study
from harness.trainer import train
from harness.work.bench import Pool, ThisProcess
from reports import Run, write_reports


def run_study(study: Study) -> Run:
    with claim(study.folder, study.suite.name), open_store(study.folder) as store:
        for note in study.dataset.notes:
            progress.say(note)
        models = checked_models(study, store)
        progress.say("\n".join(line for model in models.values() for line in model.summary()))
        with _pool(study) as pool:
            study.images.prepare()
            _finish(models.values(), pool)
            logits = {name: logits_on_test(model) for name, model in models.items()}
            cohort, members = cohort_of(study, models, logits), Members(study)
            scorings = [
                Scoring(models[name], members, members.of(cohort, name)) for name in study.suite.models
            ]
            _score(scorings, pool)
            retrained = _retrain(scorings, pool)
        export(assemble(study, cohort, scorings, retrained, logits), study, [s.model for s in scorings])
        run = Run(study.folder)
        write_reports([run], study.folder)
        return run


def cohort_of(study: Study, models: dict[str, Model], logits: dict[str, Tensor]) -> Cohort:
    rows = study.ordered("test")
    ids, labels = study.dataset.table["image"].iloc[rows].tolist(), study.dataset.labels(rows)
    outputs = {name: (models[name].facts.card, logits[name]) for name in study.suite.models}
    with refusing(f"{study.place}: cohort"):
        return select_cohort(study.suite.cohort, ids, labels, outputs, study.suite.seed)


def _pool(study: Study) -> AbstractContextManager[Pool]:
    if not study.machine.is_distributed:
        return nullcontext(ThisProcess(study))
    from harness.work.cluster import cluster

    return cluster(study)


def _finish(models: Iterable[Model], pool: Pool) -> None:
    """Given models go first: one of them may still be refused."""
    given, trained = (
        [model for model in models if model.origin.trains == trains] for trains in (False, True)
    )
    predict_on_test(given, pool)
    for model in given:
        if model.study.suite.cohort.select != "all":
            refuse_if_lucky(model, logits_on_test(model))
    train(trained, pool)
    predict_on_test(trained, pool)


def _score(scorings: list[Scoring], pool: Pool) -> None:
    maps, scores = sum(s.maps_left for s in scorings), sum(s.scores_left for s in scorings)
    stored = sum(len(image) for scoring in scorings for image in scoring.scores.values())
    progress.say(f"{maps} maps and {scores} scores to compute; {stored} scores are stored already.")
    with progress.bar("Scoring", maps + scores, "step") as bar:
        pool.run(units(scorings, pool.workers, partial(_advance, bar)))


def _retrain(scorings: list[Scoring], pool: Pool) -> dict[str, Retraining]:
    retrainings = [(Retraining(scoring.model), scoring.maps) for scoring in scorings]
    left = sum(len(r.left(cell, maps)) for r, maps in retrainings for cell in r.wanted().values())
    with progress.bar("Retraining", left, "model") as bar:
        pool.run(task for r, maps in retrainings for task in r.tasks(maps, partial(_advance, bar, r.model)))
    return {retraining.model.name: retraining for retraining, _ in retrainings}


def _advance(bar: tqdm, model: Model) -> None:
    bar.set_postfix_str(model.name, refresh=False)
    bar.update()
