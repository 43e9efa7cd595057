"""Write a run's files from what the store holds."""

from collections.abc import Mapping

from torch import Tensor

from harness.cohort import Cohort
from harness.export.description import write_description
from harness.export.files import export_maps, export_weights
from harness.export.tables import write_tables
from harness.retraining import Retraining
from harness.scoring import Scoring
from harness.study import Study


def export(
    study: Study,
    cohort: Cohort,
    scorings: list[Scoring],
    retrained: Mapping[str, Retraining],
    logits: dict[str, Tensor],
) -> None:
    # Until all is written the folder is no finished run, so old and new tables are never read together.
    (study.folder / "run.json").unlink(missing_ok=True)
    write_tables(study, scorings, retrained, logits)
    export_maps(study, scorings)
    for scoring in scorings:
        if scoring.model.origin.trains:
            export_weights(scoring.model)
    write_description(study, cohort, scorings)
