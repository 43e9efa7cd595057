"""Gather a study's description, tables, maps and images into a Run. Nothing is written."""

from collections.abc import Mapping, Sequence

import numpy as np

from harness.export.description import describe
from harness.export.tables import tables_of
from harness.stages.cohort import Cohort
from harness.stages.patches import Patch
from harness.stages.prediction import Predictions
from harness.stages.retraining import Retraining
from harness.stages.scoring import Scoring
from harness.study import Study
from reports import Run


def assemble(
    study: Study,
    cohort: Cohort,
    scorings: Sequence[Scoring],
    predictions: Mapping[str, Predictions],
    retrainings: Sequence[Retraining] = (),
    patches: Sequence[Patch] = (),
) -> Run:
    """The run in memory. Maps that the store holds stay there, and are read when they are needed.

    A model's maps of an image are those of the first replicate that has the image.
    """
    first_last, images = scorings[::-1], study.data.images
    samples = {sample.image: sample for scoring in first_last for sample in scoring.cohort}.values()
    pixels = {sample.image: images.pixels([sample.row])[0] for sample in samples}
    masks = {sample.image: images.mask(sample.row, sample.target) for sample in samples}
    return Run.in_memory(
        describe(study, cohort, [scoring.model for scoring in scorings], masks.values()),
        tables_of(study.data.dataset, scorings, predictions, retrainings, patches),
        maps={
            (scoring.model.name, explainer.label, sample.image): stored[explainer.key]
            for scoring in first_last
            for sample in scoring.cohort
            for stored in [scoring.stored_maps(sample)]
            for explainer in scoring.shown
            if explainer.key in stored
        },
        cascades={
            (scoring.model.name, combination.metric.label, combination.explainer.label, sample.image): picture
            for scoring in first_last
            for sample, combination, picture in scoring.pictures()
        },
        thumbnails={
            i: p if p.dtype == np.uint8 else (p * 255).round().astype(np.uint8) for i, p in pixels.items()
        },
        masks={image: mask for image, mask in masks.items() if mask is not None},
        patches={
            (p.model.name, study.data.dataset.classes[p.sample.target], p.sample.image): p.picture
            for p in patches
        },
    )
