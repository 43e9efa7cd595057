"""Refuse a given model whose right answers are luck."""

import math

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from harness.models import Model
from harness.refusal import Refusal
from harness.task_scores import task_scores
from model_zoo import Card

ONE_SIDED_95 = 1.645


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
