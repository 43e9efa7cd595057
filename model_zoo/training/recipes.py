"""How each kind of network trains: optimiser, schedule and loss."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from model_zoo.classifier import Classifier

WARM_UP = 0.05
PAIR_WEIGHT = 0.1
STEP_EPOCHS = 20
CLIP_FACTOR = 0.01
REVISION = 1
"""Raise it when the same recipe comes to give other weights, so that stored ones are trained again."""


@dataclass(frozen=True)
class Recipe:
    epochs: int = 100
    batch_size: int = 32
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    patience: int = 20
    """Training stops after this many epochs without a better validation F1."""
    augment: bool = True
    class_weights: bool = False
    schedule: Literal["cosine", "step"] = "cosine"
    """A warm-up and then a cosine, or a tenth of the rate every 20 epochs."""
    pairs: bool = False
    """CI-Net's way: random pairs, and AMSGrad."""
    mixed_precision: bool | None = None
    """Whether forward passes are in bfloat16. None takes the device's fastest arithmetic that suits."""

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides the weights. The device is left out, and so is the arithmetic that it chooses."""
        return {name: value for name, value in asdict(self).items() if name != "mixed_precision" or value}

    def optimiser(self, classifier: Classifier) -> torch.optim.Optimizer:
        return torch.optim.Adam(
            classifier.parameters(),
            self.learning_rate,
            weight_decay=self.weight_decay,
            amsgrad=self.pairs,
            fused=True,
        )

    def rate(self, epoch: float) -> float:
        """The learning rate this many epochs into the training."""
        if self.schedule == "step":
            return self.learning_rate * 0.1 ** (epoch // STEP_EPOCHS)
        done = epoch / self.epochs
        if done < WARM_UP:
            return self.learning_rate * done / WARM_UP
        return self.learning_rate * (1 + math.cos(math.pi * (done - WARM_UP) / (1 - WARM_UP))) / 2

    def loss(self, classifier: Classifier, images: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """`weights` holds each class's weight."""
        if not self.pairs:
            return classification_loss(classifier, classifier(images), labels, weights)
        # The batch is in random order, so each image's neighbour is a random partner.
        encoded, partner_labels, network = classifier.encode(images), labels.roll(1, 0), classifier.network
        first, second, same = network.body(encoded, encoded.roll(1, 0))
        return (
            classification_loss(classifier, network.logits(first), labels, weights)
            + classification_loss(classifier, network.logits(second), partner_labels, weights)
            + PAIR_WEIGHT * functional.cross_entropy(same, (labels == partner_labels).all(1).long())
        )


def recipe_for(arch: str, *, from_scratch: bool, **settings: Any) -> Recipe:
    if arch in ("cinet", "bcos_cinet"):
        return replace(Recipe(learning_rate=1e-4, weight_decay=1e-4, schedule="step", pairs=True), **settings)
    return replace(Recipe(learning_rate=1e-3 if from_scratch else 1e-4), **settings)


def classification_loss(classifier: Classifier, logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    card, targets = classifier.card, labels.float()
    if card.multilabel:
        return functional.binary_cross_entropy_with_logits(logits, targets, pos_weight=weights)
    if card.link == "softmax":
        return functional.cross_entropy(logits, targets, weight=weights)
    image_weights = (targets * weights).sum(1, keepdim=True)
    if card.is_bcos and len(card.classes) > 2:
        # With the fixed bias, 1/C is what no evidence gives: other classes are not pushed below that.
        targets = targets.clamp(min=1 / len(card.classes))
    return functional.binary_cross_entropy_with_logits(logits, targets, weight=image_weights)


def balancing_weights(labels: Tensor, *, multilabel: bool) -> Tensor:
    """Weights that make each class count alike; for multilabel, its positives like its negatives."""
    counts = labels.sum(0).clamp(min=1)
    return (
        (len(labels) - counts).clamp(min=1) / counts if multilabel else len(labels) / (len(counts) * counts)
    )
