"""Labelled images from Python as a data set: tensors, arrays, a `Dataset`, a `DataLoader` or any iterable."""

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
from harness.data.labels import JOINER, check_classes
from harness.data.listing import OWN_COLUMNS, PixelOptions
from harness.data.pixels.geometry import Sizing
from harness.evaluation.arrays import (
    Normalisation,
    as_bytes_if_exact,
    as_tensor,
    checked_images,
    checked_targets,
)
from harness.refusal import Refusal, refusing
from model_zoo.shapes import sides

MOST_BYTES, MOST_IMAGES = 8 * 2**30, 200_000
"""All the images are held in memory."""


class Gathered(NamedTuple):
    images: Tensor
    labels: list[Any]
    masks: list[Any] | None
    """Where the items had a third part named `mask`."""
    classes: tuple[str, ...]
    """Those that the source names, as an `ImageFolder` does."""


def gather(
    images: Any, labels: Any, normalisation: Normalisation | None, *, has_companions: bool
) -> Gathered:
    """`has_companions` says that other arguments go with the images by position."""
    is_list = isinstance(images, list | tuple) and not (
        images and isinstance(images[0], tuple | list | Mapping)
    )
    if is_list or isinstance(images, Tensor | np.ndarray):
        if labels is None:
            raise Refusal("labels: give one for each image.")
        return Gathered(as_bytes_if_exact(checked_images(images, normalisation)), _listed(labels), None, ())
    parts: list[Tensor] = []
    own_labels, masks, count, size = [], [], 0, 0
    for batch, batch_labels, batch_masks in _batches(images, has_companions or labels is not None):
        parts.append(as_bytes_if_exact(checked_images(batch, normalisation, is_batch=True)))
        own_labels += batch_labels
        masks += batch_masks or [None] * len(parts[-1])
        count, size = count + len(parts[-1]), size + parts[-1].nbytes
        if parts[-1].shape[2:] != parts[0].shape[2:]:
            raise Refusal(
                f"images: they have several sizes, {parts[0].shape[-1]} and {parts[-1].shape[-1]} px."
            )
        if size > MOST_BYTES or count > MOST_IMAGES:
            raise Refusal(
                f"images: more than {MOST_IMAGES:,}, or {MOST_BYTES // 2**30} GiB, cannot be held in memory. "
                "Give a subset, or name their files in a suite."
            )
    if not parts:
        raise Refusal("images: there are none. A generator that has been read once is empty.")
    if any(part.is_floating_point() for part in parts):
        parts = [part if part.is_floating_point() else part / 255 for part in parts]
    if labels is None and not own_labels:
        raise Refusal("labels: give one for each image, or let each item be (image, label).")
    labels = own_labels if labels is None else _listed(labels)
    return Gathered(torch.cat(parts), labels, masks, _classes_of(images))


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
        if is_batched or as_tensor(image, "images").ndim == 4:
            yield image, [] if label is None else _listed(label), [] if mask is None else list(mask)
        else:
            yield [image], [] if label is None else _listed([label]), [] if mask is None else [mask]
    if done < length:
        raise Refusal(f"images: the {type(source).__name__} ended after {done} of its {length} items.")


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
            item.get("mask"),
        )
    if isinstance(item, tuple | list):
        return item[0], item[1] if item[1:] else None, None
    return item, None, None


def is_multilabel(labels: list[Any]) -> bool:
    """Whether they are rows of 0 and 1, not all with a single 1."""
    return any(isinstance(row, list) and len(row) > 1 and sum(row) != 1 for row in labels)


def dataset_of(
    labels: list[Any], classes: tuple[str, ...], ids: list[str], groups: Sequence[Any] | None, size: int
) -> Dataset:
    """All of them test images."""
    with refusing("model"):
        check_classes(classes)
    if len(labels) != len(ids):
        raise Refusal(f"labels: there are {len(ids)} images, so give {len(ids)}, not {len(labels)}.")
    if any(isinstance(row, list) and len(row) > 1 for row in labels):
        if any(not isinstance(row, list) or len(row) != len(classes) for row in labels):
            raise Refusal(
                f"labels: a row for an image holds 0 or 1 for each of the model's {len(classes)} classes."
            )
        names = [JOINER.join(name for name, has in zip(classes, row, strict=True) if has) for row in labels]
    else:
        names = [classes[index] for index in checked_targets(labels, len(ids), classes, "labels")]
    columns = {"image": ids, "split": "test", "group": ids if groups is None else groups, "label": names}
    return Dataset(
        name="images",
        title="Images",
        classes=classes,
        classes_guessed=False,
        multilabel=is_multilabel(labels),
        sizing=Sizing(sides(size)),
        table=pd.DataFrame(dict.fromkeys(OWN_COLUMNS, "") | columns),
        subgroups=(),
        grouped_by=() if groups is None else ("groups",),
        notes=(),
        root=Path(),
        accept_leaks=(),
        pixel_options=PixelOptions(),
        version="",
    )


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
