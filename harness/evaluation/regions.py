"""Which class of a segmentation is explained in an image, and over which pixels."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from adapters import Undefined
from harness.evaluation.samples import ImageSource, Sample, as_images
from model_zoo import Classifier

GivenRegions = Callable[[int, int], NDArray[np.bool_] | None]
"""From a row and a class to the pixels to explain, as `ImageSource.mask`. None where there are none."""


def images_at_once(model: Classifier, batch_size: int) -> int:
    """A model holds one region at a time. The changed copies of that image still fill its batches."""
    return 1 if model.card.task == "segmentation" else batch_size


def region_of(
    model: Classifier, source: ImageSource, sample: Sample, given: GivenRegions | None
) -> Tensor | None:
    """The given region, or else where the model predicts the class. None unless it segments."""
    if model.card.task != "segmentation":
        return None
    if given:
        mask = given(sample.row, sample.target)
        region = None if mask is None else torch.tensor(mask, device=model.device)
    else:
        region = model.card.segmented(_logits(model, source, sample.row))[0, sample.target]
    if region is None or not region.any():
        raise Undefined("empty_region")
    return region


def predicted_class(model: Classifier, source: ImageSource, row: int, given: GivenRegions | None) -> int:
    """The one with the most predicted pixels, or with the highest logits in a given region.

    It is never the background, which is the first class unless each has a sigmoid of its own.
    """
    logits = _logits(model, source, row)
    first = 0 if model.card.link == "sigmoid" and model.network.output.width > 1 else 1
    if given and (mask := given(row, 0)) is not None:
        amounts = logits[0][:, torch.tensor(mask, device=model.device)].sum(1)
    else:
        amounts = model.card.segmented(logits)[0].flatten(1).sum(1)
    return first + int(amounts[first:].argmax())


@torch.no_grad()
def _logits(model: Classifier, source: ImageSource, row: int) -> Tensor:
    return model.unsummed(as_images(source.pixels([row]), model.device))
