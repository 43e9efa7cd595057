"""The probe: one classifier, one batch of images and their targets."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from adapters.explainer import EXPLAINERS, Explainer
from adapters.maps import as_maps
from adapters.options import resolve_options
from adapters.passes import Pass, default_batch_size
from adapters.preserving import preserved
from model_zoo import Classifier, Layers
from model_zoo.seeding import derive_seed, generator_for, seeded_globally

BACKGROUND = ":background"
"""Stands among explainers' names for the use of background images."""


class Probe:
    """Remembers its forward pass, its gradient and finished maps, so that explainers share them.

    Every tensor it hands out is a copy: an explainer may change it in place.
    """

    def __init__(
        self,
        model: Classifier,
        images: Tensor,
        targets: Tensor,
        *,
        seeds: Sequence[int] | None = None,
        batch_size: int | None = None,
        background: Callable[[int], Tensor] | None = None,
    ) -> None:
        self.model, self._images, self._targets = model, images, targets
        self.seeds = tuple(seeds) if seeds is not None else (0,) * len(images)
        self.batch_size = batch_size or default_batch_size(images.device, images.shape[-1])
        self._background = background
        self._passes: dict[str | None, Pass] = {}
        self._maps: dict[str, tuple[Tensor, set[str]]] = {}
        self._used: set[str] = set()

    def __len__(self) -> int:
        return len(self._images)

    @property
    def images(self) -> Tensor:
        """(N, 3, H, W), RGB in [0, 1]."""
        return self._images.clone()

    @property
    def targets(self) -> Tensor:
        return self._targets.clone()

    @property
    def encoded(self) -> Tensor:
        """What `network` reads."""
        return self._encoded.clone()

    @property
    def network(self) -> nn.Module:
        return self.model.network

    @property
    def layers(self) -> Layers:
        return self.model.layers

    @property
    def logits(self) -> Tensor:
        return self._pass().logits.clone()

    @property
    def pooled(self) -> Tensor:
        """(N, features), as they enter the head."""
        return self._pass().pooled.clone()

    @property
    def gradient(self) -> Tensor:
        """Of the target's logit, by the encoded input."""
        return self._pass().gradient.clone()

    def activation(self, layer: str = "features") -> Tensor:
        """A layer's output as (N, C, h, w), also for a transformer's tokens."""
        return self._pass(layer).activation.clone()

    def activation_gradient(self, layer: str = "features") -> Tensor:
        return self._pass(layer).activation_gradient.clone()

    def generators(self, purpose: str = "") -> list[torch.Generator]:
        """A fresh CPU generator for each image, seeded by the suite, the image and the purpose."""
        return [generator_for(seed, purpose) for seed in self.seeds]

    def background(self, count: int) -> Tensor:
        """Up to `count` seeded images of the data set: the same whatever the cohort is."""
        if self._background is None:
            raise ValueError("this probe was given no background images")
        self._used.add(BACKGROUND)
        return self._background(count).to(self._images.device)

    def beside(self, images: Tensor, targets: Tensor, seeds: Sequence[int]) -> "Probe":
        """A probe of the same classifier on other images. Larger ones go in smaller batches."""
        batch_size = max(1, self.batch_size * self._images[0].numel() // images[0].numel())
        return Probe(
            self.model, images, targets, seeds=seeds, batch_size=batch_size, background=self._background
        )

    def single(self, index: int) -> "Probe":
        one = slice(index, index + 1)
        return self.beside(self._images[one], self._targets[one], self.seeds[one])

    def explain(self, name: str, /, **options: Any) -> Tensor:
        """A registered explainer's maps, (N, H, W)."""
        maps, used = self._explained(name, options)
        self._used |= used
        return maps.clone()

    def sources(self, name: str, /, **options: Any) -> set[str]:
        """The explainers that these maps came from, and `BACKGROUND` if they used it."""
        return set(self._explained(name, options)[1])

    def _explained(self, name: str, options: dict[str, Any]) -> tuple[Tensor, set[str]]:
        explainer = EXPLAINERS[name]
        if not explainer.applies_to(self.model.traits):
            raise ValueError(f"{name} needs a model with: {', '.join(sorted(explainer.needs))}")
        options = resolve_options(explainer.function, options)
        key = repr((name, sorted(options.items())))
        if key not in self._maps:
            outer, self._used = self._used, {name}
            try:
                self._maps[key] = self._compute(explainer, options), self._used
            finally:
                self._used = outer
        return self._maps[key]

    def _compute(self, explainer: Explainer, options: dict[str, Any]) -> Tensor:
        with (
            seeded_globally(derive_seed(self.seeds[0], explainer.name), self._images.device) as has_drawn,
            nullcontext() if explainer.is_builtin else preserved(self.model),
            torch.enable_grad(),
        ):
            maps = as_maps(explainer.function(self, **options), self._images)
            if len(self) == 1 or not has_drawn():
                return maps
        # Draws from the global state depend on the batch. One image at a time, each has its own seed.
        return torch.cat([self.single(i).explain(explainer.name, **options) for i in range(len(self))])

    @cached_property
    def _encoded(self) -> Tensor:
        return self.model.encode(self._images)

    def _pass(self, layer: str | None = None) -> Pass:
        if layer in (None, "features", self.layers.features):
            layer = "features" if self.layers.features else None
        if layer not in self._passes:
            self._passes[layer] = Pass(self.model, self._encoded, self._targets, layer)
        return self._passes[layer]
