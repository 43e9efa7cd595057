"""The ways to hide pixels, for every explainer and metric that takes `baseline:`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from adapters.imputing import linear_fill, telea_fill
from adapters.maps import blurred
from adapters.options import OptionError, resolve_options
from adapters.probe import Probe
from model_zoo.devices import sent
from model_zoo.shapes import places
from model_zoo.spelling import require_among

Draws = Annotated[int, Field(ge=1, le=255)]


@dataclass(frozen=True)
class Imputer:
    """Hides pixels of some images. Its random values are fixed, so equal masks give equal images."""

    images: Tensor
    filling: Tensor
    """What stands there when everything is hidden."""
    impute: Callable[[Tensor, Tensor], Tensor] | None = None

    def __call__(self, hidden: Tensor) -> Tensor:
        """`hidden` is (N, *size) and true where a pixel goes. One image serves any number of masks."""
        hidden = hidden[:, None]
        if self.impute is None:
            return torch.where(hidden, self.filling, self.images)
        noise = self.filling - _mean_colour(self.images)
        return self.impute(self.images.expand(len(hidden), *self.images.shape[1:]), hidden) + hidden * noise

    def blend(self, kept: Tensor) -> Tensor:
        """For soft masks, (N, *size) in [0, 1]."""
        return self.filling + kept[:, None] * (self.images - self.filling)


def _mean_colour(images: Tensor) -> Tensor:
    return images.mean(places(images), keepdim=True).expand_as(images)


def _drawn(probe: Probe, sample: Callable[..., Tensor], purpose: str, draws: int) -> Iterator[Tensor]:
    images, generators = probe.images, probe.generators(purpose)
    for _ in range(draws):
        yield sent(torch.stack([sample(images.shape[1:], generator=g) for g in generators]), images.device)


def neutral(probe: Probe) -> Iterator[Imputer]:
    """Zero after normalisation; mid-grey for a native B-cos network."""
    yield Imputer(images := probe.images, probe.model.encode.neutral.expand_as(images))


def black(probe: Probe) -> Iterator[Imputer]:
    """Zero in every colour."""
    yield Imputer(images := probe.images, torch.zeros_like(images))


def mean(probe: Probe) -> Iterator[Imputer]:
    """The image's own mean colour."""
    yield Imputer(images := probe.images, _mean_colour(images))


def blur(probe: Probe, *, window: PositiveInt = 25, sigma: PositiveFloat = 10) -> Iterator[Imputer]:
    """The image under a Gaussian blur, mirrored at its edges."""
    images = probe.images
    yield Imputer(images, blurred(images, window, sigma))


def uniform(probe: Probe, *, draws: Draws = 1) -> Iterator[Imputer]:
    """Uniform noise over [0, 1]."""
    images = probe.images
    return (Imputer(images, noise) for noise in _drawn(probe, torch.rand, "uniform", draws))


def normal(probe: Probe, *, draws: Draws = 1) -> Iterator[Imputer]:
    """Gaussian noise with the mean and deviation of the image's values."""
    images = probe.images
    spread, centre = torch.std_mean(images, (1, *places(images)), keepdim=True)
    return (Imputer(images, centre + spread * noise) for noise in _drawn(probe, torch.randn, "normal", draws))


def sampled(probe: Probe, *, draws: Draws = 1) -> Iterator[Imputer]:
    """Other images of the data set, as many as it has."""
    images = probe.images
    return (Imputer(images, other) for other in probe.others(draws))


def noisy_linear(probe: Probe, *, noise: NonNegativeFloat = 0.01, draws: Draws = 1) -> Iterator[Imputer]:
    """Each hidden pixel is a weighted mean of its neighbours, plus Gaussian noise."""
    images = probe.images
    for values in _drawn(probe, torch.randn, "noisy_linear", draws):
        yield Imputer(images, _mean_colour(images) + noise * values, linear_fill)


def telea(probe: Probe) -> Iterator[Imputer]:
    """Inpainting from the rim of each hole inward; in a volume, slice by slice."""
    yield Imputer(images := probe.images, _mean_colour(images), telea_fill)


BASELINES: dict[str, Callable[..., Iterator[Imputer]]] = {
    way.__name__: way for way in (neutral, black, mean, uniform, normal, sampled, blur, noisy_linear, telea)
}


def _parsed(baseline: Any) -> list[tuple[str, dict[str, Any]]]:
    """A baseline is a name, a mapping of `name` and its options, or a list of those."""
    ways = []
    for item in baseline if isinstance(baseline, list | tuple) else [baseline]:
        options = dict(item) if isinstance(item, dict) else {"name": item}
        name = str(options.pop("name", ""))
        require_among(BASELINES, name)
        try:
            ways.append((name, resolve_options(BASELINES[name], options)))
        except OptionError as error:
            raise ValueError(f"{name}.{error.option}: {error}") from None
    if not ways:
        raise ValueError("the list is empty. Name at least one baseline.")
    return ways


Baseline = Annotated[Any, AfterValidator(lambda baseline: _parsed(baseline) and baseline)]


def imputers(probe: Probe, baseline: Baseline) -> list[tuple[float, Imputer]]:
    """With weights that sum to 1: a list's entries count alike, however many draws each has."""
    groups = [list(BASELINES[name](probe, **options)) for name, options in _parsed(baseline)]
    return [(1 / len(groups) / len(group), imputer) for group in groups for imputer in group]


def averaged(probe: Probe, baseline: Baseline, compute: Callable[[Imputer], Any]) -> Any:
    """Average a result over the ways to hide pixels that a `baseline` option names.

    Args:
        probe: The images.
        baseline: A name such as `black`, a mapping of `name` and its options, or a list of those.
        compute: From an imputer to the result. Called with masks, true where a pixel goes, the imputer gives
            the images without those pixels; its `filling` is what stands there when all are hidden.

    Returns:
        The mean of the results. A list's entries count alike, however many draws each has.

    Example:
        >>> def difference(probe):
        ...     return averaged(probe, ["black", "blur"], lambda imputer: probe.images - imputer.filling)
        >>> harness.explain(difference, network, images).shape
        torch.Size([12, 16, 16])
    """
    return sum(weight * compute(imputer) for weight, imputer in imputers(probe, baseline))


def draws_of(baseline: Baseline) -> int:
    """How many times `averaged` computes."""
    return sum(options.get("draws", 1) for _, options in _parsed(baseline))
