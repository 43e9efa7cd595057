"""The one training loop. It goes an epoch at a time, and can be stopped and resumed between any two."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from model_zoo.classifier import Classifier
from model_zoo.devices import arithmetic, gains_from_bfloat16, sent
from model_zoo.seeding import derive_seed, seeded_globally
from model_zoo.training.augmentation import random_affine
from model_zoo.training.recipes import CLIP_FACTOR, Recipe, balancing_weights
from model_zoo.weights.files import State, Weights

COPIES_OF_WEIGHTS = 5
"""The weights, their gradients, Adam's two averages, and AMSGrad's maxima or the bfloat16 copy."""


@dataclass(frozen=True)
class Examples:
    labels: NDArray[np.bool_]
    """(images, classes)."""
    images: Callable[[NDArray[np.int64]], Tensor]
    """The images at these positions, RGB in [0, 1], on the classifier's device."""


@dataclass(frozen=True)
class Epoch:
    loss: float
    f1: float


class Diverged(ArithmeticError):
    """The loss, or the output on validation images, is no longer a number."""


@torch.no_grad()
def predict(classifier: Classifier, examples: Examples, batch_size: int) -> Tensor:
    positions = torch.arange(len(examples.labels)).split(batch_size)
    return torch.cat([classifier(examples.images(batch.numpy())) for batch in positions]).cpu()


def read_checkpoint(file: Path) -> dict[str, Any] | None:
    """A training's saved `state_dict`, or None if the file is absent or damaged."""
    try:
        with ZipFile(file) as archive:
            if archive.testzip():  # torch writes checksums, and does not read them.
                return None
        return torch.load(file, map_location="cpu", weights_only=True)
    except Exception:  # Damage shows as errors of many kinds.
        return None


class Training:
    """Keeps the weights of the epoch with the best validation macro F1; of equals, the last."""

    def __init__(
        self, classifier: Classifier, recipe: Recipe, train: Examples, val: Examples, seed: int
    ) -> None:
        self.classifier = classifier
        for name, weight in classifier.network.body.named_parameters():
            weight.requires_grad_(name not in classifier.frozen)
        self.recipe, self.train, self.val, self.seed = recipe, train, val, seed
        self.optimiser = recipe.optimiser(classifier)
        self.history: list[Epoch] = []
        self.in_bfloat16 = recipe.mixed_precision or (
            recipe.mixed_precision is None and gains_from_bfloat16(classifier.eval())
        )
        self.best: State = {}
        self.labels = torch.tensor(train.labels, device=classifier.device)
        self.weights = torch.ones(self.labels.shape[1], device=classifier.device)
        if recipe.class_weights:
            self.weights = balancing_weights(self.labels, multilabel=classifier.card.multilabel)

    @property
    def batches(self) -> int:
        """An epoch's batches are of even size, since batch norm cannot train on one image."""
        return max(1, min(math.ceil(len(self.labels) / self.recipe.batch_size), len(self.labels) // 2))

    @property
    def finished(self) -> bool:
        scores = [epoch.f1 for epoch in self.history]
        since_best = len(scores) - 1 - scores.index(max(scores)) if scores else 0
        return len(scores) >= self.recipe.epochs or since_best >= self.recipe.patience

    def begin(self) -> None:
        """Switch to training. A norm that the user froze also keeps its statistics."""
        for module in self.classifier.train().modules():
            weights = list(module.parameters(recurse=False))
            if hasattr(module, "running_var") and weights and not any(w.requires_grad for w in weights):
                module.eval()

    def run_epoch(self, on_batch: Callable[[int], object] = id) -> Epoch:
        """`on_batch` is told how many images each batch had."""
        self.begin()
        losses = []
        # Each epoch has its own random stream, so a resumed training draws what an unbroken one does.
        with seeded_globally(derive_seed(self.seed, "epoch", len(self.history)), self.classifier.device):
            for i, batch in enumerate(torch.randperm(len(self.labels)).tensor_split(self.batches)):
                losses.append(self.step(batch, len(self.history) + (i + 0.5) / self.batches))
                on_batch(len(batch))
        logits = predict(self.classifier.eval(), self.val, self.recipe.batch_size)
        loss = torch.stack(losses).mean().item()
        if not math.isfinite(loss) or not logits.isfinite().all():
            raise Diverged(f"training diverged in epoch {len(self.history) + 1}. Lower `learning_rate`.")
        epoch = Epoch(loss, macro_f1(self.val.labels, self.classifier.card.decisions(logits).numpy()))
        if all(epoch.f1 >= earlier.f1 for earlier in self.history):
            self.best = {
                k: v.to("cpu", copy=True) for k, v in self.classifier.network.body.state_dict().items()
            }
        self.history.append(epoch)
        return epoch

    def step(self, batch: Tensor, epoch: float) -> Tensor:
        from timm.utils import adaptive_clip_grad

        images = self.train.images(batch.numpy())
        images = random_affine(images) if self.recipe.augment else images
        self.optimiser.zero_grad()
        with nullcontext() if self.recipe.mixed_precision is False else arithmetic(tf32=True):
            loss = self._loss(images, batch)
            loss.backward()
        if self.classifier.card.is_bcos:
            adaptive_clip_grad(self.classifier.parameters(), CLIP_FACTOR)
        for group in self.optimiser.param_groups:
            group["lr"] = self.recipe.rate(epoch)
        self.optimiser.step()
        return loss.detach()

    def _loss(self, images: Tensor, batch: Tensor) -> Tensor:
        labels = self.labels[sent(batch, images.device)]
        with torch.autocast(images.device.type, torch.bfloat16) if self.in_bfloat16 else nullcontext():
            return self.recipe.loss(self.classifier, images, labels, self.weights)

    def memory(self) -> int:
        """The bytes that a full batch needs, from what a few images leave for the backward pass."""
        weights = {weight.data_ptr(): weight.nbytes for weight in self.classifier.parameters()}
        kept: dict[int, int] = {}

        def keep(tensor: Tensor) -> Tensor:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        def kept_for(count: int) -> int:
            kept.clear()
            with saved_tensors_hooks(keep, lambda tensor: tensor):
                self._loss(self.train.images((batch := torch.arange(count) % 2).numpy()), batch)
            return sum(kept.values())

        return (
            COPIES_OF_WEIGHTS * sum(weights.values())
            + self.recipe.batch_size * (kept_for(4) - kept_for(2)) // 2
        )

    def best_weights(self) -> Weights:
        return Weights(self.best, self.classifier.card)

    def state_dict(self) -> dict[str, Any]:
        return {
            "classifier": self.classifier.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "history": [asdict(epoch) for epoch in self.history],
            "best": self.best,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.classifier.load_state_dict(state["classifier"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.history, self.best = [Epoch(**epoch) for epoch in state["history"]], state["best"]


def macro_f1(labels: NDArray[np.bool_], decisions: NDArray[np.bool_]) -> float:
    """Over the classes that occur or are predicted. If there is none it is 0, so such an epoch ranks last."""
    from sklearn.metrics import f1_score

    seen = np.flatnonzero((labels | decisions).any(0))
    return float(np.mean([f1_score(labels[:, c], decisions[:, c]) for c in seen])) if len(seen) else 0.0
