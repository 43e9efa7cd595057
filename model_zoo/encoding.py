"""From RGB in [0, 1] to what a network reads."""

import torch
from torch import Tensor, nn

from model_zoo.card import Card

LUMA = (0.299, 0.587, 0.114)


def grey(images: Tensor) -> Tensor:
    red, green, blue = (
        weight * channel for weight, channel in zip(LUMA, images.split(1, dim=1), strict=True)
    )
    return red + green + blue


class Encoding(nn.Module):
    """Normalises; a B-cos network also gets each channel's opposite, so that dark pixels have a direction."""

    mean: Tensor
    std: Tensor

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.variant = card.variant
        self.memory_format = torch.contiguous_format
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(getattr(card, name)).view(1, -1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        x = ((grey(images) if self.mean.numel() == 1 else images) - self.mean) / self.std
        if self.variant != "ordinary":
            x = torch.cat([x, 1 - x if self.variant == "bcos" else -x], dim=1)
        return x.contiguous(memory_format=self.memory_format)

    def decode(self, encoded: Tensor) -> Tensor:
        """The RGB images, not clipped, that give this input. A B-cos network's opposites are not read."""
        return (encoded[:, : self.mean.numel()] * self.std + self.mean).expand(-1, 3, -1, -1)

    @property
    def neutral(self) -> Tensor:
        """The colour that tells the network least, as a (1, 3, 1, 1) image."""
        colour = self.mean + self.std / 2 if self.variant == "bcos" else self.mean
        return colour.expand(1, 3, 1, 1)
