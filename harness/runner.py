"""A study from start to end: check, train, choose the cohort, explain, score, report."""

from torch import Tensor

from harness import progress
from harness.cohort import Cohort, select_cohort
from harness.export import export, export_weights
from harness.folder import claim
from harness.machine import refusing_when_full
from harness.members import Members
from harness.models import Model, checked_models
from harness.predictions import logits_on_test, refuse_if_lucky
from harness.refusal import refusing
from harness.scoring import Scoring
from harness.store import open_store
from harness.study import Study
from harness.trainer import train
from reports import Run, write_reports


def run_study(study: Study) -> Run:
    with claim(study.folder, study.suite.name), open_store(study.folder) as store:
        models = checked_models(study, store)
        study.images.prepare()
        # Given models go first: one of them may still be refused.
        logits = {
            name: _finished(models[name]) for name in sorted(models, key=lambda n: models[n].origin.trains)
        }
        members = Members(study, cohort_of(study, models, logits))
        scorings = [Scoring(models[name], members) for name in study.suite.models]
        _score(scorings)
        export(study, members, scorings, logits)
        run = Run(study.folder)
        write_reports([run], study.folder)
        return run


def cohort_of(study: Study, models: dict[str, Model], logits: dict[str, Tensor]) -> Cohort:
    rows = study.ordered("test")
    ids, labels = study.dataset.table["image"].iloc[rows].tolist(), study.dataset.labels(rows)
    outputs = {name: (models[name].facts.card, logits[name]) for name in study.suite.models}
    with refusing(f"{study.place}: cohort"):
        return select_cohort(study.suite.cohort, ids, labels, outputs, study.suite.seed)


def _finished(model: Model) -> Tensor:
    if not model.is_ready:
        with refusing_when_full(f"`batch_size` of models.{model.name}"):
            train(model)
    if model.origin.trains:
        export_weights(model)
    with refusing_when_full("--batch-size"):
        logits = logits_on_test(model)
    model.store.commit()
    if not model.origin.trains and model.study.suite.cohort.select != "all":
        refuse_if_lucky(model, logits)
    return logits


def _score(scorings: list[Scoring]) -> None:
    maps, scores = sum(s.maps_left for s in scorings), sum(s.scores_left for s in scorings)
    stored = sum(len(image) for scoring in scorings for image in scoring.scores.values())
    progress.say(f"{maps} maps and {scores} scores to compute; {stored} scores are stored already.")
    with progress.bar("Scoring", maps + scores, "step") as bar:
        for scoring in scorings:
            bar.set_postfix_str(scoring.model.name, refresh=False)
            scoring.run(bar.update)
