"""From images in [0, 1] to what a network reads."""

import torch
from torch import Tensor, nn

from model_zoo.card import Card

LUMA = (0.299, 0.587, 0.114)


def grey(images: Tensor) -> Tensor:
    """One channel: the brightness of three colours, or else the mean."""
    if images.shape[1] != len(LUMA):
        return images.mean(1, keepdim=True) if images.shape[1] > 1 else images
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
        self.variant, self.channels = card.variant, len(LUMA)
        self.memory_format = torch.contiguous_format
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(getattr(card, name)).view(1, -1, 1, 1), persistent=False)

    def expect(self, images: Tensor) -> None:
        """Take images with the channels and the number of sides of these."""
        self.channels = images.shape[1]
        self.mean, self.std = (
            values.view(1, -1, *[1] * (images.ndim - 2)) for values in (self.mean, self.std)
        )

    def forward(self, images: Tensor) -> Tensor:
        x = ((grey(images) if self.mean.numel() == 1 else images) - self.mean) / self.std
        if self.variant != "ordinary":
            x = torch.cat([x, 1 - x if self.variant == "bcos" else -x], dim=1)
        return x.contiguous(memory_format=self.memory_format)

    def decode(self, encoded: Tensor) -> Tensor:
        """The images, not clipped, that give this input. A B-cos network's opposites are not read."""
        return self._as_images(encoded[:, : self.mean.numel()] * self.std + self.mean)

    @property
    def neutral(self) -> Tensor:
        """The colour that tells the network least, as an image of one pixel."""
        return self._as_images(self.mean + self.std / 2 if self.variant == "bcos" else self.mean)

    def _as_images(self, values: Tensor) -> Tensor:
        """A grey network may read colour images, and a colour network grey ones."""
        if values.shape[1] > self.channels:
            return values.mean(1, keepdim=True)
        return values.expand(-1, self.channels, *values.shape[2:])
