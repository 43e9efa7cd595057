"""Gather a study's description, tables, maps and images into a Run. Nothing is written."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from torch import Tensor

from harness.cohort import Cohort
from harness.export.description import describe
from harness.export.tables import tables_of
from harness.retraining import Retraining
from harness.scoring import Scoring
from harness.study import Study
from reports import Run


def assemble(
    study: Study,
    cohort: Cohort,
    scorings: list[Scoring],
    retrained: Mapping[str, Retraining],
    logits: Mapping[str, Tensor],
) -> Run:
    """The run in memory. Maps that the store holds stay there, and are read when they are needed."""
    images, members = study.images, scorings[0].cohort
    masks = {member.image: images.mask(member.row, member.target) for member in members}
    return Run.in_memory(
        describe(study, cohort, scorings),
        tables_of(study, scorings, retrained, logits),
        maps={key: file for scoring in scorings for key, file in _maps(scoring)},
        cascades={key: file for scoring in scorings for key, file in _cascades(scoring)},
        thumbnails={member.image: images.pixels([member.row])[0] for member in members},
        masks={image: mask for image, mask in masks.items() if mask is not None},
    )


def _maps(scoring: Scoring) -> Iterator[tuple[tuple[str, str, str], Path]]:
    for member in scoring.cohort:
        files = scoring.files(member)
        for explainer in scoring.shown:
            if file := files.get(explainer.key):
                yield (scoring.model.name, explainer.label, member.image), file


def _cascades(scoring: Scoring) -> Iterator[tuple[tuple[str, str, str, str], Path]]:
    for member in scoring.cohort:
        for cell in scoring.cells if member.is_pictured else ():
            if (file := scoring.picture(member, cell)).exists():
                yield (scoring.model.name, cell.metric.label, cell.explainer.label, member.image), file
