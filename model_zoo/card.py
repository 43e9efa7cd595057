"""The facts that travel with a classifier's weights."""

from typing import Literal

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor
from torch.nn.functional import one_hot

from model_zoo.target import Task

Variant = Literal["ordinary", "bcos", "converted"]
Link = Literal["softmax", "sigmoid"]


class Card(BaseModel):
    """How to feed a network and how to read its output."""

    model_config = ConfigDict(frozen=True)

    variant: Variant
    mean: tuple[float, ...]
    """One value for a network that reads grey, three for colour."""
    std: tuple[float, ...]
    link: Link
    classes: tuple[str, ...]
    multilabel: bool
    # A classification's is not written, so that its stored results keep their keys.
    task: Task = Field(default="classification", exclude_if=lambda task: task == "classification")
    seen: tuple[str, ...] = ()
    """In a file only: fingerprints of the images that these weights were trained or selected on."""

    @property
    def is_bcos(self) -> bool:
        return self.variant != "ordinary"

    @property
    def classifies(self) -> bool:
        return self.task == "classification"

    def probabilities(self, logits: Tensor) -> Tensor:
        self._require_classes()
        return logits.softmax(-1) if self.link == "softmax" else logits.sigmoid()

    def decisions(self, logits: Tensor) -> Tensor:
        """True for each class that is predicted."""
        self._require_classes()
        return logits > 0 if self.multilabel else one_hot(logits.argmax(-1), len(self.classes)).bool()

    def segmented(self, logits: Tensor) -> Tensor:
        """From a segmentation's logit for each class and pixel: true where the class is predicted."""
        if self.link == "sigmoid":
            return logits > 0
        return torch.zeros_like(logits, dtype=torch.bool).scatter_(1, logits.argmax(1, keepdim=True), True)

    def _require_classes(self) -> None:
        if not self.classifies:
            raise ValueError(f"a {self.task} gives no probability or decision for an image's class")
