"""The cohort of a regression or a segmentation, where no image is simply right or wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from harness.stages.cohort import Cohort, select_cohort
from harness.stages.prediction import Predictions
from harness.study import Study
from model_zoo.seeding import derive_seed


def cohort_without_classes(study: Study, predictions: Mapping[str, Predictions]) -> Cohort:
    """It is drawn whatever the models' errors, and evenly over the classes of a segmentation."""
    spec, seed, test = study.suite.cohort, study.suite.seed, study.data.dataset.table.iloc[study.data.test]
    ids, classes = test["image"].tolist(), study.data.dataset.classes
    by_mask = spec.region == "mask" or (study.data.dataset.has_masks and spec.target != "predicted")
    present = _present(study, predictions, by_mask)
    if spec.names_a_class:
        present &= np.array(classes) == spec.target
    if not present[np.isin(ids, spec.images or ids)].any():
        what = f'the class "{spec.target}"' if spec.names_a_class else "anything but background"
        source = "no mask of a test image marks" if by_mask else "in no test image does a model find"
        raise ValueError(f"empty, since {source} {what}. Check the masks, dataset.classes and the weights.")
    every = spec.model_copy(update={"select": "all", "target": "label"})
    cohort = select_cohort(every, ids, _one_of_each(present, ids, seed), {}, seed, test["group"].tolist())
    targets = {
        name: {at: int(cohort.classes[at]) for at in predicted.positions.tolist()}
        for name, predicted in predictions.items()
    }
    return replace(cohort, targets=targets)


def _present(study: Study, predictions: Mapping[str, Predictions], by_mask: bool) -> NDArray[np.bool_]:
    """For each test image and class, whether there is something to explain."""
    data = study.data
    present = np.zeros((len(data.test), len(data.dataset.classes)), bool)
    for predicted in predictions.values():
        if overlaps := predicted.overlaps:
            present[predicted.positions] |= (overlaps.marked if by_mask else overlaps.predicted) > 0
        else:
            present[predicted.positions] = True
    if not predictions:  # Finished maps are scored without their model.
        present[:, 0] = data.dataset.task == "regression"
        for target in range(1, present.shape[1]):
            present[:, target] = [data.images.mask(row, target) is not None for row in data.test.tolist()]
    return present


def _one_of_each(present: NDArray[np.bool_], ids: Sequence[str], seed: int) -> NDArray[np.bool_]:
    """Of an image's classes, one is drawn: always the first would leave the others unexamined."""
    chosen = np.zeros_like(present)
    for own, among, image in zip(chosen, map(np.flatnonzero, present), ids, strict=True):
        if len(among):
            own[np.random.default_rng(derive_seed(seed, "class", image)).choice(among)] = True
    return chosen
