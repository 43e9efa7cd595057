"""The facts that travel with a classifier's weights."""

from typing import Literal

from pydantic import BaseModel, ConfigDict
from torch import Tensor
from torch.nn.functional import one_hot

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
    seen: tuple[str, ...] = ()
    """In a file only: fingerprints of the images that these weights were trained or selected on."""

    @property
    def is_bcos(self) -> bool:
        return self.variant != "ordinary"

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1) if self.link == "softmax" else logits.sigmoid()

    def decisions(self, logits: Tensor) -> Tensor:
        """True for each class that is predicted."""
        return logits > 0 if self.multilabel else one_hot(logits.argmax(-1), len(self.classes)).bool()
