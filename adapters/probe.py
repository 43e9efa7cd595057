"""The probe: one classifier, one batch of images and their targets."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from adapters.background import Background
from adapters.explainer import EXPLAINERS, SIGNS, Explainer
from adapters.maps import Undefined, as_maps
from adapters.options import suited_to
from adapters.passes import Pass, default_batch_size
from adapters.preserving import preserved
from adapters.provenance import Memory, Provenance, ProvenanceLog
from adapters.quick import QuickPasses, Stages
from model_zoo import Classifier, Layers
from model_zoo.devices import finished_at
from model_zoo.inspection.traits import described, lacking
from model_zoo.seeding import derive_seed, generator_for, seeded_globally
from model_zoo.shapes import Size

T = TypeVar("T")


class _Family:
    """What a probe shares with those made from it."""

    def __init__(self, background: Callable[[int], Tensor] | None, suite_seed: int) -> None:
        self.suite_seed, self.provenance = suite_seed, ProvenanceLog()
        self.background = Background(background, self.provenance)
        self.memory: Memory = {}
        self.guards = 0


class Probe:
    """One classifier with a batch of images and their targets: the first argument of every explainer.

    It remembers its forward pass, its gradient and finished maps, so that explainers share them. Every tensor
    that it hands out is a copy, which an explainer may change in place. The harness makes the probes.

    Args:
        model: The classifier, from images in [0, 1] to logits.
        images: Shaped (N, C, H, W) or (N, C, D, H, W), in [0, 1].
        targets: The index of the class to explain in each image.
        seeds: One for each image, from which all its random draws follow.
        ids: The images' ids.
        batch_size: The most images in one pass.
        background: Gives so many other images of the data set.
        suite_seed: For draws that all images share.

    Example:
        >>> def squared_gradient(probe):
        ...     return probe.gradient**2
        >>> harness.explain(squared_gradient, network, images).shape
        torch.Size([12, 16, 16])
    """

    def __init__(
        self,
        model: Classifier,
        images: Tensor,
        targets: Tensor,
        *,
        seeds: Sequence[int] | None = None,
        ids: Sequence[str] | None = None,
        batch_size: int | None = None,
        background: Callable[[int], Tensor] | None = None,
        suite_seed: int = 0,
    ) -> None:
        self.model, self._images, self._targets = model, images, targets
        self.seeds = tuple(seeds) if seeds is not None else (0,) * len(images)
        self.batch_size = batch_size or default_batch_size(images.device, self.size)
        self._origins = images
        self.ids = ids
        """The images' ids, unless they have been changed."""
        self._family = _Family(background, suite_seed)
        self._done: Memory = {}

    def __len__(self) -> int:
        return len(self._images)

    @property
    def suite_seed(self) -> int:
        """The seed for draws that all images share."""
        return self._family.suite_seed

    @property
    def size(self) -> Size:
        """The sides of its images: (H, W), or (D, H, W) for volumes."""
        return tuple(self._images.shape[2:])

    @property
    def images(self) -> Tensor:
        """(N, C, *size), in [0, 1]. Pictures are RGB."""
        return self._images.clone()

    @property
    def targets(self) -> Tensor:
        """(N,), the index of the class to explain in each image."""
        return self._targets.clone()

    @property
    def encoded(self) -> Tensor:
        """The images as `network` reads them: normalised."""
        return self._encoded.clone()

    @property
    def network(self) -> nn.Module:
        """From `encoded` images to logits."""
        return self.model.network

    @property
    def quick_network(self) -> Stages:
        """What `network` computes, for less work. It has no layers to hook, and no second derivative."""
        return self._quick.network(as_it_is=self._family.guards > 0)

    @property
    def layers(self) -> Layers:
        """The names of the model's `features`, `middle`, `pooled` and `blocks`."""
        return self.model.layers

    @property
    def logits(self) -> Tensor:
        """(N, classes)."""
        return self._pass().logits.clone()

    @property
    def pooled(self) -> Tensor:
        """(N, features), as they enter the head."""
        if (pooled := self._pass().pooled) is None:
            raise Undefined("no_pooled_layer")
        return pooled.clone()

    @property
    def gradient(self) -> Tensor:
        """The gradient of the target's logit by the encoded input."""
        return self._backward(None, "gradient")

    def activation(self, layer: str = "features") -> Tensor:
        """A layer's output as (N, C, *grid), also for a transformer's tokens."""
        return self._pass(layer).activation.clone()

    def activation_gradient(self, layer: str = "features") -> Tensor:
        """The gradient of the target's logit by that output."""
        return self._backward(layer, "activation_gradient")

    def generators(self, purpose: str = "") -> list[torch.Generator]:
        """A fresh CPU generator for each image, seeded by the suite, the image and the purpose."""
        return [generator_for(seed, purpose) for seed in self.seeds]

    def background(self, count: int) -> Tensor:
        """Up to `count` seeded images of the data set, at this probe's size: the same whatever the cohort."""
        return self._family.background.first(count, self._images)

    def others(self, count: int) -> Iterator[Tensor]:
        """Up to `count` times a background image for each image, never itself or its clean original."""
        return self._family.background.other_than(self._origins, count, self._images)

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute once for this probe and those made from it: for what does not depend on their images."""
        return self._family.provenance.once(self._family.memory, (self.model, key), compute)

    def forget(self) -> None:
        """Free at once what `remembered` has kept."""
        self._family.memory.clear()

    def logits_of(self, count: int, images: Callable[[Tensor], Tensor]) -> Tensor:
        """The logits of `count` images, which `images` makes from their numbers, a batch at a time."""
        return self._quick.logits(count, images, as_it_is=self._family.guards > 0)

    def target_logits(self, count: int, images: Callable[[Tensor], Tensor]) -> Tensor:
        """As `logits_of`, for the target alone, in a probe of one image."""
        return self.logits_of(count, images)[:, self._only_target]

    @cached_property
    def _only_target(self) -> int:
        """Read once, since the host must wait for a GPU's answer."""
        return int(self._targets)

    def beside(self, images: Tensor, targets: Tensor, seeds: Sequence[int]) -> "Probe":
        """A probe of the same classifier on other images. Larger ones go in smaller batches."""
        batch_size = max(1, self.batch_size * self._images[0].numel() // images[0].numel())
        probe = Probe(self.model, images, targets, seeds=seeds, batch_size=batch_size)
        probe._family = self._family
        if len(self) == 1:
            probe._origins = self._origins.expand(len(images), *self._origins.shape[1:])
        return probe

    def reading(self, model: Classifier, encoded: Tensor, targets: Tensor, seeds: Sequence[int]) -> "Probe":
        """A probe whose network reads exactly this input, which need not be the encoding of any image."""
        probe = self.beside(model.encode.decode(encoded), targets, seeds).with_model(model)
        probe._encoded = encoded
        return probe

    def with_model(self, model: Classifier) -> "Probe":
        """A probe of another classifier on the same images."""
        return Probe.joined([self], model)

    @staticmethod
    def joined(probes: Sequence["Probe"], model: Classifier) -> "Probe":
        """A probe of another classifier on all these probes' images."""
        images, targets, origins = (
            torch.cat([getattr(probe, part) for probe in probes])
            for part in ("_images", "_targets", "_origins")
        )
        seeds = [seed for probe in probes for seed in probe.seeds]
        probe = Probe(model, images, targets, seeds=seeds, batch_size=probes[0].batch_size)
        probe._family, probe._origins = probes[0]._family, origins
        return probe

    def each(self, compute: Callable[["Probe"], Iterable[T]]) -> list[T | Exception]:
        """A result for each image. What fails costs only the images on which it does."""
        try:
            return list(compute(self))
        except torch.OutOfMemoryError:
            raise
        except (Exception, SystemExit) as error:
            if len(self) == 1:
                return [error if isinstance(error, Exception) else RuntimeError("it called sys.exit")]
        return [result for index in range(len(self)) for result in self.single(index).each(compute)]

    def single(self, index: int) -> "Probe":
        """A probe of one of its images."""
        one = slice(index, index + 1)
        probe = self.beside(self._images[one], self._targets[one], self.seeds[one])
        probe.ids, probe._origins = self.ids and self.ids[one], self._origins[one]
        return probe

    def explain(self, name: str, /, **options: Any) -> Tensor:
        """A registered explainer's maps, (N, *size)."""
        options = suited_to(self.size, EXPLAINERS[name].function, options)
        options, sign = EXPLAINERS[name].split(EXPLAINERS[name].resolve(options))
        if lacks := lacking(self.model, EXPLAINERS[name].needs_with(options)):
            raise ValueError(f"{name} needs {described(lacks)}")
        key = repr((name, sorted(options.items())))
        maps = self._once(key, lambda: self._explained(EXPLAINERS[name], options))
        return SIGNS.get(sign, Tensor.clone)(maps)

    def accounting(self) -> AbstractContextManager[Provenance]:
        """Records which explainers and background images go into the maps made inside, and the time."""
        return self._family.provenance.opened()

    def preparing(self) -> AbstractContextManager[None]:
        """Inside, time counts for no map. For work that is done once, such as an import."""
        return self._family.provenance.free()

    def time_exactly(self) -> None:
        """Wait for the GPU at each step, which is slower, so that maps' times are right."""
        self._family.provenance.clock = partial(finished_at, self.model.device)

    def _once(self, key: Hashable, compute: Callable[[], T]) -> T:
        return self._family.provenance.once(self._done, key, compute)

    def _explained(self, explainer: Explainer, options: dict[str, Any]) -> Tensor:
        self._family.provenance.account.sources |= explainer.sources(options)
        if len(self) == 1 or not explainer.one_image:
            with (
                seeded_globally(derive_seed(self.seeds[0], explainer.name), self._images.device) as has_drawn,
                nullcontext() if explainer.is_builtin else self.guarded(),
                torch.enable_grad(),
            ):
                maps = as_maps(explainer.function(self, **options), self._images)
                # Draws from the global state depend on the batch. Alone, each image has its own seed.
                if len(self) == 1 or not has_drawn():
                    return maps
        return torch.cat([self.single(i).explain(explainer.name, **options) for i in range(len(self))])

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Inside, changes to the model are undone afterwards, and nothing that is computed is shared."""
        shared = dict(self._done)
        self._family.guards += 1
        try:
            with preserved(self.model):
                yield
        finally:
            self._family.guards -= 1
            self._done.clear()
            self._done.update(shared)

    @cached_property
    def _quick(self) -> QuickPasses:
        return QuickPasses(self.model, self.batch_size, self._family.provenance)

    @cached_property
    def _encoded(self) -> Tensor:
        return self.model.encode(self._images)

    def _pass(self, layer: str | None = None) -> Pass:
        if layer in (None, self.layers.features):
            layer = "features" if self.layers.features else None
        return self._once(("pass", layer), lambda: Pass(self.model, self._encoded, self._targets, layer))

    def _backward(self, layer: str | None, result: str) -> Tensor:
        forward = self._pass(layer)
        return self._once((forward, result), lambda: getattr(forward, result)).clone()
