"""The first passes through a network: they show how to feed it, what it gives, and what is wrong with it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from model_zoo.classifier import Classifier
from model_zoo.inspection.decoders import find_decoder_layers
from model_zoo.inspection.layers import find_layers
from model_zoo.inspection.outputs import Output, read_output
from model_zoo.inspection.recording import Recording
from model_zoo.inspection.taps import TOGETHER, submodule
from model_zoo.shapes import Size, channels_last, is_volume, second_side, size_text
from model_zoo.target import BACKGROUND_AND_FOREGROUND, VALUE

USUAL_SIZES = (224, 256, 299, 384, 512, 32)
USUAL_SIZES_OF_VOLUMES = (32, 64, 96, 128)
TRACED_SIDE, TRACED_SIDE_OF_VOLUME = 128, 64
REPEATED, BATCHED = 1e-5, 1e-3
"""How far an image's logits may move, as a share of the largest, when it is run again and in a batch."""


class DoesNotRun(ValueError):
    """The network raises on these images. It may want another number of channels."""


def try_out(classifier: Classifier, images: Tensor, layers: Mapping[str, Any] = {}) -> None:
    """Settle the classifier's output, memory format and layers on real images, or raise `ValueError`."""
    network = classifier.network
    classifier.declare_input(images)
    # One image is unlike the others, so that anything shared within a batch shows.
    batch = torch.cat([images, classifier.patterns(1).to(images) / 4 + 0.25])
    output = _first_output(classifier, batch)
    network.output = output
    _check_classes(classifier, output)
    _check_one_answer(classifier, batch)
    larger = [side + 32 for side in classifier.size], [2 * side for side in classifier.size]
    segments = classifier.card.task == "segmentation"  # Its region has one size.
    classifier.resizable = not segments and any(_takes(classifier, tuple(size)) for size in larger)
    classifier.traced_size = _traced_size(classifier) if classifier.resizable else classifier.size
    recording = Recording(
        network.body, network, classifier.encode(classifier.patterns(1, classifier.traced_size))
    )
    found = (find_decoder_layers if segments else find_layers)(network.body, recording, classifier.grids)
    given = {**getattr(network.body, "LAYERS", {}), **layers}
    for block in given.get("blocks", ()):
        submodule(network.body, block)
    for role, name in given.items():
        given[role] = (
            tuple(name) if role == "blocks" else name if isinstance(name, str) else TOGETHER.join(name)
        )
    classifier.layers = replace(found, **given)
    for role in given.keys() & {"features", "middle"}:
        classifier.check_layer(given[role])
    if "pooled" in given:
        with torch.no_grad(), classifier.watching("pooled"):
            classifier(images[:1])


