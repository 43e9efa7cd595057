"""A model's logits on its test images, its task scores, and the refusal of one that is right only by luck."""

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
from model_zoo import Card
from model_zoo.training.loop import predict
from reports.statistics.task import score_task

IMAGES_A_TASK = 2048
ONE_SIDED_95 = 1.645


class Predictions(NamedTuple):
    card: Card
    logits: Tensor
    positions: NDArray[np.int64]
    """Of these images in the test split. A fold has only its own."""


@dataclass(frozen=True)
class PredictTask:
    source: ModelSource
    rows: dict[str, int]
    """By the key of their logits."""

    def __call__(self, worker: WorkerContext, emit: Emit) -> None:
        """Emits each key with its logits' bytes."""
        classifier, left = worker.classifier(self.source), list(self.rows)

        def resume() -> None:
            while keys := left[: worker.batch_size]:
                examples = worker.data.examples(np.array([self.rows[key] for key in keys]))
                logits = predict(classifier, examples, len(keys))
                if not logits.isfinite().all():
                    raise Refusal(f"{self.source.place}: its logits are not finite. Check its weights.")
                for key, values in zip(keys, logits.numpy(), strict=True):
                    emit((key, values.astype("<f4").tobytes()))
                del left[: len(keys)]

        worker.within_memory(resume)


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
    logits = np.stack([np.frombuffer(model.store.get_bytes(key) or b"", "<f4") for key in _keys(model)])
    return Predictions(model.facts.card, torch.from_numpy(logits), model.test_positions)


def task_scores(card: Card, logits: Tensor, labels: NDArray[np.bool_]) -> dict[str, float]:
    """Accuracy, balanced accuracy, F1 and AUC, as `score_task` defines them."""
    # Float32 probabilities saturate, and the ties would lower the AUC.
    probabilities = card.probabilities(logits.double()).numpy()
    scores = score_task(labels, card.decisions(logits).numpy(), probabilities, card.multilabel)
    return {name: score.value for name, score in scores.items()}


def refuse_if_lucky(model: Model) -> None:
    """A wrong class order or normalisation still gets some images right, and they would make a cohort."""
    (card, logits, _), labels = stored_predictions(model), model.data.dataset.labels(model.test_rows)
    name, score, chance, error = _against_chance(card, logits, labels)
    # A handful of images cannot show significance; there, halfway to perfect is enough.
    if score <= chance + min(ONE_SIDED_95 * error, (1 - chance) / 2 - 1e-9) + 1e-12:
        raise Refusal(
            f"{model.place}: no better than chance on the {len(labels)} test images "
            f"({name} {score:.2f}, chance {chance:.2f}). Check the order of dataset.classes, and the model's "
            "`mean`, `std` and dataset.size. To explain it as it is, set cohort.select: all."
        )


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
