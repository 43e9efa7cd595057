"""Known regions, such as ink or the lesion: the evidence in each, and what hiding it does to a model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from harness.digests import digest
from harness.evaluation.hiding import elsewhere, filled_from_around
from harness.evaluation.samples import as_images
from harness.execution.model_source import ModelSource
from harness.execution.pool import Emit, WorkerContext
from harness.refusal import Refusal
from harness.stages.cohort import evenly
from harness.stages.models import Model
from harness.stages.scoring import Scoring
from harness.study.data import Data
from model_zoo.seeding import derive_seed
from reports.maps import read
from reports.schema import LESION
from reports.statistics.regions import evidence_of

REVISION = 1
"""Raise it when the same image and region come to be hidden otherwise."""
MOST_IMAGES = 200
MOST_A_TASK = 50
PASSES = 3

Marked = dict[str, dict[int, NDArray[np.uint8]]]
"""By region and row, a mask as packed bits."""


class Trial(NamedTuple):
    key: str
    row: int
    mask: NDArray[np.uint8]
    seed: int


class Occluded(NamedTuple):
    model: Model
    region: str
    row: int
    area: float
    evidence: float | None
    """None outside the cohort."""
    logits: list[list[float]]
    """Of the image, without the region, and without an equal area elsewhere, as far as they were tried."""


@dataclass(frozen=True)
class RegionTask:
    source: ModelSource
    trials: list[Trial]

    def __call__(self, worker: WorkerContext, emit: Emit) -> None:
        """Emits each trial's key with its logits."""
        classifier, left = worker.classifier(self.source), list(self.trials)

        @torch.no_grad()
        def resume() -> None:
            while left:
                key, row, packed, seed = left[0]
                image = as_images(worker.data.images.pixels([row]), classifier.device)
                region = _unpacked(packed, image.shape[2:])
                masks = [mask for mask in (region, elsewhere(region, seed)) if mask is not None]
                hidden = torch.from_numpy(np.stack(masks)[:, None]).to(image)
                images = torch.cat([image, filled_from_around(image, hidden)])
                emit(
                    (key, torch.cat([classifier(part) for part in images.split(worker.batch_size)]).tolist())
                )
                del left[0]

        worker.within_memory(resume)


def _unpacked(packed: NDArray[np.uint8], shape: Sequence[int]) -> NDArray[np.bool_]:
    return np.unpackbits(packed, count=int(np.prod(shape))).reshape(shape).astype(bool)


def _mask(data: Data, region: str, row: int) -> NDArray[np.bool_] | None:
    """None where the image has none, or nothing beside it. Of several findings, the lesion is the first's."""
    if region == LESION:
        mask = data.images.mask(row, int(data.dataset.labels([row])[0].argmax()))
    else:
        mask = data.images.region(row, region)
    return None if mask is None or mask.all() else mask


def marked_images(data: Data) -> Marked:
    """For each region, the test images in which it is hidden. They are drawn evenly over the classes.

    They are not the cohort's, which are mostly chosen for being right.
    """
    for region in data.images.regions:
        if all(_mask(data, region, row) is None for row in data.test.tolist()):
            raise Refusal(
                f'dataset.regions: no test image has a mask of "{region}" that marks a part of it, and only '
                "test images are examined. Give their masks, or leave the region out."
            )
    if data.dataset.task != "classification":
        return {region: {} for region in data.images.regions}
    by_chance = np.array(
        [derive_seed(data.seed, "regions", image) for image in data.images.digests(data.test)]
    )
    classes = data.dataset.labels(data.test).argmax(1)
    rows = data.test[evenly(np.arange(len(data.test)), classes, by_chance)].tolist()

    def marked(region: str) -> dict[int, NDArray[np.uint8]]:
        found = ((row, np.packbits(mask)) for row in rows if (mask := _mask(data, region, row)) is not None)
        return dict(islice(found, MOST_IMAGES))

    return {region: marked(region) for region in [*data.images.regions, *[LESION] * data.images.has_masks]}


class Regions:
    """Those of one model. Its replicates take turns, so that they cost no more than one."""

    def __init__(self, scorings: Sequence[Scoring], marked: Marked) -> None:
        self.scorings, self.marked = scorings, marked
        self.data, self.store = scorings[0].model.data, scorings[0].store
        tested = {s.model: set(s.model.test_rows.tolist()) for s in scorings if s.model.has_network}
        self.trials: dict[tuple[str, int], tuple[Model, Trial]] = {}
        for region, masks in marked.items():
            for (row, mask), pixels in zip(masks.items(), self.data.images.digests([*masks]), strict=True):
                if models := [model for model, rows in tested.items() if row in rows]:
                    seed = derive_seed(self.data.seed, "elsewhere", pixels)
                    model = models[seed % len(models)]
                    key = digest("region", REVISION, model.fingerprint, pixels, mask.tobytes().hex(), seed)
                    self.trials[region, row] = model, Trial(key, row, mask, seed)

    def left(self, model: Model) -> list[Trial]:
        return [t for owner, t in self.trials.values() if owner is model and self.store.get(t.key) is None]

    def tasks(self, advance: Callable[[Model], object]) -> Iterator[tuple[RegionTask, Emit]]:
        for model in (scoring.model for scoring in self.scorings):
            left, keep = self.left(model), partial(self._keep, partial(advance, model))
            for start in range(0, len(left), MOST_A_TASK):
                yield RegionTask(model.finished, left[start : start + MOST_A_TASK]), keep

    def results(self) -> Iterator[Occluded]:
        for region, masks in self.marked.items():
            found = {own.row: own for own in self._in_cohort(region)}
            for row in (row for name, row in self.trials if name == region):
                model, trial = self.trials[region, row]
                area = _unpacked(masks[row], self.data.dataset.shape).mean()
                evidence = found[row].evidence if row in found else None
                found[row] = Occluded(model, region, row, area, evidence, self.store.get(trial.key))
            yield from (found[row] for row in sorted(found))

    def _keep(self, advance: Callable[[], object], result: tuple[str, list[list[float]]]) -> None:
        self.store.put(*result)
        advance()

    def _in_cohort(self, region: str) -> Iterator[Occluded]:
        """From the maps of the first replicate that has the image, as in the rest of a report."""
        explained = {s.row: (scoring, s) for scoring in self.scorings[::-1] for s in scoring.cohort}
        for row, (scoring, sample) in sorted(explained.items()):
            is_lesion = region == LESION
            mask = self.data.images.mask(row, sample.target) if is_lesion else _mask(self.data, region, row)
            if mask is None:
                continue
            stored = scoring.stored_maps(sample)
            maps = {
                e.label: read(stored[e.key])
                for e in scoring.shown
                if e.entry.kind != "control" and e.key in stored
            }
            if parts := evidence_of(maps):
                share = np.mean([part[mask].sum() / part.sum() for part in parts.values()], dtype=float)
                yield Occluded(scoring.model, region, row, mask.mean(), float(share), [])


def regions_of(scorings: Sequence[Scoring], marked: Marked) -> list[Regions]:
    names = dict.fromkeys(scoring.model.name for scoring in scorings)
    return [Regions([s for s in scorings if s.model.name == name], marked) for name in names]
