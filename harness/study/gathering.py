"""Labelled images from Python as a data set: tensors, arrays, a `Dataset`, a `DataLoader` or any iterable."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from harness.data import Dataset
from harness.data.files import stem
from harness.data.labels import JOINER, check_classes, value_text
from harness.data.listing import OWN_COLUMNS, PixelOptions
from harness.data.pixels.geometry import Sizing, times
from harness.data.pixels.series import LPS_TO_RAS
from harness.evaluation.arrays import (
    LEAST_SIDE,
    Normalisation,
    Spool,
    ValueRange,
    as_bytes_if_exact,
    as_tensor,
    checked_images,
    checked_targets,
)
from harness.refusal import Refusal, refusing
from model_zoo.target import Task
from reports.placement import Placement

MOST_BYTES, MOST_IMAGES = 32 * 2**30, 200_000
"""So that an endless source fills no disk."""


class Gathered(NamedTuple):
    images: Tensor | Spool
    labels: list[Any]
    masks: Spool | None
    """Where the items had a part named `mask`, or a label that is an image."""
    classes: tuple[str, ...]
    """Those that the source names, as an `ImageFolder` does."""
    provenances: list["Provenance"]


class Provenance(NamedTuple):
    """What MONAI's `MetaTensor` knows of the scan that it was read from."""

    name: str
    placement: Placement | None


def gather(
    images: Any,
    labels: Any,
    normalisation: Normalisation | ValueRange | None,
    *,
    has_companions: bool,
    needs_labels: bool = True,
) -> Gathered:
    """`has_companions` says that other arguments go with the images by position."""
    is_list = isinstance(images, list | tuple) and not (
        images and isinstance(images[0], tuple | list | Mapping)
    )
    if is_list or isinstance(images, Tensor | np.ndarray):
        if labels is None and needs_labels:
            raise Refusal("labels: give one for each image.")
        pixels = as_bytes_if_exact(checked_images(images, normalisation))
        return Gathered(
            pixels, [] if labels is None else _listed(labels), None, (), _provenances(images, len(pixels))
        )
    spool, masks, own_labels, provenances, size, shapes = Spool(), Spool(), [], [], 0, set()
    for batch, batch_labels, batch_masks in _batches(images, has_companions or labels is not None):
        pixels = as_bytes_if_exact(checked_images(batch, normalisation, is_batch=True))
        shapes.add(times(pixels.shape[1:]))
        if len(shapes) > 1:
            raise Refusal(
                f"images: they have several sizes, {' and '.join(sorted(shapes))} with their channels. "
                "Resize, crop or pad them to one."
            )
        spool.extend(pixels.numpy())
        masks.extend(
            None if mask is None else as_tensor(mask, "masks").numpy()
            for mask in batch_masks or [None] * len(pixels)
        )
        own_labels += batch_labels
        size += pixels.nbytes
        provenances += _provenances(batch, len(pixels))
        if size > MOST_BYTES or len(spool) > MOST_IMAGES:
            raise Refusal(
                f"images: there are more than {MOST_IMAGES:,}, or {MOST_BYTES // 2**30} GiB. "
                "Give a subset, or name their files in a suite."
            )
    if not spool:
        raise Refusal("images: there are none. A generator that has been read once is empty.")
    if labels is None and not own_labels and needs_labels:
        hint = ' For a segmentation, give `harness.classifier(network, task="segmentation")`.'
        has_masks = masks[0] is not None
        raise Refusal(
            f"labels: give one for each image, or let each item be (image, label).{hint * has_masks}"
        )
    return Gathered(
        spool, own_labels if labels is None else _listed(labels), masks, _classes_of(images), provenances
    )


def _provenances(images: Any, count: int) -> list[Provenance]:
    """Indexing a batch of `MetaTensor`s gives each its own `meta`."""
    has_meta = hasattr(images[0] if isinstance(images, list | tuple) else images, "meta")
    return [_provenance(images[row]) if has_meta else Provenance("", None) for row in range(count)]


