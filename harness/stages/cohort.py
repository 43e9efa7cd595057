"""The cohort: the test images that every model explains, and the steps in which it grows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from harness.refusal import Refusal, refusing
from harness.stages.prediction import Predictions
from harness.study import Study
from harness.suite.schema import CohortSpec
from model_zoo.seeding import derive_seed
from model_zoo.spelling import require_among

FIRST_LOOK = 32
NO_FINDING = -1
Positions = NDArray[np.int64]


@dataclass(frozen=True)
class Cohort:
    order: Positions
    """Positions in the test split, in the order in which they join. The first stays under any limit."""
    classes: NDArray[np.int64]
    """Each test image's class; for multilabel, its first finding, or the named one, or `NO_FINDING`."""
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
    card = next((predicted.card for predicted in predictions.values()), None)
    named = card.classes.index(spec.target) if card and spec.names_a_class else None
    # Of several findings, only the named one counts.
    judged = [named] if card and card.multilabel and named is not None else list(range(labels.shape[1]))
    has_label = np.asarray(labels[:, judged].any(1))
    classes = np.where(has_label, np.take(judged, labels[:, judged].argmax(1)), NO_FINDING)
    mistaken, right = np.zeros(labels.shape, bool), {}
    for name, p in predictions.items():
        errors = p.card.decisions(p.logits).numpy() != labels[p.positions]
        mistaken[p.positions] |= errors
        right[name] = ~errors[:, judged].any(1)
    # A wrong image's first finding may well be one that the model gets right.
    by_mistake = bool(card and card.multilabel) and spec.select == "wrong" and named is None
    if by_mistake:
        classes = mistaken.argmax(1)
    # A finding that the model only imagines is a failure too, but there is no label to explain.
    needs_label = spec.select != "wrong" and (spec.target == "label" or not spec.images)
    is_right, margins = np.ones(len(ids), bool), np.full(len(ids), np.inf)
    for name, p in predictions.items() if spec.select != "all" else ():
        is_right[p.positions] &= right[name]
        margins[p.positions] = np.minimum(margins[p.positions], _margins(p, labels, judged))
    eligible = (has_label | (not needs_label)) & (~is_right if spec.select == "wrong" else is_right)
    if spec.images:
        eligible &= np.isin(ids, spec.images)
    if predictions:  # Of folds, there may be only some.
        eligible &= np.isin(np.arange(len(ids)), np.concatenate([p.positions for p in predictions.values()]))
    if not eligible.any():
        raise ValueError(_why_empty(spec, right, predictions, has_label))
    by_chance = np.array([derive_seed(seed, "cohort", image) for image in ids])
    order = evenly(
        np.flatnonzero(eligible), classes, -margins if spec.select == "most_confident" else by_chance
    )
    order, looks = (
        _by_patient(order, groups or ids, spec.ceiling) if spec.limit == "auto" else (order[: spec.limit], [])
    )

    def explained(predicted: Predictions) -> NDArray[np.int64]:
        if named is not None:
            return np.full(len(predicted.positions), named)
        return classes[predicted.positions] if spec.target == "label" or by_mistake else _predicted(predicted)

    targets = {
        name: dict(zip(p.positions.tolist(), explained(p).tolist(), strict=True))
        for name, p in predictions.items()
    }
    return Cohort(order, classes, targets, looks, int(eligible.sum()), int((~has_label).sum()) * needs_label)


def check_cohort(study: Study) -> None:
    """Refuse a class or an image that the data set lacks. This needs no model."""
    spec, dataset = study.suite.cohort, study.data.dataset
    with refusing(f"{study.place}: cohort.target"):
        require_among(["label", "predicted", *dataset.classes], spec.target)
    if spec.region == "mask" and not dataset.has_masks:
        raise Refusal(
            f"{study.place}: cohort.region: the test images have no masks. Give them, or remove it."
        )
    if dataset.task == "segmentation" and spec.target == dataset.classes[0]:
        raise Refusal(f'{study.place}: cohort.target: "{spec.target}" is the background. Name another class.')
    if not spec.images:
        return
    table = dataset.table.set_index("image")
    with refusing(f"{study.place}: cohort.images"):
        require_among(table.index, *spec.images)
        for image, split, label in table.loc[list(spec.images), ["split", "label"]].itertuples():
            if split != "test":
                raise ValueError(f'"{image}" is in the {split} split. Only test images are explained.')
            if dataset.multilabel and not label and spec.target == "label" and spec.select != "wrong":
                raise ValueError(
                    f'"{image}" has no finding to explain. Set cohort.target to predicted, or to a class.'
                )


def evenly(candidates: Positions, classes: NDArray[np.int64], priority: NDArray) -> Positions:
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


def _margins(predicted: Predictions, labels: NDArray[np.bool_], judged: list[int]) -> NDArray[np.float64]:
    """By how much probability the right answer leads; for multilabel, on the closest label."""
    card, logits, positions, _ = predicted
    p, truth = card.probabilities(logits.double()), torch.tensor(labels[positions])
    if card.multilabel:
        return torch.where(truth, 2 * p - 1, 1 - 2 * p)[:, judged].amin(1).numpy()
    return ((p * truth).sum(1) - p.masked_fill(truth, 0).amax(1)).numpy()


def _predicted(predicted: Predictions) -> NDArray[np.int64]:
    """For multilabel, the first predicted finding, or the likeliest where none is predicted."""
    decisions = predicted.card.decisions(predicted.logits).numpy()
    return np.where(decisions.any(1), decisions.argmax(1), predicted.logits.numpy().argmax(1))


def _why_empty(
    spec: CohortSpec,
    right: Mapping[str, NDArray[np.bool_]],
    predictions: Mapping[str, Predictions],
    labelled: NDArray[np.bool_],
) -> str:
    if spec.images:
        return f"empty, since `select: {spec.select}` keeps none of cohort.images. Leave out one of the two."
    if spec.select == "wrong":
        return "empty, since no model gets a test image wrong. Choose another cohort.select."
    if not labelled.any():
        finding = f'the finding "{spec.target}"' if spec.names_a_class else "a finding to explain"
        return f"no test image has {finding}. Check the labels of the test split."
    counts = ", ".join(
        f"{name} {int(hits[labelled[predictions[name].positions]].sum())}" for name, hits in right.items()
    )
    return (
        f"empty, since no test image is right for every model (right, of {int(labelled.sum())}: {counts}). "
        "Train for longer, drop the weakest model, or set cohort.select: all. The trained models are kept."
    )
