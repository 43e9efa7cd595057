"""How one number an image comes from a network's output: a class's logit, a value, or a region's sum."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, Self

import torch
from torch import Tensor

Task = Literal["classification", "regression", "segmentation"]
VALUE = ("value",)
"""What stands in the place of a regression's classes."""
BACKGROUND_AND_FOREGROUND = ("background", "foreground")


class Region:
    """The pixels over which a segmentation's logits are summed.

    It stays fixed while pixels are hidden, noise is added or weights are randomised. A region that followed
    the prediction would change the question along with the answer.
    """

    mask: Tensor | None = None
    """Shaped as one map, and true inside. While there is none, the region is the whole image."""

    def __deepcopy__(self, _: object) -> Self:
        """Every copy of a model, whenever it was made, answers for the same region as the model."""
        return self

    @contextmanager
    def fixed(self, mask: Tensor | None) -> Iterator[None]:
        before, self.mask = self.mask, mask
        try:
            yield
        finally:
            self.mask = before

    def sums(self, logits: Tensor) -> Tensor:
        """(N, classes), from a logit for each class and pixel."""
        inside = logits if self.mask is None else torch.where(self.mask, logits, 0)
        return inside.sum(tuple(range(2, logits.ndim)))
