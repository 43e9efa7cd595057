"""A model's decisive patches: which test images give and take them, and keeping what pasting shows."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.digests import digest
from harness.evaluation.likeness import appearance, clusters_by_likeness
from harness.evaluation.patches import HOSTS, Pasted, paste_strongest, window_at
from harness.evaluation.samples import Sample, as_images
from harness.execution.model_source import ModelSource
from harness.execution.pool import Emit, WorkerContext
from harness.stages.models import Model
from harness.stages.prediction import Predictions
from harness.stages.reading import replicates_by_model
from harness.study import Study
from model_zoo.seeding import derive_seed
from reports.statistics.intervals import MIN_GROUPS
from reports.statistics.patches import DECISIVE, FIRST_LOOK
from reports.statistics.scores import group_names

REVISION = 3
"""Raise it when the same images come to give another patch, or other flips."""
MOST_A_CLASS, FEWEST_A_CLASS, MOST_A_MODEL = 80, 24, 240
MOST_CLASSES = 20
MOST_A_TASK = 20


class Trial(NamedTuple):
    """An image that a network gives to a class, and the rows of images that it does not."""

    key: str
    sample: Sample
    hosts: list[int]


class Patch(NamedTuple):
    model: Model
    sample: Sample
    pasted: Pasted
    pixels: NDArray
    """(*size, C), in [0, 1]."""
    cluster: int

    @property
    def picture(self) -> NDArray[np.uint8]:
        """Eight-bit RGB: of a volume its most varied slice, and of channels that are no colours the mean."""
        plane = self.pixels
        if plane.ndim > 3:
            plane = max(np.moveaxis(plane, int(np.argmin(plane.shape[:-1])), 0), key=np.std)
        if plane.shape[-1] != 3 or self.pixels.ndim > 3:
            plane = plane.mean(-1, keepdims=True).repeat(3, -1)
        return (255 * plane.clip(0, 1)).round().astype(np.uint8)


@dataclass(frozen=True)
class PatchTask:
    source: ModelSource
    trials: list[Trial]

    def __call__(self, worker: WorkerContext, emit: Emit) -> None:
        """Emits each trial's key with its result."""
        classifier, data, left = worker.classifier(self.source), worker.data, list(self.trials)

        def resume() -> None:
            while left:
                key, sample, hosts = left[0]
                probe = data.samples.probe(classifier, [sample], worker.batch_size)
                others = as_images(data.images.pixels(hosts), classifier.device)
                emit((key, paste_strongest(probe, sample.target, others)))
                del left[0]

        worker.within_memory(resume)


