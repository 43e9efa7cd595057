"""The cohort: the test images that every model explains, and the steps in which it grows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from harness.stages.prediction import Predictions
from harness.suite.schema import CohortSpec
from model_zoo.seeding import derive_seed

FIRST_LOOK = 32
Positions = NDArray[np.int64]


@dataclass(frozen=True)
class Cohort:
    order: Positions
    """Positions in the test split, in the order in which they join. The first stays under any limit."""
    classes: NDArray[np.int64]
    """Each test image's class; for multilabel, its first finding."""
    targets: dict[str, dict[int, int]]
    """For each network, by position, the class that it explains. A fold has only its own images."""
    looks: list[int]
    """The sizes at which a growing cohort's verdicts are looked at. Empty for a fixed limit."""
    eligible: int
    without_label: int

    @property
    def positions(self) -> Positions:
        return np.sort(self.order)

    @property
    def labels(self) -> NDArray[np.int64]:
        return self.classes[self.positions]

    def steps(self) -> list[Self]:
        """The cohort as it is at each look."""
        return [replace(self, order=self.order[:size]) for size in self.looks] or [self]


def select_cohort(
    spec: CohortSpec,
    ids: Sequence[str],
    labels: NDArray[np.bool_],
    predictions: Mapping[str, Predictions],
    seed: int,
    groups: Sequence[str] = (),
) -> Cohort:
    """Of the test split with these ids, labels and patients."""
    eligible, classes, margins = np.any(labels, axis=1), labels.argmax(1), np.full(len(ids), np.inf)
    right = {
        name: (p.card.decisions(p.logits).numpy() == labels[p.positions]).all(1)
        for name, p in predictions.items()
    }
    for name, predicted in predictions.items() if spec.select != "all" else ():
        eligible[predicted.positions] &= right[name]
        margins[predicted.positions] = np.minimum(margins[predicted.positions], _margins(predicted, labels))
    if predictions:  # Of folds, there may be only some.
        eligible &= np.isin(np.arange(len(ids)), np.concatenate([p.positions for p in predictions.values()]))
    if not eligible.any():
        raise ValueError(_why_empty(right, predictions, labels))
    by_chance = np.array([derive_seed(seed, "cohort", image) for image in ids])
    order = _evenly(
        np.flatnonzero(eligible), classes, -margins if spec.select == "most_confident" else by_chance
    )
    order, looks = (
        _by_patient(order, groups or ids, spec.ceiling) if spec.limit == "auto" else (order[: spec.limit], [])
    )
    targets = {
        name: dict(
            zip(
                p.positions.tolist(),
                (classes[p.positions] if spec.target == "label" else _predicted(p)).tolist(),
                strict=True,
            )
        )
        for name, p in predictions.items()
    }
    return Cohort(order, classes, targets, looks, int(eligible.sum()), int((~labels.any(1)).sum()))


def _evenly(candidates: Positions, classes: NDArray[np.int64], priority: NDArray) -> Positions:
    """Every class's first image, then every class's second, and so on: a larger limit only adds images."""
    table = pd.DataFrame({"class": classes[candidates], "priority": priority[candidates]}, index=candidates)
    table["round"] = table.groupby("class")["priority"].rank(method="first")
    return table.sort_values(["round", "priority"], kind="stable").index.to_numpy()


def _by_patient(order: Positions, groups: Sequence[str], ceiling: int) -> tuple[Positions, list[int]]:
    """Each patient's images join with the first of them. The looks double, and end with a whole patient."""
    patients = pd.factorize(np.asarray(groups, dtype=object)[order])[0]
    ends = np.cumsum(np.bincount(patients))
    aims = np.minimum(FIRST_LOOK * 2 ** np.arange(ceiling.bit_length()), min(ceiling, len(order)))
    looks = np.unique(ends[np.searchsorted(ends, aims)]).tolist()
    return order[np.argsort(patients, kind="stable")][: looks[-1]], looks


def _margins(predicted: Predictions, labels: NDArray[np.bool_]) -> NDArray[np.float64]:
    """By how much probability the right answer leads; for multilabel, on the closest label."""
    card, logits, positions = predicted
    p, truth = card.probabilities(logits.double()), torch.tensor(labels[positions])
    if card.multilabel:
        return torch.where(truth, 2 * p - 1, 1 - 2 * p).amin(1).numpy()
    return ((p * truth).sum(1) - p.masked_fill(truth, 0).amax(1)).numpy()


def _predicted(predicted: Predictions) -> NDArray[np.int64]:
    """For multilabel, the first predicted finding, or the likeliest where none is predicted."""
    decisions = predicted.card.decisions(predicted.logits).numpy()
    return np.where(decisions.any(1), decisions.argmax(1), predicted.logits.numpy().argmax(1))


def _why_empty(
    right: Mapping[str, NDArray[np.bool_]], predictions: Mapping[str, Predictions], labels: NDArray[np.bool_]
) -> str:
    labelled = np.any(labels, axis=1)
    if not labelled.any():
        return "no test image has a finding to explain. Check the labels of the test split."
    counts = ", ".join(
        f"{name} {int(hits[labelled[predictions[name].positions]].sum())}" for name, hits in right.items()
    )
    return (
        f"empty, since no test image is right for every model (right, of {int(labelled.sum())}: {counts}). "
        "Train for longer, drop the weakest model, or set cohort.select: all. The trained models are kept."
    )
