"""How a classifier was read, in words for people."""

from typing import Any

import torch

from model_zoo.classifier import Classifier
from model_zoo.shapes import is_volume


def describe(model: Classifier) -> dict[str, Any]:
    """Its `preprocessing`, `output`, `link`, `layers` and `weights`."""
    card = model.card
    is_rgb = len(card.mean) == 3 and not is_volume(model.size)
    colours = "RGB" if is_rgb else "grey" if len(card.mean) == 1 else f"{len(card.mean)} channels"
    colours = f"grey, repeated as {colours}," if model.channels < len(card.mean) else colours
    is_normalised = any(card.mean) or set(card.std) != {1}
    scaling = f"less the mean {_numbers(card.mean)}, over the deviation {_numbers(card.std)}"
    layers = {role: _layer(model, role) for role in ("features", "middle")}
    return {
        "preprocessing": f"{colours} in [0, 1], {scaling if is_normalised else 'not normalised'}"
        + ", with each channel's opposite" * card.is_bcos,
        "output": _output(model),
        "link": "" if card.task == "regression" else card.link,
        "layers": {role: text for role, text in (layers | {"pooled": model.layers.pooled}).items() if text},
        "weights": model.weights_note,
    }


def _output(model: Classifier) -> str:
    card, output = model.card, model.network.output
    if card.task == "regression":
        return f"a value{output.where}"
    return str(output) + (f", one for two classes; positive is {card.classes[-1]}" * (output.width == 1))


def _numbers(values: tuple[float, ...]) -> str:
    return (
        f"{values[0]:.4g}" if len(set(values)) == 1 else f"({', '.join(f'{value:.4g}' for value in values)})"
    )


@torch.no_grad()
def _layer(model: Classifier, role: str) -> str | None:
    if (name := getattr(model.layers, role)) is None:
        return None
    with model.watching(role) as layer:
        model.network(model.example()[:1])
    return f"{name} ({'×'.join(map(str, layer.activation.shape[2:]))})"
