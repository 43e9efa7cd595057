"""Gather a study's description, tables, maps and images into a Run. Nothing is written."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.data import Images
from harness.data.pixels.intensity import eight_bit, stretched
from harness.evaluation.arrays import ArrayImages
from harness.evaluation.samples import Sample
from harness.export.description import describe
from harness.export.tables import tables_of
from harness.stages.cohort import Cohort
from harness.stages.patches import Patch
from harness.stages.prediction import Predictions
from harness.stages.regions import Occluded
from harness.stages.retraining import Retraining
from harness.stages.scoring import Scoring
from harness.study import Study
from reports import Run
from reports.maps import Volume


def assemble(
    study: Study,
    cohort: Cohort,
    scorings: Sequence[Scoring],
    predictions: Mapping[str, Predictions],
    retrainings: Sequence[Retraining] = (),
    patches: Sequence[Patch] = (),
    occluded: Sequence[Occluded] = (),
) -> Run:
    """The run in memory. Maps that the store holds stay there, and are read when they are needed.

    A model's maps of an image are those of the first replicate that has the image.
    """
    first_last, images = scorings[::-1], study.data.images
    samples = {sample.image: sample for scoring in first_last for sample in scoring.cohort}.values()
    is_volume = study.data.dataset.sizing.is_volume
    planar, solid = ([], samples) if is_volume else (samples, [])
    masks = {sample.image: images.mask(sample.row, sample.target) for sample in planar}
    all_masks = (images.mask(sample.row, sample.target) for sample in solid) if is_volume else masks.values()
    return Run.in_memory(
        describe(study, cohort, [scoring.model for scoring in scorings], all_masks),
        tables_of(study.data.dataset, scorings, predictions, retrainings, patches, occluded),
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
        thumbnails={sample.image: _shown(images, sample.row) for sample in planar},
        volumes={sample.image: _volume(study, sample) for sample in solid},
        masks={image: mask for image, mask in masks.items() if mask is not None},
        patches={
            (p.model.name, study.data.dataset.classes[p.sample.target], p.sample.image): p.picture
            for p in patches
        },
    )


def _volume(study: Study, sample: Sample) -> Volume:
    """On their way into a folder, volumes are read one at a time."""
    images, row = study.data.images, sample.row
    scan = partial(_shown, images, row)
    if (mask := images.mask(row, sample.target)) is None or study.folder is None:
        return Volume(scan if study.folder else scan(), mask, images.placement(row))
    return Volume(scan, lambda: np.asarray(images.mask(row, sample.target)), images.placement(row))


def _shown(images: Images | ArrayImages, row: int) -> NDArray[Any]:
    """In bytes: an image in RGB, and a volume in grey. Of other channels, the first."""
    pixels = images.pixels([row])[0]
    is_volume = pixels.ndim == 4
    if is_volume or pixels.shape[-1] != 3:
        pixels = pixels[..., 0] if is_volume else pixels[..., [0, 0, 0]]
    if pixels.dtype == np.uint8:
        return pixels
    # A few bright voxels would leave a scan dark, and z-scores reach beyond black and white.
    if is_volume or pixels.min() < 0 or pixels.max() > 1:
        pixels = stretched(pixels, np.percentile(pixels, [0, 99.9]))
    return eight_bit(pixels)
