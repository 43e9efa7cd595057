"""Images, masks, maps and targets that are handed over as tensors or arrays: checked, and made uniform."""

import hashlib
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from adapters.maps import as_maps, can_cover
from harness.evaluation.samples import Rows
from harness.refusal import Refusal
from model_zoo.shapes import Size, is_volume
from model_zoo.spelling import suggestion

Normalisation = tuple[tuple[float, ...], tuple[float, ...]]
LEAST_SIDE, MOST_VOXELS = 8, 256**3
MOST_IN_MEMORY = 2**28
ROUNDING = 5e-3
"""How far outside [0, 1] half precision may leave a value."""
OWN_SCALE = 'On another scale, use `harness.classifier(network, value_range="zscore")` or a pair.'
MOST_LABELS_IN_A_MASK, LARGEST_LABEL = 32, 127


class ValueRange(NamedTuple):
    """The values of black and white in images that come on their network's own scale."""

    black: float
    white: float

    @property
    def normalisation(self) -> Normalisation:
        """The mean and deviation that lead back to them from [0, 1]."""
        span = self.white - self.black
        return (-self.black / span,), (1 / span,)


Z_RANGE = ValueRange(-2.5, 2.5)
"""The z-scores that count as black and white, about as under ImageNet's normalisation. None is clipped."""


class Spool(Sequence[Any]):
    """A list of arrays, or of None, that moves into a nameless temporary file once it is large."""

    def __init__(self, arrays: Iterable[NDArray[Any] | None] = ()) -> None:
        self._file = SpooledTemporaryFile(MOST_IN_MEMORY)  # noqa: SIM115 (it lives as long as the list)
        self._places: list[tuple[int, Size, np.dtype] | None] = []
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)
        self.extend(arrays)

    def extend(self, arrays: Iterable[NDArray[Any] | None]) -> None:
        for array in arrays:
            self._places.append(None if array is None else (self._file.seek(0, 2), array.shape, array.dtype))
            self._file.write(b"" if array is None else array.tobytes())

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, row: Any) -> Any:
        if (place := self._places[row]) is None:
            return None
        start, shape, kind = place
        with self._lock:
            self._file.seek(start)
            self._file.readinto((array := np.empty(shape, kind)).data)
        return array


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
    normalisation: Normalisation | ValueRange | None = None,
    *,
    is_batch: bool = False,
    any_range: bool = False,
) -> Tensor:
    """(N, C, *size), as bytes or floats in [0, 1]. A `normalisation` that they have been through is undone.

    A grey 2D image gets three channels. With `is_batch`, three axes are grey images, and not one in colour.
    """
    images = _channels_first(as_tensor(images, "images"), is_batch or isinstance(images, list | tuple))
    if images.dtype != torch.uint8 or normalisation is not None:
        images = _as_brightness(images, normalisation, any_range)
    return images.expand(-1, 3, -1, -1) if images.ndim == 4 and images.shape[1] == 1 else images


def size_of(images: Tensor) -> Size:
    return tuple(images.shape[2:])


def _as_brightness(
    images: Tensor, normalisation: Normalisation | ValueRange | None, any_range: bool
) -> Tensor:
    if images.dtype == torch.uint8 and not isinstance(normalisation, ValueRange):
        raise Refusal("images: bytes cannot have been normalised. Remove `normalised=True`.")
    images = images.float()
    low, high = map(float, images.aminmax())
    if not np.isfinite([low, high]).all():
        raise Refusal("images: some values are NaN or infinite.")
    if isinstance(normalisation, ValueRange):
        black, white = normalisation
        images = (images - black) / (white - black)
        # Z-scores have tails, so only what is mostly far outside is on another scale.
        if not any_range and ((images - 0.5).abs() > 1).count_nonzero() > images.numel() / 4:
            raise Refusal(
                f"images: their values run from {low:.3g} to {high:.3g}, and many lie far outside the "
                f"`value_range`, {black:g} to {white:g}. Give them as the network reads them."
            )
    elif normalisation is not None:
        return _denormalised(images, normalisation, low, high)
    elif not any_range and (low < -ROUNDING or high > 1 + ROUNDING):
        raise Refusal(
            f"images: their values run from {low:.3g} to {high:.3g}, not within [0, 1]. Divide them as in "
            "training, such as by 255. If they are normalised, pass `normalised=True` and a model from "
            f"`harness.classifier(network, mean, std)`. {OWN_SCALE}"
        )
    return images