def patches_a_class(classes: int) -> int:
    return int(np.clip(MOST_A_MODEL // max(classes, 1), FEWEST_A_CLASS, MOST_A_CLASS))


class Patches:
    """Those of one model. Its replicates share the images among them, so that they cost no more than one.

    They come from the whole test split: a cohort of 32 has too few to show a mark on a third of a class.
    """

    def __init__(self, replicates: Sequence[Model], predictions: Mapping[str, Predictions]) -> None:
        self.data, self.store, self.seed = replicates[0].data, replicates[0].store, replicates[0].suite.seed
        self._labels = self.data.dataset.labels(self.data.test)
        self._groups = group_names(self.data.dataset.table.iloc[self.data.test]).to_numpy()
        self._digests = self.data.images.digests(self.data.test)
        self._decisions = {
            model: (own := predictions[model.label]).card.decisions(own.logits).numpy()
            for model in replicates
        }
        self.replicates = replicates
        self._by_class: dict[int, list[tuple[Model, Trial]]] = {}
        for model, position, target in self._sources():
            if hosts := self._hosts(model, position, target):
                sample = self.data.samples.of([int(self.data.test[position])], [target])[0]
                others = [self._digests[host] for host in hosts]
                key = digest("patch", REVISION, model.fingerprint, sample.pixels, sample.seed, target, others)
                trial = Trial(key, sample, self.data.test[hosts].tolist())
                self._by_class.setdefault(target, []).append((model, trial))

    def left(self, model: Model, most: int = MOST_A_CLASS) -> list[Trial]:
        """Among each class's first `most`. A class counts in full until its first look is done."""
        wanted = (entry for target in self._by_class for entry in self._wanted(target)[:most])
        return [trial for owner, trial in wanted if owner is model and self.store.get(trial.key) is None]

    def tasks(self, most: int, advance: Callable[[Model], object]) -> Iterator[tuple[PatchTask, Emit]]:
        for model in self.replicates:
            left, keep = self.left(model, most), partial(self._keep, partial(advance, model))
            for start in range(0, len(left), MOST_A_TASK):
                yield PatchTask(model.finished, left[start : start + MOST_A_TASK]), keep

    def results(self) -> Iterator[Patch]:
        for target in sorted(self._by_class):
            own = [self._patch(*entry) for entry in self._wanted(target)]
            clusters = clusters_by_likeness(np.stack([appearance(patch.pixels) for patch in own]))
            patches = (patch._replace(cluster=c) for patch, c in zip(own, clusters.tolist(), strict=True))
            yield from sorted(patches, key=lambda patch: patch.cluster)

    def _wanted(self, target: int) -> list[tuple[Model, Trial]]:
        trials = self._by_class[target]
        stored = (self.store.get(trial.key) for _, trial in trials[:FIRST_LOOK])
        is_quiet = all(found is not None and Pasted(*found).excess <= DECISIVE for found in stored)
        return trials[:FIRST_LOOK] if is_quiet else trials

    def _keep(self, advance: Callable[[], object], result: tuple[str, Pasted]) -> None:
        self.store.put(*result)
        advance()

    def _patch(self, model: Model, trial: Trial) -> Patch:
        pasted, image = Pasted(*self.store.get(trial.key)), self.data.images.pixels([trial.sample.row])[0]
        pixels = image[window_at(pasted.start, image.shape[:-1])]
        return Patch(model, trial.sample, pasted, pixels / (255 if pixels.dtype == np.uint8 else 1), 0)

    def _sources(self) -> list[tuple[Model, int, int]]:
        """A network, an image and a class that it predicts there. Each patient's first image comes first."""
        found = [
            (
                model,
                position,
                target,
                derive_seed(self.seed, "patch", self._digests[position], model.replicate),
            )
            for model, decisions in self._decisions.items()
            for at, target in np.argwhere(decisions).tolist()
            for position in [int(model.test_positions[at])]
        ]
        rows = pd.DataFrame(found, columns=["model", "position", "target", "chance"]).sort_values("chance")
        rows = rows.drop_duplicates(["position", "target"])
        rows["turn"] = rows.groupby([rows["target"], self._groups[rows["position"].to_numpy(int)]]).cumcount()
        patients = Counter(sorted(rows.loc[rows["turn"] == 0, "target"]))
        classes = [target for target, count in patients.most_common(MOST_CLASSES) if count >= MIN_GROUPS]
        rows = rows[rows["target"].isin(classes)].sort_values("turn", kind="stable")
        rows = rows.groupby("target").head(patches_a_class(len(classes)))
        return list(rows[["model", "position", "target"]].itertuples(index=False, name=None))

    def _hosts(self, model: Model, source: int, target: int) -> list[int]:
        """Other patients' images that neither have the class nor are given it. Each patch draws its own."""
        positions = model.test_positions
        is_free = ~self._decisions[model][:, target] & ~self._labels[positions, target]
        free = positions[is_free & (self._groups[positions] != self._groups[source])]
        stream = np.random.default_rng(derive_seed(self.seed, "hosts", self._digests[source], target))
        return stream.choice(free, min(HOSTS, len(free)), replace=False).tolist()


def patches_status(study: Study) -> Literal["examined", "off", "not_applicable"]:
    if study.data.dataset.task != "classification":
        return "not_applicable"
    return "examined" if study.suite.patches else "off"


def patches_of(
    study: Study, models: Sequence[Model], predictions: Mapping[str, Predictions]
) -> list[Patches]:
    examined = [model for model in models if model.has_network and patches_status(study) == "examined"]
    return [Patches(replicates, predictions) for replicates in replicates_by_model(examined).values()]
