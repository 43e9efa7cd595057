"""The cohort: the test images that are explained, the same for every model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.suite.schema import CohortSpec
from model_zoo import Card
from model_zoo.seeding import derive_seed

Outputs = Mapping[str, tuple[Card, Tensor]]
"""Each model's card and test logits."""


@dataclass(frozen=True)
class Cohort:
    positions: NDArray[np.int64]
    """In the test split."""
    labels: NDArray[np.int64]
    """Each image's class; for multilabel, its first finding."""
    targets: dict[str, NDArray[np.int64]]
    """The class that each model explains."""
    eligible: int
    without_label: int
    first: int
    """The position of the image that was chosen first, and so stays under any limit."""


def select_cohort(
    spec: CohortSpec, ids: Sequence[str], labels: NDArray[np.bool_], outputs: Outputs, seed: int
) -> Cohort:
    eligible = labels.any(1)
    right = {
        name: (card.decisions(logits).numpy() == labels).all(1) for name, (card, logits) in outputs.items()
    }
    if spec.select != "all":
        eligible = eligible & np.all(list(right.values()), axis=0)
    if not eligible.any():
        raise ValueError(_why_empty(right, labels))
    if spec.select == "most_confident":
        priority = -np.min([_margins(card, logits, labels) for card, logits in outputs.values()], axis=0)
    else:
        priority = np.array([derive_seed(seed, "cohort", image) for image in ids])
    classes = labels.argmax(1)
    chosen = _evenly(np.flatnonzero(eligible), classes, priority, spec.limit)
    positions = np.sort(chosen)
    targets = {
        name: classes[positions] if spec.target == "label" else _predicted(card, logits[positions])
        for name, (card, logits) in outputs.items()
    }
    counts = int(eligible.sum()), int((~labels.any(1)).sum())
    return Cohort(positions, classes[positions], targets, *counts, first=int(chosen[0]))


def _evenly(
    candidates: NDArray[np.int64], classes: NDArray[np.int64], priority: NDArray, limit: int
) -> NDArray[np.int64]:
    """Every class's first image, then every class's second, and so on: a larger limit only adds images."""
    table = pd.DataFrame({"class": classes[candidates], "priority": priority[candidates]}, index=candidates)
    table["round"] = table.groupby("class")["priority"].rank(method="first")
    return table.sort_values(["round", "priority"], kind="stable").index[:limit].to_numpy()


def _margins(card: Card, logits: Tensor, labels: NDArray[np.bool_]) -> NDArray[np.float64]:
    """By how much probability the right answer leads; for multilabel, on the closest label."""
    p, truth = card.probabilities(logits.double()), torch.tensor(labels)
    if card.multilabel:
        return torch.where(truth, 2 * p - 1, 1 - 2 * p).amin(1).numpy()
    return ((p * truth).sum(1) - p.masked_fill(truth, 0).amax(1)).numpy()


def _predicted(card: Card, logits: Tensor) -> NDArray[np.int64]:
    """For multilabel, the first predicted finding, or the likeliest where none is predicted."""
    decisions = card.decisions(logits).numpy()
    return np.where(decisions.any(1), decisions.argmax(1), logits.numpy().argmax(1))


def _why_empty(right: Mapping[str, NDArray[np.bool_]], labels: NDArray[np.bool_]) -> str:
    labelled = labels.any(1)
    if not labelled.any():
        return "no test image has a finding to explain. Check the labels of the test split."
    counts = ", ".join(f"{name} {int(hits[labelled].sum())}" for name, hits in right.items())
    return (
        f"empty, since no test image is right for every model (right, of {int(labelled.sum())}: {counts}). "
        "Train for longer, drop the weakest model, or set cohort.select: all. The trained models are kept."
    )
