"""Images, masks, maps and targets that are handed over as tensors or arrays: checked, and made uniform."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from adapters.maps import as_maps
from harness.evaluation.samples import Rows
from harness.refusal import Refusal
from model_zoo.spelling import suggestion

Normalisation = tuple[tuple[float, ...], tuple[float, ...]]
ROUNDING = 5e-3
"""How far outside [0, 1] half precision may leave a value."""
MOST_LABELS_IN_A_MASK, LARGEST_LABEL = 32, 127


def as_tensor(values: Any, what: str) -> Tensor:
    """On the CPU. A list of tensors, arrays or pictures is stacked."""
    if isinstance(values, Tensor):
        return values.detach().cpu().as_subclass(Tensor)
    if isinstance(values, list | tuple) and values and not np.isscalar(values[0]):
        parts = [as_tensor(value, what) for value in values]
        if len(kinds := {f"{tuple(part.shape)} of {part.dtype}" for part in parts}) > 1:
            raise Refusal(f"{what}: give all one shape and type, not {' and '.join(sorted(kinds)[:2])}.")
        return torch.stack(parts)
    # Converting would clip a deep grey picture, and turn a mask's labels into colours.
    if isinstance(values, Image.Image) and (
        values.getbands()[1:] or (values.mode == "P" and what != "masks")
    ):
        values = values.convert("RGB")
    try:
        return torch.from_numpy(np.array(values))
    except (RuntimeError, TypeError, ValueError) as error:
        is_paths = isinstance(values, list | tuple) and isinstance(values[0], str)
        found = "text. Files are read through a suite" if is_paths else f"a {type(values).__name__}"
        raise Refusal(f"{what}: give numbers in one tensor or array, not {found}.") from error


def checked_images(
    images: Any,
    normalisation: Normalisation | None = None,
    *,
    is_batch: bool = False,
    any_range: bool = False,
) -> Tensor:
    """(N, 3, H, W), as bytes or as floats in [0, 1]. A `normalisation` that they have been through is undone.

    With `is_batch`, three axes are known to be grey images, and not one in colour.
    """
    images = _channels_first(as_tensor(images, "images"), is_batch or isinstance(images, list | tuple))
    if images.dtype == torch.uint8 and normalisation is None:
        return images.expand(-1, 3, -1, -1)
    if images.dtype == torch.uint8:
        raise Refusal("images: bytes cannot have been normalised. Remove `normalised=True`.")
    images = images.float()
    low, high = map(float, images.aminmax())
    if not np.isfinite([low, high]).all():
        raise Refusal("images: some values are NaN or infinite.")
    if normalisation is not None:
        return _denormalised(images, normalisation, low, high)
    if not any_range and (low < -ROUNDING or high > 1 + ROUNDING):
        raise Refusal(
            f"images: their values run from {low:.3g} to {high:.3g}, not within [0, 1]. Divide them as in "
            "training, such as by 255. If they are normalised, pass `normalised=True` and a model from "
            "`harness.classifier(network, mean, std)`."
        )
    return images.expand(-1, 3, -1, -1)


def _channels_first(images: Tensor, is_batch: bool) -> Tensor:
    shape = tuple(images.shape)
    if images.ndim == 3 and (is_batch or (shape[0] not in (1, 3) and shape[2] != 3)):
        images = images[:, None]
    elif images.ndim == 4 and shape[1] not in (1, 3) and shape[3] in (1, 3):
        images = images.permute(0, 3, 1, 2)
    if images.ndim != 4 or images.shape[1] not in (1, 3) or not len(images):
        single = " For one image, add the first axis with `image[None]`." * (images.ndim < 4)
        raise Refusal(f"images: give one or more, shaped (N, 3, H, W) or (N, 1, H, W), not {shape}.{single}")
    if images.shape[2] != images.shape[3] or images.shape[2] < 8:
        raise Refusal(
            f"images: they must be square and 8 px or more, not {images.shape[2]}×{images.shape[3]}."
        )
    return images


def _denormalised(images: Tensor, normalisation: Normalisation, low: float, high: float) -> Tensor:
    mean, std = (torch.tensor(values).view(1, -1, 1, 1) for values in normalisation)
    if not mean.any() and (std == 1).all():
        raise Refusal(
            "images: `normalised=True` needs the mean and deviation that they were normalised with. "
            "Give a model from `harness.classifier(network, mean, std)`."
        )
    restored = torch.addcmul(mean, images, std)
    least, most = map(float, restored.aminmax())
    if least < -ROUNDING or most > 1 + ROUNDING:
        raise Refusal(
            f"images: undoing the model's `mean` and `std` gives values from {least:.3g} to {most:.3g}, not "
            "within [0, 1]. Give the values that the images were normalised with."
        )
    if low >= 0 and high <= 1 and mean.any() and high - low > 0.5:
        raise Refusal(
            "images: all their values lie in [0, 1], so they do not seem normalised. Remove "
            "`normalised=True`."
        )
    return restored.expand(-1, 3, -1, -1)


def as_bytes_if_exact(images: Tensor) -> Tensor:
    """Images from eight-bit files get the pixels, and so the seeds, that a run gives those files."""
    if not images.is_floating_point():
        return images
    scaled = images * 255
    rounded = scaled.round().clamp_(0, 255)
    return rounded.byte() if scaled.sub_(rounded).abs_().max() < 1e-3 else images


def checked_masks(masks: Any, count: int, size: int | None) -> list[NDArray[np.bool_] | None]:
    """One for each image, or None where it has none or an empty one."""
    if masks is None:
        return [None] * count
    _require_length(masks, count, "masks")
    planes = [None if mask is None else _plane(as_tensor(mask, "masks")) for mask in masks]
    given = [plane for plane in planes if plane is not None]
    for plane in given:
        if plane.shape != (size or len(plane),) * 2 or plane.shape != given[0].shape:
            wanted = f"({size}, {size})" if size else "square, like the others"
            raise Refusal(
                f"masks: each must be {wanted}, not {tuple(plane.shape)}. Resize them as the images were."
            )
    top = max((float(plane.float().max()) for plane in given), default=0)
    inside = [None if plane is None else _inside(plane, top) for plane in planes]
    if given and all(mask.all() for mask in inside if mask is not None):
        raise Refusal("masks: each covers its whole image. Give 0 outside the region, as in `masks == 2`.")
    return [mask if mask is not None and mask.any() else None for mask in inside]


def _plane(mask: Tensor) -> Tensor:
    """A grey mask may come with one channel, or with three that are equal."""
    mask = mask.squeeze()
    channels = mask.movedim(2, 0) if mask.shape[2:] == (3,) else mask
    return channels[0] if mask.ndim == 3 and (channels == channels[0]).all() else mask


def _inside(mask: Tensor, top: float) -> NDArray[np.bool_]:
    """Every label but 0 is inside. Soft edges and probabilities are cut at half of all masks' `top`."""
    if mask.dtype == torch.bool:
        return mask.numpy()
    values = mask.float()
    if not values.isfinite().all() or values.min() < 0:
        raise Refusal(
            "masks: some values are negative or NaN. Give 0 outside the region, and do not normalise them."
        )
    # `ToTensor` divides labels by 255 too.
    levels = values.unique() * (255 if top <= 1 else 1)
    is_labels = len(levels) <= MOST_LABELS_IN_A_MASK and bool(((levels - levels.round()).abs() < 1e-3).all())
    if not is_labels:
        return (values > top / 2).numpy()
    if levels[-1] > LARGEST_LABEL and ((levels > 0) & (levels < levels[-1] / 10)).any():
        raise Refusal(
            "masks: one has both faint and full values, as from compression or a label to ignore. "
            "Say what is inside, as in `masks > 127` or `masks == 1`."
        )
    return (values > 0).numpy()


