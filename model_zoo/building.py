"""From a request and a source of weights to a classifier."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import Tensor, nn

from model_zoo.architectures.lookup import HUB, Architecture, Shape, find_architecture
from model_zoo.card import Card, Link, Variant
from model_zoo.classifier import Classifier
from model_zoo.inspection.layers import Layers
from model_zoo.inspection.trial import DoesNotRun, readable_channels, try_out
from model_zoo.patterns import patterns
from model_zoo.seeding import seeded_globally
from model_zoo.shapes import Size, is_volume, sides, size_text, usual_channels
from model_zoo.target import Task
from model_zoo.weights import downloads
from model_zoo.weights.files import Weights
from model_zoo.weights.restoring import Restored, as_variant, restore

SCRATCH, IMAGENET, IMAGENET_CONVERTED = "scratch", "imagenet", "imagenet_converted"


@dataclass(frozen=True)
class Request:
    """What a study asks of a model. What is None is inferred."""

    arch: str
    classes: tuple[str, ...]
    size: int | Size
    multilabel: bool = False
    seed: int = 0
    mean: tuple[float, ...] | float | None = None
    std: tuple[float, ...] | float | None = None
    link: Link | None = None
    layers: Mapping[str, Any] = field(default_factory=dict)
    weights_key: str | None = None
    """Which of a file's sets of weights."""
    task: Task = "classification"


def stored_classifier(
    request: Request, source: str | Path | None, images: Tensor | None = None
) -> Classifier:
    """The classifier that these weights are, tried on a few `images` of the data set.

    A user's module, or one from the hub, brings its own weights.
    """
    with seeded_globally(request.seed):
        architecture, shape = _architecture_for(request, images)
        if source is None and architecture.is_users:
            network = architecture.build(shape)
            return read_network(network, request, images, architecture, note="as its function builds them")
        if source is None and not (request.arch.startswith(HUB) or architecture.transformers):
            raise ValueError("give `weights` to use as they are, or `init` (scratch, imagenet, …) to train.")
        if source in (SCRATCH, IMAGENET_CONVERTED):
            raise ValueError(f"`{source}` needs training: give it as `init`, not as `weights`.")
        weights = _fetch(source or IMAGENET, architecture, with_head=True)
        if weights.card:
            _check_classes(weights.card.classes, request)
        elif not isinstance(source, Path) and set(architecture.classes) == set(request.classes):
            _check_classes(architecture.classes, request)
        restored = restore(architecture, weights, shape, keep_head=True, choice=request.weights_key)
        if architecture.is_bcos and restored.variant == "ordinary":
            raise ValueError("these are an ordinary network's weights. To convert them, give them as `init`.")
        return _restored_classifier(restored, request, images, source, weights.card)


def initial_classifier(
    request: Request, source: str | Path | Weights, images: Tensor | None = None
) -> Classifier:
    """A classifier to train: these weights under a new head, converted if the architecture is B-cos."""
    with seeded_globally(request.seed):
        architecture, shape = _architecture_for(request, images)
        if source == SCRATCH:
            variant: Variant = "bcos" if architecture.is_bcos else "ordinary"
            network = as_variant(architecture.build(shape), variant)
            classifier = read_network(network, request, images, architecture, variant=variant)
        else:
            weights = source if isinstance(source, Weights) else _fetch(source, architecture, with_head=False)
            choice = None if isinstance(source, Weights) else request.weights_key
            restored = restore(architecture, weights, shape, keep_head=False, choice=choice)
            if architecture.is_bcos and restored.variant == "ordinary":
                restored = restored._replace(
                    network=as_variant(restored.network, "converted"), variant="converted"
                )
            classifier = _restored_classifier(restored, request, images, source)
    if len(classifier.frozen) == len(list(classifier.parameters())):
        raise ValueError(
            "all of its parameters are frozen, so nothing can train. Remove `init`, or unfreeze some."
        )
    return classifier


def _architecture_for(request: Request, images: Tensor | None) -> tuple[Architecture, Shape]:
    """With its shape for these images. Grey pictures go into a network for colour, as its weights expect."""
    architecture, size = find_architecture(request.arch), sides(request.size)
    if not architecture.is_users and architecture.reads_volumes != is_volume(size):
        reads, instead = ("volumes", "resnet18") if architecture.reads_volumes else ("2D images", "cnn3d")
        raise ValueError(
            f"{architecture.title} reads only {reads}, and the data set's size is {size_text(size)}. "
            f"Use {instead}, or a network of your own."
        )
    channels = usual_channels(size) if images is None else images.shape[1]
    return architecture, Shape(len(request.classes), 3 if channels == 1 and not is_volume(size) else channels)


def _fetch(source: str | Path, architecture: Architecture, *, with_head: bool) -> Weights:
    is_hub = isinstance(source, str) and source.startswith(HUB)
    if architecture.transformers and (is_hub or source == IMAGENET):
        name = str(source).removeprefix(HUB) if is_hub else architecture.transformers
        return downloads.transformers_weights(name, with_head=with_head)
    if is_hub:
        return downloads.timm_weights(str(source))
    if source not in (IMAGENET, IMAGENET_CONVERTED):
        return Weights.read(Path(source))
    if source == IMAGENET_CONVERTED and not architecture.is_bcos:
        raise ValueError("`imagenet_converted` is for B-cos architectures. Use `imagenet`.")
    if source == IMAGENET and architecture.published:
        return downloads.published_bcos_weights(architecture.published)
    if not architecture.pretrained:
        raise ValueError("this architecture has no ImageNet weights here. Give a file, or a timm name.")
    return downloads.timm_weights(architecture.pretrained)


