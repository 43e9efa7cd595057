"""One explainer, or one metric, on a model and tensors: what `harness.explain` and `harness.score` do."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from adapters import EXPLAINERS, Undefined
from adapters.options import suited_to
from adapters.passes import batches, default_batch_size
from harness.evaluation.arrays import (
    ArrayImages,
    checked_images,
    checked_maps,
    checked_masks,
    checked_targets,
    size_of,
)
from harness.evaluation.given import given_explainer
from harness.evaluation.live import borrowed, scale_of, task_of
from harness.evaluation.regions import GivenRegions, images_at_once, predicted_class, region_of
from harness.evaluation.samples import Sample, Samples, as_images
from harness.evaluation.scoring import Evaluation, Explained, Scored, WorkLeft
from harness.evaluation.selection import ChosenExplainer, ChosenMetric, Combination, look_up_metric
from harness.metrics import Metric
from harness.metrics.case import require_finite
from harness.refusal import Refusal, refusing
from model_zoo import Classifier
from model_zoo.building import absent_classifier
from model_zoo.inspection.traits import described, lacking
from model_zoo.seeding import CPU
from model_zoo.shapes import Size, usual_channels


def explain(
    explainer: Any,
    model: Any,
    images: Any,
    targets: Any,
    options: Mapping[str, Any],
    *,
    regions: Any = None,
    normalised: bool = False,
    any_range: bool = False,
    seed: int = 0,
    batch_size: int | None = None,
) -> Tensor:
    if isinstance(explainer, nn.Module) or not (isinstance(explainer, str) or callable(explainer)):
        raise Refusal(f"explainer: first give a name or a function, not a {type(explainer).__name__}.")
    pixels = checked_images(images, scale_of(model, normalised), any_range=any_range)
    given = _given_regions(regions, model, pixels)
    with _chosen(explainer, options, size_of(pixels)) as chosen, borrowed(model, pixels) as classifier:
        _refuse_unless_it_applies(chosen, classifier)
        batch_size = _batch_size(batch_size, classifier)
        source, samples = _samples(
            classifier, ArrayImages(pixels, [None] * len(pixels)), targets, given, seed, batch_size
        )
        maps = []
        for rows in batches(len(samples), images_at_once(classifier, batch_size), CPU):
            probe = source.probe(classifier, [samples[row] for row in rows.tolist()], batch_size)
            region = _region(classifier, source, samples[rows[0]], given)
            try:
                with refusing(chosen.label), classifier.network.region.fixed(region):
                    maps.append(require_finite(probe.explain(chosen.entry.name, **chosen.options)))
            except Undefined as reason:
                raise Refusal(
                    f"{chosen.label} has no map of these images with these options: {reason}."
                ) from None
    return torch.cat(maps).to(images.device if isinstance(images, Tensor) else CPU)


def score(
    metric: Any,
    maps: Any,
    options: Mapping[str, Any],
    *,
    model: Any,
    images: Any,
    targets: Any,
    masks: Any,
    explainer: Any,
    explainer_options: Mapping[str, Any],
    normalised: bool,
    regions: Any = None,
    seed: int = 0,
    batch_size: int | None = None,
) -> pd.DataFrame:
    if maps is None and any(needed is None for needed in (explainer, model, images)):
        raise Refusal("maps: give them, or an `explainer`, a `model` and `images` to make them with.")
    pixels, maps, masks = _inputs_of_score(maps, images, masks, scale_of(model, normalised))
    name, size = metric if isinstance(metric, str) else type(metric).__name__, size_of(pixels)
    with refusing(name):
        entry, resolved = look_up_metric(metric, options, size)
    has_model = model is not None and images is not None
    given = _given_regions(regions, model, pixels)
    _refuse_if_lacking(
        entry, resolved, size, has_model, explainer is not None, any(m is not None for m in masks)
    )
    with ExitStack() as stack:
        chosen = stack.enter_context(
            _chosen(maps if explainer is None else explainer, explainer_options, size, len(pixels))
        )
        if has_model and (entry.needs_model or maps is None or not entry.is_builtin):
            classifier = stack.enter_context(borrowed(model, pixels))
            _refuse_unless_it_applies(chosen, classifier)
        else:
            classifier, targets = absent_classifier(("0",), size), 0
        batch_size = _batch_size(batch_size, classifier)
        source, samples = _samples(classifier, ArrayImages(pixels, masks), targets, given, seed, batch_size)
        combination = Combination(chosen, ChosenMetric(name, entry, resolved, (), (chosen,), False, resolved))
        work = [WorkLeft(sample, [chosen.key] * (maps is None), {0: {}}) for sample in samples]
        for left, map_ in zip(work, () if maps is None else maps, strict=False):
            left.maps[chosen.key] = map_
        results: list[Explained | Scored] = []
        Evaluation(classifier, source, {chosen.key: chosen}, [combination], results.append, None, given).run(
            work, batch_size
        )
    rows = sorted((r.sample.row, r.score.value, r.score.status) for r in results if isinstance(r, Scored))
    return pd.DataFrame(rows, columns=["image", "value", "status"]).astype({"value": float})


def _inputs_of_score(
    maps: Any, images: Any, masks: Any, normalisation: Any
) -> tuple[Tensor, Tensor | None, Sequence[Any]]:
    """Without images, the maps stand in for them, to give each its own seed."""
    pixels = None if images is None else checked_images(images, normalisation)
    count = len(checked_maps(maps, None, None) if pixels is None else pixels)
    size = None if pixels is None else size_of(pixels)
    masks = checked_masks(masks, count, size)
    size = size or next((mask.shape for mask in masks if mask is not None), None)
    maps = None if maps is None else checked_maps(maps, count, size)
    if maps is not None and not maps.isfinite().all():
        first = int(maps.isfinite().flatten(1).all(1).logical_not().nonzero()[0])
        raise Refusal(f"maps: that of image {first} holds NaN or infinity.")
    if pixels is None:
        pixels = maps[:, None].expand(-1, usual_channels(maps.shape[1:]), *maps.shape[1:])
    return pixels, maps, masks


def _refuse_if_lacking(
    metric: Metric, options: dict[str, Any], size: Size, has_model: bool, has_explainer: bool, has_masks: bool
) -> None:
    explains_again = "mosaic" in metric.uses or (
        metric.workload and metric.workload(options, size).maps_with(1)
    )
    needs_masks = metric.family == "Localisation" and "mask" in metric.uses
    faults = {
        "compares explainers. Give it to `harness.evaluate`, with two or more": metric.per == "pair",
        "retrains the model. Name it in a suite whose model has an `init`": metric.per == "split",
        "runs the model. Give `model` and `images`": metric.needs_model and not has_model,
        "explains changed images or models. Name the maps' `explainer`": explains_again and not has_explainer,
        "needs masks that mark something. Give `masks`": needs_masks and not has_masks,
    }
    for fault, holds in faults.items():
        if holds:
            raise Refusal(f"{metric.name} {fault}.")


@contextmanager
def _chosen(
    explainer: Any, options: Mapping[str, Any], size: Size, count: int = 0
) -> Iterator[ChosenExplainer]:
    """A name, a function, or `count` finished maps."""
    ids = [str(row) for row in range(count)]
    if callable(explainer) and (own := {key: value for key, value in options.items() if key != "sign"}):
        explainer, options = partial(explainer, **own), {key: options[key] for key in options.keys() - own}
    given = [] if isinstance(explainer, str) else [given_explainer("explainer", explainer, ids, size)]
    with EXPLAINERS.including(given):
        with refusing("explainer" if given else explainer):
            entry = given[0] if given else EXPLAINERS[explainer]
            resolved = entry.resolve(suited_to(size, entry.function, options))
        yield ChosenExplainer(entry.name, entry, resolved, ())


def _refuse_unless_it_applies(explainer: ChosenExplainer, model: Classifier) -> None:
    if lacks := lacking(model, explainer.needs):
        raise Refusal(f"{explainer.label} does not apply to this model: it needs {described(lacks)}.")
    if explainer.entry.is_builtin and "layer" in explainer.options:
        with refusing(f"{explainer.label}.layer"):
            model.check_layer(explainer.options["layer"])


def _given_regions(regions: Any, model: Any, pixels: Tensor) -> GivenRegions | None:
    if regions is None:
        return None
    if task_of(model) != "segmentation":
        raise Refusal('regions: they need a model from `harness.classifier(network, task="segmentation")`.')
    try:
        masks = checked_masks(regions, len(pixels), size_of(pixels), may_be_full=True)
    except Refusal as refusal:
        raise Refusal(str(refusal).replace("masks", "regions")) from None
    return lambda row, _: masks[row]


def _region(model: Classifier, source: Samples, sample: Sample, given: GivenRegions | None) -> Tensor | None:
    try:
        return region_of(model, source.source, sample, given)
    except Undefined:
        name = model.card.classes[sample.target]
        cause = "its region is empty" if given else f'the model predicts no pixel of the class "{name}"'
        raise Refusal(
            f"images: there is nothing to explain in image {sample.row}, since {cause}. Leave it out, or "
            "give `regions` that mark something. `score` and `evaluate` give such an image no value."
        ) from None


def _batch_size(given: int | None, model: Classifier) -> int:
    if given is not None and (not isinstance(given, Integral) or given < 1):
        raise Refusal(f"batch_size: give 1 or more, not {given}.")
    return given or default_batch_size(model.device, model.size)


@torch.no_grad()
def _samples(
    model: Classifier,
    images: ArrayImages,
    targets: Any,
    given: GivenRegions | None,
    seed: int,
    batch_size: int,
) -> tuple[Samples, list[Sample]]:
    """Without `targets`, each image's predicted class is explained."""
    rows, classes = np.arange(len(images.images)), model.card.classes
    task = model.card.task
    if task == "regression":
        targets = _regressed(targets, classes)
    elif targets is None and task == "segmentation":
        targets = [predicted_class(model, images, row, given) for row in rows.tolist()]
    elif targets is None:
        parts = (
            as_images(images.pixels(part.tolist()), model.device)
            for part in batches(len(rows), batch_size, CPU)
        )
        targets = torch.cat([model(part).argmax(1) for part in parts])
    targets = checked_targets(targets, len(rows), classes)
    if task == "segmentation" and model.network.output.width == 1 and 0 in targets:
        raise Refusal(f'targets: 0 is the background. The network\'s one channel is 1, or "{classes[1]}".')
    labels = np.array(targets)[:, None] == np.arange(len(classes))
    source = Samples(
        source=images, ids=[*map(str, rows)], test=rows, labels=labels, background=rows, seed=seed
    )
    return source, source.of(rows.tolist(), targets)


def _regressed(targets: Any, outputs: tuple[str, ...]) -> Any:
    """One value is explained whatever the images' labels are."""
    if len(outputs) > 1 and targets is None:
        raise Refusal(f"targets: the network gives {len(outputs)} values. Say which one to explain.")
    return targets if len(outputs) > 1 else 0
