"""Randomisation: does the map depend on what the model has learnt, and on the class?"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from adapters import Undefined
from adapters.passes import batches
from harness.metrics.bridge import through_quantus
from harness.metrics.case import Case
from harness.metrics.metric import Work, register_metric
from harness.metrics.noise import gaussian_probe
from harness.metrics.robustness import Samples
from harness.metrics.score import Curve, Score
from harness.metrics.similarity import profile, similarities
from model_zoo import Classifier
from model_zoo.randomising import cascade
from model_zoo.seeding import CPU

CASCADE = (
    "Block by block from the head, every parameter and running statistic: Quantus goes layer by layer and "
    "skips a ViT's class token and position embedding."
)
MEAN = "The mean omits the trained model, which Quantus averages in. A constant map is left out and counted."

randomising: Callable[..., Any] = partial(register_metric, family="Randomisation", uses=())
cascading: Callable[..., Any] = partial(
    randomising, better="lower", axes=("Share of blocks randomised", "Spearman ρ")
)


def _map_of(case: Case, model: Classifier) -> Tensor:
    return case.explain(case.probe.with_model(model))[0]


def _correlations(
    case: Case, original: Tensor, map_of: Callable[[Classifier], Tensor], abs: bool, only_last: bool
) -> Score:
    """Of the original map and each randomised model's."""
    ranked = partial(profile, signs="absolute" if abs else "signed")
    first, models = ranked(original), cascade(case.model, case.probe.suite_seed)

    def correlation(model: Classifier) -> float:
        map_ = map_of(model)
        try:
            return similarities(first, ranked(map_))["spearman"]
        except Undefined:
            return math.nan

    stages = np.arange(len(models))[-1 if only_last else 0 :]
    values = np.array([correlation(models[stage]) for stage in stages])
    curves, left_out = [Curve.of("map", (stages + 1) / len(models), values)], int(np.isnan(values).sum())
    if left_out == len(values):
        return Score(None, "constant_when_randomised", left_out, curves)
    return Score(float(np.nanmean(values)), left_out=left_out, curves=curves)


def _work(options: dict[str, Any], _size: int) -> Work:
    return (
        Work(maps=1) if options["skip_layers"] or options["return_last_correlation"] else Work(maps_a_block=1)
    )


def _smooth_work(options: dict[str, Any], size: int) -> Work:
    plain, samples = _work(options, size), options["nr_samples"]
    return Work(maps=samples * (1 + plain.maps), maps_a_block=samples * plain.maps_a_block)


@cascading(
    "mprt", title="MPRT", work=_work,
    reference="Adebayo et al. 2018", differs=[CASCADE, MEAN],
)  # fmt: skip
def mprt(
    case: Case,
    *,
    layer_order: Literal["top_down"] = "top_down",
    skip_layers: bool = False,
    return_last_correlation: bool = False,
    abs: bool = True,
) -> Score:
    """Mean Spearman ρ of the map and that of the model with ever more blocks randomised."""
    return _correlations(case, case.map, partial(_map_of, case), abs, skip_layers or return_last_correlation)


@cascading(
    "smooth_mprt", title="sMPRT", screening={"nr_samples": 10}, reference="Hedström et al. 2023",
    work=_smooth_work,
    differs=[
        "It smooths the explainer that was asked for, which Quantus ignores. All models get the same noise.",
        "Blocks and mean are as for `mprt`, so it starts at the head, not the stem.",
    ],
)  # fmt: skip
def smooth_mprt(
    case: Case,
    *,
    nr_samples: Samples = 50,
    noise_magnitude: PositiveFloat = 0.1,
    layer_order: Literal["top_down"] = "top_down",
    skip_layers: bool = False,
    return_last_correlation: bool = False,
    abs: bool = True,
) -> Score:
    """`mprt` of maps averaged over the image and copies with Gaussian noise, a share of its range."""
    deviation = noise_magnitude * float(case.image.max() - case.image.min())

    def smoothed(model: Classifier) -> Tensor:
        total = (case.map if model is case.model else _map_of(case, model)).double()
        for batch in batches(nr_samples - 1, case.probe.batch_size, CPU) if nr_samples > 1 else ():
            copies = gaussian_probe(case, [case.seed("smoothing", n) for n in batch.tolist()], 0, deviation)
            total += case.explain(copies.with_model(model)).double().sum(0)
        return total

    return _correlations(case, smoothed(case.model), smoothed, abs, skip_layers or return_last_correlation)


@randomising(
    "efficient_mprt", better="higher", title="eMPRT", work=lambda *_: Work(maps=1),
    reference="Hedström et al. 2023", differs=["Every parameter is randomised, as for `mprt`."],
)  # fmt: skip
def efficient_mprt(case: Case, *, abs: bool = False) -> float:
    """Relative rise in the entropy of the map's 100-bin histogram when the whole model is randomised."""
    from quantus.functions.complexity_func import discrete_entropy

    def entropy(map_: Tensor) -> float:
        values = (map_.abs() if abs else map_).cpu().double().numpy()
        if values.min() == values.max():
            raise Undefined("constant_map")
        return discrete_entropy(values, None)

    before = entropy(case.map)
    return entropy(_map_of(case, cascade(case.model, case.probe.suite_seed)[-1])) / before - 1


@randomising(
    "random_logit", better="lower", title="Rand. Logit", work=lambda *_: Work(maps=1),
    reference="Sixt et al. 2020",
    differs=[
        "The other class is one of the classifier's, drawn for each image: Quantus assumes 1,000.",
        "SSIM is in two dimensions, not over the flattened map.",
    ],
)  # fmt: skip
def random_logit(case: Case, *, abs: bool = False, normalise: bool = True) -> float:
    """SSIM of the map and that of another class, each divided by its largest magnitude."""
    from quantus import ssim

    def in_two_dimensions(a: Any, b: Any, **_: Any) -> list[Any]:
        a, b = (values.reshape(case.image.shape[1:]) for values in (a, b))
        return [1.0 if np.array_equal(a, b) else ssim(a, b)]  # Two equal constants have no range.

    def explain(target: int) -> Tensor:
        probe = case.probe
        other = partial(probe.beside, probe.images, torch.full_like(probe.targets, target), probe.seeds)
        return case.explain(case.shared(("other class", target), other))[0]

    options = {
        "num_classes": len(case.model.card.classes), "seed": case.seed("other class"), "abs": abs,
        "normalise": normalise, "similarity_func": in_two_dimensions,
    }  # fmt: skip
    return through_quantus("RandomLogit", case, options=options, explain=explain)
