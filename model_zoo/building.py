"""From a request and a source of weights to a classifier."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import nn

from model_zoo.architectures.lookup import HUB, Architecture, Shape, find_architecture, source_file
from model_zoo.card import Card, Link, Variant
from model_zoo.classifier import Classifier
from model_zoo.inspection.trial import try_out
from model_zoo.seeding import seeded_globally
from model_zoo.weights import downloads
from model_zoo.weights.files import Weights
from model_zoo.weights.restoring import as_variant, restore

SCRATCH, IMAGENET, IMAGENET_CONVERTED = "scratch", "imagenet", "imagenet_converted"


@dataclass(frozen=True)
class Request:
    """What a study asks of a model. What is None is inferred."""

    arch: str
    classes: tuple[str, ...]
    size: int
    multilabel: bool = False
    seed: int = 0
    mean: tuple[float, ...] | float | None = None
    std: tuple[float, ...] | float | None = None
    link: Link | None = None
    layers: Mapping[str, Any] = field(default_factory=dict)


def stored_classifier(request: Request, source: str | Path | None) -> Classifier:
    """The classifier that these weights are. A user's module, or one from the hub, brings its own."""
    with seeded_globally(request.seed):
        architecture = find_architecture(request.arch)
        if source is None and source_file(request.arch):
            return _finish(architecture.build(Shape(len(request.classes))), request, architecture, "ordinary")
        if source is None and not request.arch.startswith(HUB):
            raise ValueError("give `weights` to use as they are, or `init` (scratch, imagenet, …) to train.")
        if source in (SCRATCH, IMAGENET_CONVERTED):
            raise ValueError(f"`{source}` needs training: give it as `init`, not as `weights`.")
        weights = _fetch(source or IMAGENET, architecture)
        if architecture.is_bcos and weights.variant == "ordinary":
            raise ValueError("these are an ordinary network's weights. To convert them, give them as `init`.")
        _check_classes(weights.card, request)
        network, architecture = restore(architecture, weights, len(request.classes), keep_head=True)
        return _finish(
            network, request, architecture, weights.variant, weights.card.link if weights.card else None
        )


def initial_classifier(request: Request, source: str | Path | Weights) -> Classifier:
    """A classifier to train: these weights under a new head, converted if the architecture is B-cos."""
    with seeded_globally(request.seed):
        architecture = find_architecture(request.arch)
        if source == SCRATCH:
            variant: Variant = "bcos" if architecture.is_bcos else "ordinary"
            network = as_variant(architecture.build(Shape(len(request.classes))), variant)
            return _finish(network, request, architecture, variant)
        weights = source if isinstance(source, Weights) else _fetch(source, architecture)
        network, architecture = restore(architecture, weights, len(request.classes), keep_head=False)
        variant = weights.variant
        if architecture.is_bcos and variant == "ordinary":
            network, variant = as_variant(network, "converted"), "converted"
        return _finish(network, request, architecture, variant)


def _fetch(source: str | Path, architecture: Architecture) -> Weights:
    if isinstance(source, str) and source.startswith(HUB):
        return downloads.timm_weights(source)
    if source not in (IMAGENET, IMAGENET_CONVERTED):
        return Weights.read(Path(source))
    if source == IMAGENET_CONVERTED and not architecture.is_bcos:
        raise ValueError("`imagenet_converted` is for B-cos architectures. Use `imagenet`.")
    if source == IMAGENET and architecture.published:
        return downloads.published_bcos_weights(architecture.published)
    if not architecture.pretrained:
        raise ValueError("this architecture has no ImageNet weights here. Give a file, or a timm name.")
    return downloads.timm_weights(architecture.pretrained)


def _check_classes(card: Card | None, request: Request) -> None:
    if card and card.classes != request.classes:
        raise ValueError(
            f"the weights were trained on the classes {', '.join(card.classes)}, in that order, "
            f"but the data set has {', '.join(request.classes)}. Set dataset.classes to match."
        )


def _finish(
    network: nn.Module,
    request: Request,
    architecture: Architecture,
    variant: Variant,
    link: Link | None = None,
) -> Classifier:
    grey = next((weight.shape[1] == 1 for weight in network.parameters() if weight.ndim == 4), False)
    mean, std = ((0.0,), (1.0,)) if variant == "bcos" else (architecture.mean, architecture.std)
    independent = variant != "ordinary" or request.multilabel
    card = Card(
        variant=variant,
        mean=_per_channel("mean", request.mean, mean, grey=grey),
        std=_per_channel("std", request.std, std, grey=grey),
        link=request.link or link or ("sigmoid" if independent else "softmax"),
        classes=request.classes,
        multilabel=request.multilabel,
    )
    title = architecture.title + " (converted)" * (variant == "converted")
    classifier = (
        Classifier(network, card, title=title, code=architecture.code).float().eval().requires_grad_(False)
    )
    if try_out(classifier, request.size, request.layers) < len(card.classes):
        # Softmax of (−z, z) would be the sigmoid of 2z.
        classifier.card = card.model_copy(update={"link": "sigmoid"})
    if request.link not in (None, classifier.card.link) or (card.multilabel and card.link == "softmax"):
        raise ValueError("a multilabel model, or one with a single logit, needs `link: sigmoid`.")
    return classifier


def _per_channel(
    name: str, given: tuple[float, ...] | float | None, usual: tuple[float, ...], *, grey: bool
) -> tuple[float, ...]:
    channels = 1 if grey else 3
    if given is None:
        given = usual if len(usual) == channels else fmean(usual)
    values = given if isinstance(given, tuple) else (given,)
    if len(values) not in (1, channels):
        raise ValueError(f"`{name}` has {len(values)} values, but the network reads {channels} channel(s).")
    return values * (channels // len(values))