def _channels_first(images: Tensor, is_batch: bool) -> Tensor:
    shape = tuple(images.shape)
    if images.ndim == 3 and (is_batch or (shape[0] not in (1, 3) and shape[2] != 3)):
        images = images[:, None]
    elif images.ndim in (4, 5) and shape[1] not in (1, 3) and shape[-1] in (1, 3):
        images = images.movedim(-1, 1)
    if images.ndim not in (4, 5) or not images.numel():
        single = " For one image, add the first axis with `image[None]`." * (images.ndim < 4)
        raise Refusal(
            f"images: give one or more, shaped (N, C, H, W) or (N, C, D, H, W), not {shape}.{single}"
        )
    if min(size := images.shape[2:]) < LEAST_SIDE or size.numel() > MOST_VOXELS:
        raise Refusal(
            f"images: each side must be {LEAST_SIDE} px or more, with at most {MOST_VOXELS:,} in all, not "
            f"{'×'.join(map(str, size))}. The channels come before the sides."
        )
    return images


def _denormalised(images: Tensor, normalisation: Normalisation, low: float, high: float) -> Tensor:
    mean, std = (torch.tensor(values).view(-1, *[1] * (images.ndim - 2)) for values in normalisation)
    if 1 not in (images.shape[1], max(len(mean), len(std))) and max(len(mean), len(std)) != images.shape[1]:
        raise Refusal(
            f"images: they have {images.shape[1]} channels, and the model's `mean` or `std` has not."
        )
    if not mean.any() and (std == 1).all():
        raise Refusal(
            "images: `normalised=True` needs the mean and deviation that they were normalised with. "
            f"Give a model from `harness.classifier(network, mean, std)`. {OWN_SCALE}"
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
    return restored


def as_bytes_if_exact(images: Tensor) -> Tensor:
    """Images from eight-bit files get the pixels, and so the seeds, that a run gives those files."""
    if not images.is_floating_point():
        return images
    scaled = images * 255
    rounded = scaled.round().clamp_(0, 255)
    return rounded.byte() if scaled.sub_(rounded).abs_().max() < 1e-3 else images


def checked_masks(
    masks: Any, count: int, size: Size | None, *, may_be_full: bool = False, classes: int = 0
) -> Sequence[NDArray[np.bool_] | None]:
    """One for each image, or None where it has none or an empty one. `classes` are a segmentation's."""
    if masks is None:
        return [None] * count
    _require_length(masks, count, "masks")
    planes = partial(_planes, masks, size, classes)
    top = max((float(mask.float().max()) for mask in planes() if mask is not None), default=0)
    inside = (None if mask is None else _inside(mask, top) for mask in planes())
    checked = Spool(mask if mask is not None and mask.any() else None for mask in inside)
    if (
        top
        and not may_be_full
        and all(
            kept is not None and kept.all()
            for kept, mask in zip(checked, masks, strict=True)
            if mask is not None
        )
    ):
        raise Refusal("masks: each covers its whole image. Give 0 outside the region, as in `masks == 2`.")
    return checked


def checked_label_masks(
    masks: Any, count: int, size: Size, classes: int
) -> Sequence[NDArray[np.uint8] | None]:
    """Each pixel's class, from masks that hold its number, or that have a channel for each class."""
    _require_length(masks, count, "masks")

    def checked(mask: Tensor) -> NDArray[np.uint8]:
        if strange := [value for value in mask.unique().tolist() if value not in range(min(classes, 256))]:
            raise Refusal(
                f"masks: one has the value {strange[-1]:g}. Give each pixel's class, from 0 to {classes - 1}."
            )
        return mask.byte().numpy()

    return Spool(None if mask is None else checked(mask) for mask in _planes(masks, size, classes))


def _planes(masks: Any, size: Size | None, classes: int) -> Iterable[Tensor | None]:
    """Each mask without its channel. It may come with one, three that are equal, or one for each class."""
    for mask in masks:
        if mask is not None:
            mask = as_tensor(mask, "masks").squeeze()
            if mask.shape == (classes, *(size or ())) and (mask.bool().sum(0) == 1).all():
                mask = mask.bool().byte().argmax(0)
            channels = mask.movedim(2, 0) if mask.shape[2:] == (3,) else mask
            if mask.ndim == 3 and len(channels) < LEAST_SIDE and (channels == channels[0]).all():
                mask = channels[0]
            size = size or (
                tuple(mask.shape) if mask.ndim == 3 and min(mask.shape) > 3 else tuple(mask.shape[-2:])
            )
            if mask.shape != size or len(size) < 2:
                raise Refusal(
                    f"masks: each must be {size}, not {tuple(mask.shape)}. Resize them as the images were."
                )
        yield mask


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


def checked_maps(maps: Any, count: int | None, size: Size | None, what: str = "maps") -> Tensor:
    """(N, *size). Channels are summed, and a coarser map is resized."""
    maps = as_tensor(maps, what).float()
    if (
        maps.ndim in (4, 5)
        and maps.shape[-1] in (1, 3)
        and min(maps.shape[1:-1]) > 3
        and len(size or ()) < maps.ndim - 1
    ):
        maps = maps.movedim(-1, 1)
    # Without images or masks, four axes are volumes if the second is too long to be channels.
    is_solid = is_volume(size) if size else maps.ndim == 5 or (maps.ndim == 4 and maps.shape[1] >= LEAST_SIDE)
    axes, grid = ("D, H, W", maps.shape[-3:]) if is_solid else ("H, W", maps.shape[-2:])
    if maps.ndim - is_solid not in (3, 4) or not maps.numel() or not can_cover(grid, size or grid):
        like = f", in the proportions of {size} and no larger" if size else ""
        raise Refusal(
            f"{what}: give maps shaped (N, {axes}) or (N, C, {axes}){like}, not {tuple(maps.shape)}."
        )
    _require_length(maps, count or len(maps), what)
    return as_maps(maps, torch.empty(()).expand(len(maps), 1, *(size or grid)))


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
    """Checked images and masks from Python, with the interface of a data set's `Images`."""

    images: Tensor | Spool
    """Each with its channels first."""
    masks: Sequence[NDArray[np.bool_] | None]
    placements: Sequence[Any] = ()
    """Of volumes that came with an affine."""
    label_masks: Sequence[NDArray[np.uint8] | None] = ()
    """In place of `masks`, for a segmentation with several classes: each pixel's class."""
    regions: Mapping[str, Sequence[NDArray[np.bool_] | None]] = field(default_factory=dict)
    _digests: dict[int, str] = field(default_factory=dict)

    @property
    def has_masks(self) -> bool:
        return any(mask is not None for mask in self.masks)

    def region(self, row: int, name: str) -> NDArray[np.bool_] | None:
        return self.regions[name][row]

    def prepare(self) -> None:
        """There is nothing to decode."""

    def pixels(self, rows: Rows) -> NDArray[Any]:
        return self.batch(rows).movedim(1, -1).numpy()

    def batch(self, rows: Rows) -> Tensor:
        """With the channels first."""
        if isinstance(self.images, Tensor):
            return self.images[list(rows)]
        images = [torch.from_numpy(self.images[row]) for row in rows]
        if any(image.is_floating_point() for image in images):
            images = [image if image.is_floating_point() else image / 255 for image in images]
        return torch.stack(images)

    preview = pixels

    def mask(self, row: int, target: int) -> NDArray[np.bool_] | None:
        if self.label_masks and (labels := self.label_masks[row]) is not None:
            return mask if (mask := labels == target).any() else None
        return self.masks[row]

    def placement(self, row: int) -> Any:
        return self.placements[row] if self.placements else None

    def digests(self, rows: Rows) -> list[str]:
        for row in set(map(int, rows)) - self._digests.keys():
            pixels = as_bytes_if_exact(self.batch([row])[0]).movedim(0, -1).contiguous()
            self._digests[row] = hashlib.sha256(pixels.numpy().data).hexdigest()
        return [self._digests[row] for row in map(int, rows)]
