"""How well a classifier does its task."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from model_zoo.card import Card


def task_scores(card: Card, logits: Tensor, labels: NDArray[np.bool_]) -> dict[str, float]:
    """Accuracy, balanced accuracy, macro F1 and macro one-against-the-rest AUC; NaN where undefined.

    For multilabel, accuracy is the share of images with every label right, and balanced accuracy is the
    mean accuracy over labels. A class counts for the AUC if there are images with and without it.
    """
    from sklearn.metrics import roc_auc_score

    decisions = card.decisions(logits).numpy()
    hits, actual, predicted = (decisions & labels).sum(0), labels.sum(0), decisions.sum(0)
    present, seen = actual > 0, actual + predicted > 0
    # Float32 probabilities saturate, and the ties would lower the AUC.
    probabilities = card.probabilities(logits.double()).numpy()
    ranked = np.flatnonzero(present & (actual < len(labels)))
    return {
        "accuracy": _mean((decisions == labels).all(1)),
        "balanced_accuracy": _mean(
            decisions == labels if card.multilabel else hits[present] / actual[present]
        ),
        "f1": _mean(2 * hits[seen] / (actual + predicted)[seen]),
        "auc": _mean(np.array([roc_auc_score(labels[:, c], probabilities[:, c]) for c in ranked])),
    }


def _mean(values: NDArray[np.generic]) -> float:
    return float(values.mean()) if values.size else float("nan")
