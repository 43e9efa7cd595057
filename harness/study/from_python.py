"""Opening a study of live models and images, for `harness.evaluate`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from adapters import EXPLAINERS, Explainer
from harness.evaluation.arrays import ArrayImages, ValueRange, checked_label_masks, checked_masks
from harness.evaluation.given import given_explainer
from harness.evaluation.live import LiveModel, borrowed, code_of, scale_of, task_of
from harness.refusal import Refusal
from harness.study.choosing import selection_of
from harness.study.data import Data
from harness.study.gathering import dataset_of, gather, is_multilabel, names_for
from harness.study.machine import Machine, MachineOptions
from harness.study.opening import PathName, Study
from harness.study.origins import Origin, no_model
from harness.suite.standard import with_standard
from harness.suite.validation import validate
from model_zoo import Classifier
from model_zoo.shapes import Size
from model_zoo.target import Task
from reports.schema import LESION

PLACE = "evaluate"


@contextmanager
def live_study(
    model: Any,
    images: Any,
    labels: Any,
    *,
    masks: Any,
    regions: Any,
    groups: Any,
    ids: Any,
    explainers: Any,
    metrics: Any,
    normalised: bool,
    out: PathName | None,
    device: str | None,
    batch_size: int | None,
    **suite_keys: Any,
) -> Iterator[Study]:
    """`suite_keys` stand in the suite as they are."""
    networks = _networks(model)
    task = _task(networks)
    if (segments := task == "segmentation") and labels is not None:
        if masks is not None:
            raise Refusal("labels: a segmentation has none beside its `masks`. Leave them out.")
        labels, masks = None, labels
    given_maps = [e for e in _labelled(explainers, "explainers").values() if hasattr(e, "shape")]
    has_companions = bool(given_maps) or any(values is not None for values in (masks, regions, groups, ids))
    scale = _scale(networks, normalised)
    data = gather(images, labels, scale, has_companions=has_companions, needs_labels=not segments)
    count, shape = len(data.images), tuple(data.images[0].shape)
    size, files = shape[1:], [name for name, _ in data.provenances]
    own_ids = files if len(set(files) - {""}) == count else range(count)
    ids = names_for(own_ids if ids is None else ids, count, "ids")
    if len(set(ids)) < count:
        raise Refusal("ids: each image needs its own.")
    groups = None if groups is None else names_for(groups, count, "groups")
    masks = data.masks if masks is None else masks
    source = ArrayImages(
        data.images,
        # How a segmentation's masks are read depends on its classes, which only the trial shows.
        checked_masks(None if segments else masks, count, size),
        [placement for _, placement in data.provenances],
        regions=_regions(regions, count, size),
    )
    content = {key: value for key, value in suite_keys.items() if value is not None}
    content |= {
        "dataset": {"name": "images", "size": size, "task": task},
        "models": {name: {"arch": "module"} for name, _ in networks},
    }
    entries: list[Explainer] = []
    if explainers is not None:
        content["explainers"], entries = _explainer_specs(explainers, ids, size, is_stored=out is not None)
    if metrics is not None:
        content["metrics"] = {k: _spec(entry) for k, entry in _labelled(metrics, "metrics").items()}
    known = masks if segments and isinstance(masks, Iterable) else source.masks
    has_masks = any(mask is not None for mask in known)
    suite = with_standard(validate(content, PLACE), has_masks=has_masks)
    with ExitStack() as stack:
        stack.enter_context(EXPLAINERS.including(entries))
        selection = selection_of(suite, PLACE)
        first = next((p for network in networks.values() for p in network.parameters()), None)
        machine = Machine.choose(
            MachineOptions(device or str(getattr(first, "device", "cpu")), batch_size), size
        )
        classifiers: dict[tuple[str, str], Classifier] = {}
        for key, network in networks.items():
            asked = {"multilabel": task == "classification" and is_multilabel(data.labels)}
            classifiers[key] = stack.enter_context(
                borrowed(network, source.batch(range(min(2, count))), device=machine.device, **asked)
            )
            if out is not None and isinstance(network, LiveModel):
                classifiers[key].code = code_of(network.network)
        classes = _classes(list(classifiers.values()), data.classes, data.labels)
        if task == "regression" and classes[1:]:
            raise Refusal(
                f"model: it gives {len(classes)} values an image. Wrap it in a module that returns the one "
                "that the labels are of."
            )
        if segments and classes[2:] and masks is not None:
            source = replace(source, label_masks=checked_label_masks(masks, count, size, len(classes)))
        elif segments:
            source = replace(source, masks=checked_masks(masks, count, size, classes=2))
        dataset = dataset_of(data.labels, classes, ids, groups, shape, task, has_masks)
        dataset = replace(dataset, given_range=scale if isinstance(scale, ValueRange) else None)
        origins = [Origin(*key, source=classifier) for key, classifier in classifiers.items()] or [
            no_model(dataset)
        ]
        folder = None if out is None else Path(out).expanduser()
        yield Study(
            suite,
            PLACE,
            False,
            folder,
            machine,
            selection,
            origins,
            Data(dataset, source, ["test"], machine.device, suite.seed),
        )


def _regions(regions: Any, count: int, size: tuple[int, ...]) -> dict[str, Any]:
    if regions is not None and (not isinstance(regions, Mapping) or LESION in regions):
        raise Refusal(f'regions: give masks by any name but "{LESION}", as in `{{"ink": masks}}`.')
    checked = {}
    for name, masks in (regions or {}).items():
        try:
            checked[str(name)] = checked_masks(masks, count, size)
        except Refusal as refusal:
            raise Refusal(f'regions["{name}"]: {str(refusal).removeprefix("masks: ")}') from refusal
    return checked


def _networks(model: Any) -> dict[tuple[str, str], nn.Module]:
    """By model and replicate. A mapping holds several models, and a list the replicates of one."""
    named = {} if model is None else model if isinstance(model, Mapping) else {"model": model}
    networks: dict[tuple[str, str], nn.Module] = {}
    for name, given in named.items():
        replicates = (
            {str(i): one for i, one in enumerate(given)} if isinstance(given, list | tuple) else {"": given}
        )
        for replicate, one in replicates.items():
            networks[str(name), replicate] = (
                one if isinstance(one, LiveModel | Classifier) else LiveModel(one)
            )
    return networks


def _task(networks: Mapping[Any, nn.Module]) -> Task:
    if len(found := {*map(task_of, networks.values() or [None])}) > 1:
        raise Refusal(f"model: the models must have one task, not {' and '.join(sorted(found))}.")
    return found.pop()


def _scale(networks: Mapping[Any, nn.Module], normalised: bool) -> Any:
    if len(found := {scale_of(network, normalised) for network in networks.values() or [None]}) > 1:
        raise Refusal(
            "images: the models normalise differently, so give the images in [0, 1], without `normalised` "
            "or `value_range`."
        )
    return found.pop()


def _classes(
    classifiers: Sequence[Classifier], of_source: tuple[str, ...], labels: list[Any]
) -> tuple[str, ...]:
    """The models' own names; else the source's, if there are as many; else the indices."""
    if not classifiers:
        if any(isinstance(label, str) for label in labels):
            return tuple(sorted(set(map(str, labels))))
        widths = (
            len(x) if isinstance(x, list) and x[1:] else int(x[0] if isinstance(x, list) else x) + 1
            for x in labels
            if isinstance(x, list) or not pd.isna(x)  # A missing label is refused later.
        )
        return of_source or tuple(map(str, range(max(widths, default=1))))
    found = {classifier.card.classes for classifier in classifiers}
    indices = tuple(map(str, range(len(classifiers[0].card.classes))))
    if len(named := found - {indices}) > 1 or len({len(classes) for classes in found}) > 1:
        raise Refusal("model: the models must have the same classes, in the same order.")
    is_by_name = all(isinstance(label, str) for label in labels)
    if named and of_source not in named and set(of_source) == set(*named) and not is_by_name:
        raise Refusal(
            f"labels: the data set numbers its classes as {', '.join(of_source)}, and the model as "
            f"{', '.join(*named)}. Give `labels` by name."
        )
    return next(iter(named), of_source if len(of_source) == len(indices) else indices)


def _labelled(given: Any, what: str) -> dict[str, Any]:
    """A list's items are names, `{name: options}`, functions, arrays or Quantus objects."""
    if given is None or isinstance(given, Mapping):
        return dict(given or {})
    labelled: dict[str, Any] = {}
    for item in given if isinstance(given, list | tuple) else [given]:
        if isinstance(item, str | Mapping):
            new = dict(item) if isinstance(item, Mapping) else {item: {}}
        else:
            name = (
                "maps"
                if hasattr(item, "shape")
                else getattr(getattr(item, "func", item), "__name__", type(item).__name__)
            )
            new = {name.strip("<>"): item}
        if twice := labelled.keys() & new.keys():
            raise Refusal(
                f'{what}: two are named "{min(twice)}". Give a mapping from your own names to them.'
            )
        labelled |= new
    return labelled


def _spec(entry: Any) -> Mapping[str, Any]:
    """What `harness.quantus` has wrapped for Quantus is ours again."""
    entry = getattr(entry, "suite_entry", entry)
    return {} if entry is None else entry if isinstance(entry, Mapping) else {"method": entry}


def _explainer_specs(
    explainers: Any, ids: list[str], size: Size, *, is_stored: bool
) -> tuple[dict[str, Any], list[Explainer]]:
    """The suite's entries, and the explainers to register for those that are not names."""
    specs, entries = {}, []
    for label, given in _labelled(explainers, "explainers").items():
        specs[label] = dict(_spec(given))
        if not isinstance(method := specs[label].get("method", label), str):
            entries.append(given_explainer(label, method, ids, size, is_stored=is_stored))
            specs[label]["method"] = entries[-1].name
    return specs, entries