def _provenance(image: Any) -> Provenance:
    meta = getattr(image, "meta", {})
    name, affine = meta.get("filename_or_obj"), np.asarray(meta.get("affine", np.eye(4)))
    name = stem(name) if isinstance(name, str) else ""
    if "original_affine" in meta:
        scan_affine, scan_shape = np.asarray(meta["original_affine"]), meta.get("spatial_shape", ())
    else:  # An array's file gives no place, and without a file the identity says nothing.
        scan_affine, scan_shape = affine, () if name or np.array_equal(affine, np.eye(4)) else image.shape[1:]
    if image.ndim != 4 or len(scan_shape) != 3 or {affine.shape, scan_affine.shape} != {(4, 4)}:
        return Provenance(name, None)
    to_ras = LPS_TO_RAS if meta.get("space") == "LPS" else np.eye(4)
    # Its transforms keep `affine` true.
    return Provenance(name, Placement.of(to_ras @ affine, to_ras @ scan_affine, scan_shape))


def _classes_of(source: Any) -> tuple[str, ...]:
    """Also through loaders and subsets."""
    while not hasattr(source, "classes") and hasattr(source, "dataset"):
        source = source.dataset
    classes = getattr(source, "classes", ())
    return tuple(map(str, classes)) if isinstance(classes, Iterable) else ()


def _listed(values: Any) -> list[Any]:
    """Each label as a plain value, or as a flat list of them."""
    if isinstance(values, pd.DataFrame):
        raise Refusal(
            "labels: give the table's columns in the model's order, as `table[classes].to_numpy()`."
        )
    if isinstance(values, str) or not isinstance(labels := _plain(values), list):
        raise Refusal(f"labels: give one for each image, not {values!r}.")
    for label in labels:
        is_row = isinstance(label, list) and len(label) > 1
        if is_row and not all(isinstance(cell, int | float) and cell in (0, 1) for cell in label):
            raise Refusal("labels: each is a class's index or name, or a row with 0 or 1 for each class.")
    return labels


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    is_many = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    return [_plain(part) for part in value] if is_many else value


def _batches(source: Any, has_companions: bool) -> Iterator[tuple[Any, list[Any], list[Any]]]:
    """Each batch's images, labels and masks. It refuses a source that ends before its stated length."""
    if (not isinstance(source, Iterable) and not hasattr(source, "__getitem__")) or isinstance(
        source, str | Path | Mapping | pd.DataFrame
    ):
        raise Refusal(
            f"images: give a tensor, an array, a Dataset or a DataLoader, not a {type(source).__name__}."
        )
    is_batched = isinstance(source, DataLoader) and source.batch_sampler is not None
    source = _in_order(source, has_companions) if isinstance(source, DataLoader) else source
    try:
        length = len(source)
    except TypeError:
        length = 0
    is_indexed = length and not isinstance(source, Iterable)
    done = 0
    for item in _read((source[i] for i in range(length)) if is_indexed else source):
        done += 1
        image, label, mask = _parts(item)
        if (
            mask is None
            and len(shape := getattr(label, "shape", ())) > 1
            and shape[-2:] == np.shape(image)[-2:]
        ):
            label, mask = None, label  # As in MONAI's sets for segmentation
        if is_batched or _is_batch(as_tensor(image, "images").shape):
            yield image, [] if label is None else _listed(label), [] if mask is None else list(mask)
        else:
            yield [image], [] if label is None else _listed([label]), [] if mask is None else [mask]
    if done < length:
        raise Refusal(f"images: the {type(source).__name__} ended after {done} of its {length} items.")


def _is_batch(shape: torch.Size) -> bool:
    """Four axes are one volume, (C, D, H, W), unless the second or the last is too short for a side."""
    return len(shape) == 5 or (len(shape) == 4 and min(shape[1], shape[3]) < LEAST_SIDE)


def _read(items: Iterable[Any]) -> Iterator[Any]:
    try:
        yield from items
    except Exception as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise Refusal(f"images: reading them raised {type(error).__name__}: {cause}") from error


def _in_order(loader: DataLoader[Any], has_companions: bool) -> DataLoader[Any]:
    """Each of a loader's images once, and in its data set's order, to which masks and groups belong."""
    if isinstance(loader.dataset, IterableDataset):
        return loader
    rows = _rows_of(loader)
    if has_companions and (rows is None or len(rows) < len(loader.dataset)):  # type: ignore[arg-type]
        raise Refusal(
            "images: this DataLoader draws its own order, so masks, groups, ids and maps could not be "
            "matched to its images. Give its data set, or a `Subset` of it."
        )
    if rows is None:
        return loader
    options: dict[str, Any] = {"num_workers": loader.num_workers, "collate_fn": loader.collate_fn}
    return DataLoader(loader.dataset, loader.batch_size, sampler=rows, generator=torch.Generator(), **options)


