"""A classifier's task scores, from its logits."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from model_zoo import Card
from reports.statistics.task import score_task


def task_scores(card: Card, logits: Tensor, labels: NDArray[np.bool_]) -> dict[str, float]:
    """Accuracy, balanced accuracy, F1 and AUC, as `score_task` defines them."""
    # Float32 probabilities saturate, and the ties would lower the AUC.
    probabilities = card.probabilities(logits.double()).numpy()
    scores = score_task(labels, card.decisions(logits).numpy(), probabilities, card.multilabel)
    return {name: score.value for name, score in scores.items()}