def _check_classes(trained_on: tuple[str, ...], request: Request) -> None:
    if trained_on != request.classes:
        raise ValueError(
            f"the weights were trained on the classes {', '.join(trained_on)}, in that order, "
            f"but the data set has {', '.join(request.classes)}. Set dataset.classes to match."
        )


def _restored_classifier(
    restored: Restored, request: Request, images: Tensor | None, source: object, card: Card | None = None
) -> Classifier:
    network, architecture, variant, chosen = restored
    note = (
        source.name
        if isinstance(source, Path)
        else source
        if isinstance(source, str)
        else "those that it comes with"
    )
    note += f', under "{chosen.name}"' * bool(chosen.name)
    note += f", without {', '.join(chosen.ignored[:3])}{', …' * (len(chosen.ignored) > 3)}" * bool(
        chosen.ignored
    )
    link = card.link if card else None
    classifier = read_network(network, request, images, architecture, variant=variant, link=link, note=note)
    classifier.unusual_weights = None if chosen.is_usual else chosen.name
    return classifier


def read_network(
    network: nn.Module,
    request: Request,
    images: Tensor | None,
    architecture: Architecture,
    *,
    variant: Variant = "ordinary",
    link: Link | None = None,
    note: str = "",
    is_borrowed: bool = False,
) -> Classifier:
    """A classifier of this network, once a trial on the `images` has shown how to feed and read it."""
    images = patterns(request.size, 2) if images is None else images
    mean, std = ((0.0,), (1.0,)) if variant == "bcos" else (architecture.mean, architecture.std)
    title = architecture.title + " (converted)" * (variant == "converted")
    frozen = {name for name, weight in network.named_parameters() if not weight.requires_grad}

    def tried(channels: int) -> Classifier:
        card = Card(
            variant=variant,
            mean=_per_channel(mean if request.mean is None else request.mean, channels),
            std=_per_channel(std if request.std is None else request.std, channels),
            link="softmax",
            classes=request.classes,
            multilabel=request.multilabel,
            task=request.task,
        )
        classifier = Classifier(network, card, title=title, code=architecture.code)
        classifier.is_borrowed = is_borrowed
        classifier.encode.to(images.device)
        try_out(classifier.float().eval().requires_grad_(False), images, request.layers)
        return classifier

    likeliest = images.shape[1] if is_volume(images.shape[2:]) else len(architecture.mean)
    first, *others = sorted(readable_channels(images), key=lambda count: count != likeliest)
    try:
        classifier = tried(first)
    except DoesNotRun as failure:
        if not others:
            raise
        try:
            classifier = tried(*others)
        except DoesNotRun as other:
            raise (other if "channels" in str(failure) else failure) from None
    for name, given in (("mean", request.mean), ("std", request.std)):
        if isinstance(given, tuple) and len(given) not in (1, channels := len(classifier.card.mean)):
            raise ValueError(
                f"`{name}` has {len(given)} values, but the network reads {channels} channel(s)."
            )
    link = _link(classifier, request.link, link or architecture.link)
    classifier.card = classifier.card.model_copy(update={"link": link})
    classifier.frozen, classifier.weights_note = frozen, note
    return classifier


def absent_classifier(classes: tuple[str, ...], size: int | Size) -> Classifier:
    """Stands in for the model where finished maps are scored without one. It cannot be called."""
    card = Card(
        variant="ordinary", mean=(0.0,) * 3, std=(1.0,) * 3, link="softmax", classes=classes, multilabel=False
    )
    classifier = Classifier(nn.Identity(), card)
    classifier.is_absent, classifier.layers = True, Layers(None, None, None, ())
    classifier.declare_input(patterns(size, 1))
    return classifier


def _per_channel(values: tuple[float, ...] | float, channels: int) -> tuple[float, ...]:
    values = values if isinstance(values, tuple) else (values,)
    return values if len(values) == channels else (fmean(values),) * channels


def _link(classifier: Classifier, asked: Link | None, stored: Link | None) -> Link:
    card, output = classifier.card, classifier.network.output
    if card.task == "regression" and asked:
        raise ValueError("a regression's value is read as the network gives it. Remove `link`.")
    if output.kind != "logits":
        own: Link = "sigmoid" if output.kind == "sigmoid" else "softmax"
        if asked not in (None, own) or (card.multilabel and own == "softmax"):
            wanted = f"`link: {asked}`" if asked not in (None, own) else "several findings an image"
            raise ValueError(f"the network gives {output}, which does not go with {wanted}.")
        return own
    # Softmax of (−z, z) would be the sigmoid of 2z.
    if card.multilabel or output.width == 1:
        if asked == "softmax":
            raise ValueError("a multilabel model, or one with a single logit, needs `link: sigmoid`.")
        return "sigmoid"
    return asked or stored or ("sigmoid" if card.is_bcos else "softmax")