def _rows_of(loader: DataLoader[Any]) -> Sequence[int] | None:
    """All that torch's own samplers can draw. None for any other."""
    sampler: Any = loader.sampler
    if loader.batch_sampler is not None and not loader.batch_size:
        return None
    if isinstance(sampler, SequentialSampler | RandomSampler):
        return range(len(sampler.data_source))
    if isinstance(sampler, WeightedRandomSampler):
        return sampler.weights.nonzero().flatten().tolist()
    return sorted(set(map(int, sampler.indices))) if isinstance(sampler, SubsetRandomSampler) else None


def _parts(item: Any) -> tuple[Any, Any, Any]:
    if isinstance(item, Mapping):
        image = next((item[key] for key in ("image", "img", "pixel_values") if key in item), None)
        if image is None:
            raise Refusal(f'images: an item has the keys {", ".join(map(str, item))}, and none is "image".')
        return (
            image,
            next((item[key] for key in ("label", "labels", "lab", "target") if key in item), None),
            item.get("mask", item.get("seg")),
        )
    if isinstance(item, tuple | list):
        return item[0], item[1] if item[1:] else None, None
    return item, None, None


def is_multilabel(labels: list[Any]) -> bool:
    """Whether they are rows of 0 and 1, not all with a single 1."""
    return any(isinstance(row, list) and len(row) > 1 and sum(row) != 1 for row in labels)


def dataset_of(
    labels: list[Any],
    classes: tuple[str, ...],
    ids: list[str],
    groups: Sequence[Any] | None,
    shape: Sequence[int],
    task: Task = "classification",
    has_masks: bool = False,
) -> Dataset:
    """All of them test images. `shape` is one image's, with its channels first."""
    with refusing("model"):
        check_classes(classes)
    names = [""] * len(ids) if task == "segmentation" else _label_texts(labels, len(ids), classes, task)
    columns = {"image": ids, "split": "test", "group": ids if groups is None else groups, "label": names}
    columns["mask"] = [("given",) * has_masks] * len(ids)
    return Dataset(
        name="images",
        title="Images",
        classes=classes,
        classes_guessed=False,
        multilabel=task == "classification" and is_multilabel(labels),
        task=task,
        sizing=Sizing(tuple(shape[1:])),
        channels=shape[0],
        table=pd.DataFrame(dict.fromkeys(OWN_COLUMNS, "") | columns),
        subgroups=(),
        grouped_by=() if groups is None else ("groups",),
        notes=(),
        root=Path(),
        accept_leaks=(),
        pixel_options=PixelOptions(),
        version="",
    )


def _label_texts(labels: list[Any], count: int, classes: tuple[str, ...], task: Task) -> list[str]:
    if len(labels) != count:
        raise Refusal(f"labels: there are {count} images, so give {count}, not {len(labels)}.")
    if task == "regression":
        return [*map(_value_text, labels)]
    if any(isinstance(row, list) and len(row) > 1 for row in labels):
        if any(not isinstance(row, list) or len(row) != len(classes) for row in labels):
            raise Refusal(
                f"labels: a row for an image holds 0 or 1 for each of the model's {len(classes)} classes."
            )
        return [JOINER.join(name for name, has in zip(classes, row, strict=True) if has) for row in labels]
    try:
        return [classes[index] for index in checked_targets(labels, count, classes, "labels")]
    except Refusal as refusal:
        may_be_values = len(classes) == 2 and not any(isinstance(label, str) for label in labels)
        hint = ' If they are measurements or grades, give `harness.classifier(network, task="regression")`.'
        raise Refusal(f"{refusal}{hint * may_be_values}") from None


def _value_text(label: Any) -> str:
    value = label[0] if isinstance(label, list) and len(label) == 1 else label
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise Refusal(f"labels: a regression has one finite number for each image, not {label!r}.")
    return value_text(value)


def names_for(values: Any, count: int, what: str) -> list[str]:
    """Ids or patients, as text."""
    if not isinstance(values := _plain(values), list):
        raise Refusal(f"{what}: there are {count} images, so give a list of {count}, not {values!r}.")
    if len(values) != count:
        raise Refusal(f"{what}: there are {count} images, so give {count}, not {len(values)}.")
    names = ["" if pd.isna(value) is True else str(value) for value in values]
    if "" in names:
        raise Refusal(f"{what}: that of image {names.index('')} is missing.")
    return names
