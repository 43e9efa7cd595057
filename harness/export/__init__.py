"""Write a run's files from what the store holds."""

from torch import Tensor

from harness.export.description import write_description
from harness.export.files import export_maps, export_weights
from harness.export.tables import write_tables
from harness.members import Members
from harness.scoring import Scoring
from harness.study import Study

__all__ = ["export", "export_weights"]


def export(study: Study, members: Members, scorings: list[Scoring], logits: dict[str, Tensor]) -> None:
    # Until all is written the folder is no finished run, so old and new tables are never read together.
    (study.folder / "run.json").unlink(missing_ok=True)
    write_tables(study, scorings, logits)
    export_maps(study, scorings)
    write_description(study, members.cohort, scorings)
