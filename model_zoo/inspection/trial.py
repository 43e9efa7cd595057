"""A first pass through a new classifier: it shows what is wrong, and where the layers are."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from model_zoo.classifier import Classifier
from model_zoo.inspection.layers import trace_layers
from model_zoo.inspection.taps import INPUT

TRIED = 2
LINKS = ("Softmax", "LogSoftmax", "Sigmoid")
RESHAPES = ("View", "Squeeze", "Unsqueeze", "Select", "Slice", "Clone", "ToCopy", "Reshape", "UnsafeView")


def try_out(classifier: Classifier, size: int, layers: Mapping[str, Any]) -> int:
    """Set the classifier's memory format and layers, and return the number of logits that its body gives."""
    classifier.size = size
    classifier.use_memory_format(torch.channels_last)
    try:
        output = _output(classifier, size)
    except ValueError:
        # The faster format breaks a module that flattens with `view`.
        classifier.use_memory_format(torch.contiguous_format)
        output = _output(classifier, size)
    logits = _count_logits(output, classifier)
    del output  # It holds every activation.
    classifier.resizable = _takes(classifier, size + 32) or _takes(classifier, 2 * size)
    body = classifier.network.body
    found = trace_layers(body, classifier.example(classifier.traced_size))
    given = {**getattr(body, "LAYERS", {}), **layers}
    for names in given.values():
        for name in [names] if isinstance(names, str) else names:
            classifier.module(name.removesuffix(INPUT))
    classifier.layers = replace(found, **given)
    return logits


def _output(classifier: Classifier, size: int) -> Any:
    try:
        with torch.enable_grad():
            return classifier.network.body(classifier.example(size, TRIED).requires_grad_().clone())
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(
            f"the network fails on a batch of {size} px images ({cause}). Check dataset.size."
        ) from error


def _takes(classifier: Classifier, size: int) -> bool:
    try:
        with torch.no_grad():
            classifier.network.body(classifier.example(size))
    except Exception:
        return False
    return True


def _count_logits(output: Any, classifier: Classifier) -> int:
    if not isinstance(output, Tensor):
        raise ValueError(f"the network must return one tensor of logits, not a {type(output).__name__}.")
    step: Any = output.grad_fn
    if step is None:
        raise ValueError("no gradient reaches the image. Remove `no_grad` and `detach` from the network.")
    while type(step).__name__.startswith(RESHAPES):
        step = step.next_functions[0][0]
    if type(step).__name__.startswith(LINKS):
        raise ValueError("the network ends in a softmax or sigmoid. Remove it: explainers need the logits.")
    logits, card = output.numel() // TRIED, classifier.card
    if logits != len(card.classes) and (card.multilabel or (logits, len(card.classes)) != (1, 2)):
        raise ValueError(
            f"the network gives {logits} logits, but the data set has {len(card.classes)} classes. "
            "List them all under dataset.classes."
        )
    return logits
