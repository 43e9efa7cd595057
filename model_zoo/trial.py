"""A first pass through a new classifier: it shows what is wrong, and where the layers are."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from model_zoo.classifier import Classifier
from model_zoo.layers import trace_layers

# Below this a deep network's last feature map has one place, and would be taken for its pooled features.
SMALLEST_TRACED = 64
LINKS = ("Softmax", "LogSoftmax", "Sigmoid")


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
    classifier.resizable = _takes(classifier, max(size + 32, SMALLEST_TRACED))
    body, traced_size = classifier.network.body, max(size, SMALLEST_TRACED) if classifier.resizable else size
    found = trace_layers(body, classifier.example(traced_size))
    given = {**getattr(body, "LAYERS", {}), **layers}
    for names in given.values():
        for name in [names] if isinstance(names, str) else names:
            classifier.module(name)
    classifier.layers = replace(found, **given)
    return logits


def _output(classifier: Classifier, size: int) -> Any:
    try:
        with torch.enable_grad():
            return classifier.network.body(classifier.example(size).requires_grad_().clone())
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"the network fails on a {size} px image ({cause}). Check dataset.size.") from error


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
    if type(output.grad_fn).__name__.startswith(tuple(f"{link}Backward" for link in LINKS)):
        raise ValueError("the network ends in a softmax or sigmoid. Remove it: explainers need the logits.")
    logits, card = output.numel(), classifier.card
    if logits != len(card.classes) and (card.multilabel or (logits, len(card.classes)) != (1, 2)):
        raise ValueError(
            f"the network gives {logits} logits, but the data set has {len(card.classes)} classes. "
            "List them all under dataset.classes."
        )
    return logits
