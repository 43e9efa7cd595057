"""A model's logits on the test split."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness import progress
from harness.models import Model
from harness.refusal import Refusal
from harness.store import digest
from harness.work.bench import Pool
from harness.work.predicting import Predict
from model_zoo import Card
from model_zoo.task_scores import task_scores

IMAGES_A_TASK = 2048
ONE_SIDED_95 = 1.645


def stored_logits(model: Model) -> dict[str, bytes | None]:
    """For each different test image, by its key."""
    return {key: model.store.get_bytes(key) for key in _keys(model)}


def _keys(model: Model) -> list[str]:
    images = model.study.images.digests(model.study.ordered("test"))
    return [digest("logits", model.fingerprint, image) for image in images]


def predict_on_test(models: Iterable[Model], pool: Pool) -> None:
    """Store the logits that are missing."""
    missing = {model: _missing(model) for model in models}

    def keep(model: Model, result: tuple[str, bytes]) -> None:
        model.store.put_bytes(*result)
        bar.update()

    with progress.bar("Testing", sum(map(len, missing.values())), "image") as bar:
        pool.run(
            (Predict(model.finished, dict(rows[start : start + IMAGES_A_TASK])), partial(keep, model))
            for model, rows in missing.items()
            for start in range(0, len(rows), IMAGES_A_TASK)
        )


def _missing(model: Model) -> list[tuple[str, int]]:
    stored, rows = (
        stored_logits(model),
        dict(zip(_keys(model), model.study.ordered("test").tolist(), strict=True)),
    )
    return [(key, row) for key, row in rows.items() if stored[key] is None]


def logits_on_test(model: Model) -> Tensor:
    """From the store, in the order of `study.ordered("test")`."""
    stored = stored_logits(model)
    return torch.from_numpy(np.stack([np.frombuffer(stored[key] or b"", "<f4") for key in _keys(model)]))


def refuse_if_lucky(model: Model, logits: Tensor) -> None:
    """A wrong class order or normalisation still gets some images right, and they would make a cohort."""
    study = model.study
    labels = study.dataset.labels(study.ordered("test"))
    name, score, chance, error = _against_chance(model.facts.card, logits, labels)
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
