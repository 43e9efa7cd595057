"""A model's answers on its test images, its task scores, and the refusal of one that is only lucky."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness import progress
from harness.digests import digest
from harness.execution.model_source import ModelSource
from harness.execution.pool import Emit, Pool, WorkerContext
from harness.refusal import Refusal
from harness.stages.models import Model
from harness.stages.overlap import Overlaps, packed
from model_zoo import Card, Classifier
from model_zoo.training.loop import Examples, predict
from reports.statistics.task import score_task, score_values

IMAGES_A_TASK = 2048
ONE_SIDED_95 = 1.645


class Predictions(NamedTuple):
    card: Card
    logits: Tensor
    """A regression's values. A segmentation has `overlaps` in their place."""
    positions: NDArray[np.int64]
    """Of these images in the test split. A fold has only its own."""
    overlaps: Overlaps | None = None


@dataclass(frozen=True)
class PredictTask:
    source: ModelSource
    rows: dict[str, int]
    """By the key of their logits."""

    def __call__(self, worker: WorkerContext, emit: Emit) -> None:
        """Emits each key with its answer's bytes."""
        classifier, left = worker.classifier(self.source), list(self.rows)

        def resume() -> None:
            while keys := left[: worker.batch_size]:
                examples = worker.data.examples(np.array([self.rows[key] for key in keys]))
                for result in zip(keys, self._answers(classifier, examples), strict=True):
                    emit(result)
                del left[: len(keys)]

        worker.within_memory(resume)

    @torch.no_grad()
    def _answers(self, classifier: Classifier, examples: Examples) -> list[bytes]:
        count, segments = len(examples.labels), classifier.card.task == "segmentation"
        if segments:
            logits = classifier.unsummed(examples.images(np.arange(count)))
        else:
            logits = predict(classifier, examples, count)
        if not logits.isfinite().all():
            raise Refusal(f"{self.source.place}: its logits are not finite. Check its weights.")
        if segments:
            return [*map(packed, classifier.card.segmented(logits).cpu().numpy())]
        return [values.astype("<f4").tobytes() for values in logits.numpy()]


def predict_on_test(models: Iterable[Model], pool: Pool) -> None:
    """Store the logits that are missing."""
    missing = {model: list(untested(model).items()) for model in models}

    def keep(model: Model, result: tuple[str, bytes]) -> None:
        model.store.put_bytes(*result)
        bar.update()

    with progress.bar("Testing", sum(map(len, missing.values())), "image") as bar:
        pool.run(
            (PredictTask(model.finished, dict(rows[start : start + IMAGES_A_TASK])), partial(keep, model))
            for model, rows in missing.items()
            for start in range(0, len(rows), IMAGES_A_TASK)
        )


def _keys(model: Model) -> list[str]:
    return [
        digest("logits", model.fingerprint, image) for image in model.data.images.digests(model.test_rows)
    ]


def untested(model: Model) -> dict[str, int]:
    """The rows whose logits are not stored, by their key."""
    rows = zip(_keys(model), model.test_rows.tolist(), strict=True) if model.has_network else ()
    return {key: row for key, row in rows if model.store.get_bytes(key) is None}


def stored_predictions(model: Model) -> Predictions:
    card, stored = model.facts.card, [model.store.get_bytes(key) or b"" for key in _keys(model)]
    if card.task == "segmentation":
        overlaps = Overlaps.of(stored, model.data, model.test_rows.tolist())
        return Predictions(card, torch.empty(len(stored), 0), model.test_positions, overlaps)
    logits = np.stack([np.frombuffer(content, "<f4") for content in stored])
    return Predictions(card, torch.from_numpy(logits), model.test_positions)


def task_scores(card: Card, logits: Tensor, labels: NDArray[np.bool_]) -> dict[str, float]:
    """Accuracy, balanced accuracy, F1 and AUC, as `score_task` defines them."""
    # Float32 probabilities saturate, and the ties would lower the AUC.
    probabilities = card.probabilities(logits.double()).numpy()
    scores = score_task(labels, card.decisions(logits).numpy(), probabilities, card.multilabel)
    return {name: score.value for name, score in scores.items()}


def refuse_if_lucky(model: Model) -> None:
    """A wrong class order or normalisation still gets some images right, and they would make a cohort."""
    predicted, dataset = stored_predictions(model), model.data.dataset
    if predicted.overlaps:
        name, score, chance, error = _dice_against_chance(predicted.overlaps, math.prod(dataset.shape))
    elif dataset.task == "regression":
        name, score, chance, error = _r_against_chance(predicted.logits, dataset.values(model.test_rows))
    else:
        labels = dataset.labels(model.test_rows)
        name, score, chance, error = _against_chance(predicted.card, predicted.logits, labels)
    # A handful of images cannot show significance; there, halfway to perfect is enough.
    if score <= chance + min(ONE_SIDED_95 * error, (1 - chance) / 2 - 1e-9) + 1e-12:
        what = "the labels" if dataset.task == "regression" else "the order of dataset.classes"
        raise Refusal(
            f"{model.place}: no better than chance on the {len(predicted.logits)} test images "
            f"({name} {score:.2f}, chance {chance:.2f}). Check {what}, and the model's "
            "`mean`, `std` and dataset.size. A model also fails so on images that lack its shortcut. To "
            "explain it as it is, set cohort.select: all."
        )


def _dice_against_chance(overlaps: Overlaps, pixels: int) -> tuple[str, float, float, float]:
    """Chance is what marking every pixel gets, which no other blind guess beats. NaN without masks."""
    marked = overlaps.marked[overlaps.marked > 0]
    if not len(marked):
        return "Dice", math.nan, 0, 0
    return "Dice", float(np.nanmean(overlaps.dice)), float(np.mean(2 * marked / (marked + pixels))), 0


def _r_against_chance(values: Tensor, labels: NDArray[np.float64]) -> tuple[str, float, float, float]:
    """NaN where the labels cannot show a correlation. One answer for all images has none."""
    found = score_values(labels, values[:, 0].double().numpy())["correlation"].value
    can_show = len(labels) > 2 and np.ptp(labels) > 0
    return "correlation", np.nan_to_num(found) if can_show else math.nan, 0, max(len(labels) - 1, 1) ** -0.5


def _against_chance(card: Card, logits: Tensor, labels: NDArray[np.bool_]) -> tuple[str, float, float, float]:
    """A score, with its mean and standard error if the outputs had nothing to do with the images."""
    scores, counts = task_scores(card, logits, labels), labels.sum(0)
    if card.multilabel:
        counts = counts[(counts > 0) & (counts < len(labels))]
        variances = (len(labels) + 1) / (12 * counts * (len(labels) - counts))
        return "AUC", scores["auc"], 0.5, math.sqrt(variances.sum()) / max(len(counts), 1)
    present = counts > 0
    shares = (
        card.decisions(logits).numpy().mean(0)[present] if present.sum() > 1 else np.array([1 / len(counts)])
    )
    error = math.sqrt((shares * (1 - shares) / counts[present]).sum()) / len(shares)
    return "balanced accuracy", scores["balanced_accuracy"], float(shares.mean()), error