def _traced_size(classifier: Classifier) -> Size:
    """On a small image, a deep network's last feature map has too few places to be told from a vector.

    Of a large volume, the record of a pass would take several times the memory of any explainer.
    """
    size = classifier.size
    least = TRACED_SIDE_OF_VOLUME if is_volume(size) else TRACED_SIDE
    while is_volume(size) and second_side(size) >= 2 * least and not any(side % 2 for side in size):
        if not _takes(classifier, half := tuple(side // 2 for side in size)):
            break
        size = half
    return tuple(math.ceil(least / second_side(size)) * side for side in size)


def _first_output(classifier: Classifier, batch: Tensor) -> Output:
    network, errors = classifier.network, []
    # The faster format breaks a module that flattens with `view`.
    formats = [channels_last(classifier.size), torch.contiguous_format]
    # On a GPU it can spoil gradients, which only a model that comes from the CPU can be checked for.
    for memory_format in formats if batch.is_cpu else formats[1:]:
        classifier.use_memory_format(memory_format)
        encoded = classifier.encode(batch)
        try:
            with torch.no_grad():
                returned = network.body(given := encoded.clone())
        except Exception as error:
            errors.append(error)
            continue
        network.writes_input = given._version > 0
        card = classifier.card
        return read_output(network.body, encoded, returned, len(card.classes) or None, card.task)
    raise DoesNotRun(_why_it_fails(classifier, errors[-1])) from errors[-1]


def _why_it_fails(classifier: Classifier, error: Exception) -> str:
    body, size = classifier.network.body, classifier.size
    cause = f"{type(error).__name__}: {str(error).splitlines()[0] if str(error) else ''}"
    first = next((layer for layer in body.modules() if isinstance(layer, nn.modules.conv._ConvNd)), None)
    if isinstance(first, nn.Conv3d) and not is_volume(size):
        return f"the network reads volumes: it has 3D convolutions. These are 2D images of {size_text(size)}."
    if isinstance(first, nn.Conv2d) and is_volume(size) and "conv2d" in str(error):
        return f"the network reads 2D images: it has 2D convolutions. These are volumes of {size_text(size)}."
    if isinstance(error, TypeError) and "argument" in str(error):
        return f"the network needs more than the images ({cause}). Wrap it in a module that takes only those."
    if "Half" in cause or "BFloat16" in cause:
        return f"the network casts to half precision, but runs here in float32 ({cause}). Remove the cast."
    if (
        first
        and first.in_channels not in readable_channels(classifier.trial_images)
        and "channels" in str(error)
    ):
        channels = f"{first.in_channels} channel{'s' * (first.in_channels > 1)}"
        return f"the network reads {channels}, but the images have {classifier.channels}."
    if _takes(classifier, size):
        return f"the network takes one image but fails on a batch ({cause}). Let it keep the batch's axis."
    usual = ((side,) * len(size) for side in (USUAL_SIZES_OF_VOLUMES if is_volume(size) else USUAL_SIZES))
    fitting = next((other for other in usual if _takes(classifier, other)), None)
    advice = (
        f"It takes {size_text(fitting)}: set dataset.size." if fitting else "Check dataset.size and its code."
    )
    batch = f"volumes of {size_text(size)}" if is_volume(size) else f"{size_text(size)} images"
    return f"the network fails on a batch of {batch} ({cause}). {advice}"


def readable_channels(images: Tensor) -> tuple[int, ...]:
    """How many a network may read of these. Grey is repeated, and colour pictures are turned grey."""
    channels = images.shape[1]
    if channels == 1:
        return 1, 3
    return (3, 1) if channels == 3 and not is_volume(images.shape[2:]) else (channels,)


def _takes(classifier: Classifier, size: Size) -> bool:
    try:
        with torch.no_grad():
            classifier.network.body(classifier.encode(classifier.patterns(1, size)))
    except Exception:
        return False
    return True


def _check_classes(classifier: Classifier, output: Output) -> None:
    card, width = classifier.card, output.width
    if not card.classes:
        classes = tuple(map(str, range(max(2, width))))
        if card.task == "regression" and width == 1:
            classes = VALUE
        elif card.task == "segmentation" and width <= 2:
            classes = BACKGROUND_AND_FOREGROUND
        classifier.card = card = card.model_copy(update={"classes": classes})
    count = len(card.classes)
    if width == count or ((width, count) == (1, 2) and not card.multilabel and card.task != "regression"):
        return
    if card.task == "regression":
        raise ValueError(
            f"the network gives {width} numbers an image, but the regression has {count}. Wrap it in a "
            "module that returns the value alone; for ordinal grades, that may be the expected grade."
        )
    if card.task == "segmentation":
        raise ValueError(
            f"the network gives {width} logit(s) a pixel, but there are {count} classes. "
            "List them all under dataset.classes, the background first."
        )
    raise ValueError(
        f"the network gives {width} logits, but the data set has {count} classes. "
        "List them all under dataset.classes; if those are features, the network lacks its head."
        + " If it gives a measurement or a grade, set `dataset.task: regression`."
        * (width == 1)
    )


def _check_one_answer(classifier: Classifier, batch: Tensor) -> None:
    with torch.no_grad():
        together, again = classifier(batch), classifier(batch)
    if not together.isfinite().all():
        raise ValueError("its logits are not finite. Check its weights, `mean` and `std`.")
    scale = together.abs().max()
    if (change := (together - again).abs().max()) > REPEATED * scale:
        raise ValueError(
            f"the same image gets different answers (its logits move by {change:.2g}), so no score would "
            "repeat. Remove what is random in eval mode, such as `F.dropout(x)` without `training=`."
        )
    for position in (-1, 0):
        image, expected = batch[position][None].requires_grad_(), together[position]
        alone = together  # Frees the graph of the image before.
        try:
            with torch.enable_grad():
                alone = classifier(image)
        except Exception as error:
            raise ValueError(
                f"the network fails on a single image with a gradient ({type(error).__name__}: {error}). "
                "Look for a `.squeeze()` that takes the batch's axis too, or a step in NumPy."
            ) from error
        if (change := (alone.detach() - expected).abs().max()) > BATCHED * scale:
            raise ValueError(
                f"an image's answer depends on the rest of its batch (its logits move by {change:.2g}). "
                "Take means and deviations image by image, and let batch norms keep running statistics."
            )
    try:
        torch.autograd.grad(alone, image, torch.ones_like(alone))
    except RuntimeError as error:
        raise ValueError(
            f"no gradient reaches the image ({str(error).partition('. ')[0]}). "
            "Remove `no_grad` and `detach` from the network."
        ) from error
