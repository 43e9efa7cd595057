"""Image classifiers of Hugging Face's `transformers`, from the hub or a folder. No remote code runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from model_zoo.weights.files import State

WIDTH, HEIGHT = 601, 400
"""Of the picture on which a processor is tried."""
GREY_LEVELS = 3
"""By which the processor's torchvision form may differ from Pillow."""


@dataclass(frozen=True)
class Preprocessing:
    """What a model's image processor does, in the words of a suite."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    dataset_keys: dict[str, Any]


@contextmanager
def _transformers(name: str) -> Iterator[Any]:
    try:
        import transformers
    except ImportError as error:
        raise ValueError(
            f'{name} is a transformers model. Install that library: pip install ".[transformers]" in a clone.'
        ) from error
    logging, verbosity = transformers.logging, transformers.logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(f"{name} does not load as an image classifier of transformers: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def configuration(name: str) -> Any:
    with _transformers(name) as transformers:
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)


def class_names(config: Any) -> tuple[str, ...]:
    """In the order of the logits; none where the configuration has only placeholders."""
    names = [str(config.id2label[index]) for index in range(config.num_labels)]
    if names[0] == "LABEL_0" or len(names) < 2:
        return ()
    # ImageNet has two classes named "crane".
    first = {name.casefold(): index for index, name in reversed(list(enumerate(names)))}
    return tuple(name if first[name.casefold()] == i else f"{name} ({i})" for i, name in enumerate(names))


def new_network(name: str, logits: int) -> nn.Module:
    with _transformers(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        config.num_labels = logits
        return transformers.AutoModelForImageClassification.from_config(config, trust_remote_code=False)


def trained_state(name: str) -> tuple[State, list[str]]:
    """The tensors that the checkpoint has, and the names of those that a classifier needs and it lacks."""
    with _transformers(name) as transformers:
        network, report = transformers.AutoModelForImageClassification.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True, dtype=torch.float32
        )
    missing = sorted(report["missing_keys"])
    return {key: value for key, value in network.state_dict().items() if key not in missing}, missing


def preprocessing(name: str) -> Preprocessing:
    """Found by trying the processor on pictures, since each family describes itself in other words."""
    with _transformers(name) as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)

    def processed(picture: Image.Image) -> np.ndarray:
        return processor(picture, return_tensors="pt")["pixel_values"][0].double().numpy()

    noise = np.random.RandomState(0).randint(0, 256, (20, 30, 3), dtype=np.uint8)
    picture = Image.fromarray(noise).resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR)
    black, white = (processed(Image.new("RGB", picture.size, colour)) for colour in ("black", "white"))
    size, std = black.shape[-1], 1 / (white - black).mean((1, 2))
    resample = Image.Resampling(int(getattr(processor, "resample", Image.Resampling.BILINEAR)))
    seen = 255 * ((processed(picture) - black) * std[:, None, None]).transpose(1, 2, 0)
    stated = [side for side in dict(processor.size).values() if side]
    sides = {size, *stated, int(size / (getattr(processor, "crop_pct", None) or 1))}
    for side, way in product(sorted(sides), ("stretch", "crop")) if black.shape == (3, size, size) else ():
        width = side if way == "stretch" else side * WIDTH // HEIGHT
        left, top = (width - size) // 2, (side - size) // 2
        ours = picture.resize((width, side), resample).crop((left, top, left + size, top + size))
        if side >= size and np.abs(np.asarray(ours) - seen).max() <= GREY_LEVELS:
            keys = {"size": size, "resize": way, "interpolation": resample.name.lower()}
            keys |= {"crop": size / side, "crop_like": "transformers"} if width > size else {}
            return Preprocessing(_rounded(-black.mean((1, 2)) * std), _rounded(std), keys)
    raise ValueError(
        f"the image processor of {name} does more than resize, crop and normalise RGB to a square. Wrap the "
        "model with its own steps in a module, and give that as `arch: file.py:function`."
    )


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{value:.6g}") + 0.0 for value in values)
