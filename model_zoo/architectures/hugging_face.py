"""Image classifiers of Hugging Face's `transformers`, from the hub or a folder. No remote code runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from model_zoo.weights.files import State

RAMP_WIDTH, RAMP_HEIGHT = 1500, 1000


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
    """Measured on test pictures, since each family of processors describes itself in other words."""
    with _transformers(name) as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)

    def processed(red: Any, green: Any, blue: Any) -> np.ndarray:
        colours = np.stack([np.broadcast_to(c, (RAMP_HEIGHT, RAMP_WIDTH)) for c in (red, green, blue)], -1)
        picture = Image.fromarray(colours.round().astype(np.uint8))
        return processor(picture, return_tensors="pt")["pixel_values"][0].double().numpy()

    black, white = processed(0, 0, 0), processed(255, 255, 255)
    ramps = processed(np.linspace(0, 255, RAMP_WIDTH), np.linspace(0, 255, RAMP_HEIGHT)[:, None], 0)
    size, std = black.shape[-1], 1 / (white - black).mean((1, 2))
    if black.shape == (3, size, size) and np.ptp([black, white], axis=(2, 3)).max() < 1e-3:
        red, green, _ = (ramps - black) / (white - black)
        lines = red.mean(0), green.mean(1)
        across, down = (size * np.polyfit(np.arange(size), line, 1)[0] for line in lines)
        resized = round(size / down) if down > 0.2 else 0
        shares = {"stretch": down, "crop": down * RAMP_HEIGHT / RAMP_WIDTH}
        ways = [way for way, share in shares.items() if abs(across - share) < 1 / size]
        if ways and resized >= size and all(abs(line.mean() - 0.5) < 1 / size for line in lines):
            keys = {"size": size, "resize": ways[0]}
            keys["interpolation"] = Image.Resampling(int(getattr(processor, "resample", 2))).name.lower()
            if resized > size or ways[0] == "crop":
                keys |= {"crop": size / resized, "crop_like": "transformers"}
            return Preprocessing(_rounded(-black.mean((1, 2)) * std), _rounded(std), keys)
    raise ValueError(
        f"the image processor of {name} does more than resize, crop and normalise RGB to a square. Wrap the "
        "model with its own steps in a module, and give that as `arch: file.py:function`."
    )


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{value:.6g}") + 0.0 for value in values)
