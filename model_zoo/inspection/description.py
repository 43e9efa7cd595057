"""How a classifier was read, in words for people."""

from typing import Any

import torch

from model_zoo.card import Card
from model_zoo.classifier import Classifier
from model_zoo.shapes import is_volume


def describe(model: Classifier) -> dict[str, Any]:
    """Its `preprocessing`, `output`, `link`, `layers` and `weights`."""
    card = model.card
    is_rgb = len(card.mean) == 3 and not is_volume(model.size)
    colours = "RGB" if is_rgb else "grey" if len(card.mean) == 1 else f"{len(card.mean)} channels"
    colours = f"grey, repeated as {colours}" if model.channels < len(card.mean) else colours
    layers = {role: _layer(model, role) for role in ("features", "middle")}
    return {
        "preprocessing": colours + scaling(card) + ", with each channel's opposite" * card.is_bcos,
        "output": _output(model),
        "link": "" if card.task == "regression" else card.link,
        "layers": {role: text for role, text in (layers | {"pooled": model.layers.pooled}).items() if text},
        "weights": model.weights_note,
    }


def scaling(card: Card, value_range: tuple[float, float] = (0, 1)) -> str:
    """What is done to images on this scale. The card's numbers are for pixels that hold it as [0, 1]."""
    black, span = value_range[0], value_range[1] - value_range[0]
    mean = tuple(round(black + span * value, 9) for value in card.mean)
    std = tuple(round(span * value, 9) for value in card.std)
    scale, further = (" in [0, 1]", "") if value_range == (0, 1) else ("", " further")
    if any(mean) or set(std) != {1}:
        return f"{scale}, less the mean {_numbers(mean)}, over the deviation {_numbers(std)}"
    return f"{scale}, not normalised{further}"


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