def checked_maps(maps: Any, count: int | None, size: int | None, what: str = "maps") -> Tensor:
    """(N, H, W). Channels are summed, and a coarser map is resized."""
    maps = as_tensor(maps, what).float()
    if maps.ndim == 4 and maps.shape[3] in (1, 3) and maps.shape[1] == maps.shape[2] > 3:
        maps = maps.movedim(3, 1)
    if (
        maps.ndim not in (3, 4)
        or not maps.numel()
        or maps.shape[-1] != maps.shape[-2]
        or maps.shape[-1] > (size or maps.shape[-1])
    ):
        largest = f", with H = W at most {size}" if size else ", with H = W"
        raise Refusal(
            f"{what}: give maps shaped (N, H, W) or (N, C, H, W){largest}, not {tuple(maps.shape)}."
        )
    _require_length(maps, count or len(maps), what)
    side = size or maps.shape[-1]
    return as_maps(maps, torch.empty(()).expand(len(maps), 3, side, side))


def checked_targets(targets: Any, count: int, classes: Sequence[str], what: str = "targets") -> list[int]:
    """A class's index for each image, from indices or names, or from one for all."""
    targets = targets.tolist() if hasattr(targets, "tolist") else targets
    targets = list(targets) if isinstance(targets, list | tuple | range) else [targets] * count
    _require_length(targets, count, what)
    return [_class_index(target, classes, what) for target in targets]


def _class_index(target: Any, classes: Sequence[str], what: str) -> int:
    target = target.tolist() if hasattr(target, "tolist") else target
    target = target[0] if isinstance(target, list) and len(target) == 1 else target
    if isinstance(target, str):
        if target not in classes:
            hint = (
                "Name the classes in `harness.classifier(network, classes=…)`."
                if classes[0] == "0"
                else suggestion(target, classes)
            )
            raise Refusal(f'{what}: "{target}" is no class of the model. {hint}')
        return classes.index(target)
    if not isinstance(target, int | float) or target not in range(len(classes)):
        raise Refusal(
            f"{what}: give a class's name, or its index from 0 to {len(classes) - 1}, not {target!r}."
        )
    return int(target)


def _require_length(values: Any, count: int, what: str) -> None:
    if not hasattr(values, "__len__") or len(values) != count:
        found = len(values) if hasattr(values, "__len__") else f"a {type(values).__name__}"
        raise Refusal(f"{what}: there are {count} images, so give {count}, not {found}.")


@dataclass(frozen=True)
class ArrayImages:
    """Checked images and masks in memory, with the interface of a data set's `Images`."""

    images: Tensor
    masks: Sequence[NDArray[np.bool_] | None]
    _digests: dict[int, str] = field(default_factory=dict)

    def prepare(self) -> None:
        """There is nothing to decode."""

    def pixels(self, rows: Rows) -> NDArray[Any]:
        return self.images[list(rows)].permute(0, 2, 3, 1).numpy()

    preview = pixels

    def mask(self, row: int, target: int) -> NDArray[np.bool_] | None:
        return self.masks[row]

    def digests(self, rows: Rows) -> list[str]:
        for row in set(map(int, rows)) - self._digests.keys():
            pixels = as_bytes_if_exact(self.images[row]).permute(1, 2, 0).contiguous()
            self._digests[row] = hashlib.sha256(pixels.numpy().data).hexdigest()
        return [self._digests[row] for row in map(int, rows)]
