"""What a network computes, as numbers that can be stored and compared: they change when its code does,
wherever that code lies, and not with a comment or a new torch."""

import hashlib

import numpy as np
import torch

from model_zoo.classifier import Classifier
from model_zoo.copying import copy_of
from model_zoo.seeding import seeded_globally
from model_zoo.shapes import averaged_down

Answers = dict[str, list[float]]
FIXED = "logits"
"""The key of the answers on fixed images, which do not depend on the data set."""
IMAGES = 4
ROUNDING = {"gradient": 5e-2, "bright": 5e-2, "training": 2e-3, "statistics": 2e-3}
"""How far answers may differ between machines, as a share of the largest. ReLUs tip a gradient."""
ROUNDING_OF_LOGITS = 5e-5


@torch.enable_grad()
def answers_of(model: Classifier) -> Answers:
    """Logits and input gradients on fixed images, and logits on each of the trial images."""
    images = model.patterns(IMAGES).requires_grad_()
    logits = model(images)
    (gradient,) = torch.autograd.grad(logits[:, -1].sum(), images)
    with torch.no_grad():
        on_data = {
            hashlib.sha256(image.numpy().tobytes()).hexdigest()[:16]: row.tolist()
            for image, row in zip(model.trial_images, model.network(model.example()), strict=True)
        }
    pooled = averaged_down(gradient.abs(), [4] * len(model.size))
    return {FIXED: logits.flatten().tolist(), "gradient": pooled.flatten().tolist(), **on_data}


@torch.no_grad()
def answers_in_training(model: Classifier) -> Answers:
    """Those of an untrained network, also with its dropout and its batch statistics at work.

    Far too bright images show a ceiling, such as ReLU6's, that only trained weights would reach.
    """
    model = copy_of(model)
    for weight in model.parameters():
        if not weight.any():  # A layer that starts at zero would hide all that lies before it.
            weight.copy_(torch.arange(weight.numel()).sin().view(weight.shape) / 10)
    answers, images = answers_of(model), model.patterns(IMAGES)
    with seeded_globally(0):
        more = {"bright": model(100 * images), "training": model.train()(images)}
    variances = [value.mean() for name, value in model.named_buffers() if name.endswith("running_var")]
    more["statistics"] = torch.tensor(variances or [0.0])
    return answers | {key: values.flatten().tolist() for key, values in more.items()}


def are_alike(first: Answers, second: Answers) -> bool:
    """Whether only rounding tells them apart, on all that both were asked."""

    def agree(key: str) -> bool:
        one, other = np.nan_to_num(first[key]), np.nan_to_num(second[key])
        # One image's logits may all be near zero.
        largest = np.abs(one if key in ROUNDING else np.nan_to_num([*one, *first[FIXED]])).max()
        limit = ROUNDING.get(key, ROUNDING_OF_LOGITS) * largest
        return one.shape == other.shape and bool(np.abs(one - other).max() <= limit)

    return all(map(agree, first.keys() & second.keys()))
