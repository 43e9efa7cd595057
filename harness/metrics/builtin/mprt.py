"""Quantus's three tests of whether the map depends on what the model has learnt."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat
from torch import Tensor

from adapters import Undefined
from adapters.passes import batches
from harness.metrics.cascade import Descent, down_the_cascade
from harness.metrics.case import Case
from harness.metrics.metric import Workload, register_metric
from harness.metrics.noise import Gaussian, Samples, noisy_probe
from harness.metrics.score import Curve, Score
from harness.metrics.similarity import prepared, profile, similarities, varying
from model_zoo import Classifier
from model_zoo.seeding import CPU

CASCADE = (
    "Block by block from the head, every parameter and running statistic: Quantus goes layer by layer and "
    "skips a ViT's class token and position embedding."
)
MEAN = "The mean omits the trained model, which Quantus averages in. A constant map is left out and counted."

cascading = partial(
    register_metric, family="Randomisation", uses=(), scorer=down_the_cascade, across_images=True
)
correlating = partial(cascading, better="lower", axes=("Share of blocks randomised", "Spearman ρ"))


def _correlations(
    case: Case,
    abs: bool,
    only_last: bool,
    smoothed: Callable[[Classifier, Tensor], Tensor] = lambda _, map_: map_,
    maps: int = 1,
) -> Descent:
    """Of the trained model's map and each randomised model's."""

    def ranked(model: Classifier, map_: Tensor) -> Tensor:
        return profile(smoothed(model, map_), signs="absolute" if abs else "signed")

    original = ranked(case.model, case.map)

    def correlation(model: Classifier, map_: Tensor) -> float:
        try:
            return similarities(original, ranked(model, map_))["spearman"]
        except Undefined:
            return math.nan

    return Descent(correlation, _mean, only_last=only_last, maps=maps)


def _mean(points: list[list[float]]) -> Score:
    (values,) = points
    curves = [Curve.of("map", np.arange(1, len(values) + 1) / len(values), values)]
    left_out = int(np.isnan(values).sum())
    if left_out == len(values):
        return Score(None, "constant_when_randomised", left_out, curves)
    return Score(float(np.nanmean(values)), left_out=left_out, curves=curves)


def _work(options: dict[str, Any], _size: int) -> Workload:
    return (
        Workload(maps=1)
        if options["skip_layers"] or options["return_last_correlation"]
        else Workload(maps_a_block=1)
    )


def _smooth_work(options: dict[str, Any], size: int) -> Workload:
    plain, samples = _work(options, size), options["nr_samples"]
    return Workload(maps=samples * (1 + plain.maps), maps_a_block=samples * plain.maps_a_block)


@correlating(
    "mprt", title="MPRT", work=_work, reference="Adebayo et al. 2018", differs=[CASCADE, MEAN],
    across_models="value", quantus_values="redefined",
)  # fmt: skip
def mprt(
    case: Case,
    *,
    layer_order: Literal["top_down"] = "top_down",
    skip_layers: bool = False,
    return_last_correlation: bool = False,
    abs: bool = True,
) -> Descent:
    """Mean Spearman ρ of the map and that of the model with ever more blocks randomised."""
    return _correlations(case, abs, skip_layers or return_last_correlation)


@correlating(
    "smooth_mprt", title="sMPRT", screening={"nr_samples": 10}, reference="Hedström et al. 2023",
    work=_smooth_work,
    across_models="value", quantus_values="redefined",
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
) -> Descent:
    """`mprt` of maps averaged over the image and copies with Gaussian noise, a share of its range."""
    noise = Gaussian(0, noise_magnitude * float(case.image.max() - case.image.min()))

    def smoothed(model: Classifier, map_: Tensor) -> Tensor:
        total = map_.double()
        for batch in batches(nr_samples - 1, case.probe.batch_size, CPU) if nr_samples > 1 else ():
            copies = noisy_probe(case, batch.tolist(), noise, "smoothing").with_model(model)
            total = total + case.explain(copies).double().sum(0)
        return total

    return _correlations(case, abs, skip_layers or return_last_correlation, smoothed, nr_samples)


@cascading(
    "efficient_mprt", better="higher", title="eMPRT", work=lambda *_: Workload(maps=1), revision=2,
    reference="Hedström et al. 2023", differs=["Every parameter is randomised, as for `mprt`."],
    across_models="value", quantus_values="redefined",
)  # fmt: skip
def efficient_mprt(case: Case, *, abs: bool = False) -> Descent:
    """Relative rise in the entropy of the map's 100-bin histogram when the whole model is randomised."""
    from quantus.functions.complexity_func import discrete_entropy

    def entropy(map_: Tensor, if_constant: str) -> float:
        return discrete_entropy(varying(prepared(map_, abs=abs).cpu(), if_constant).numpy(), None)

    before = entropy(case.map, "constant_map")
    return Descent(
        lambda _, map_: entropy(map_, "constant_when_randomised"),
        lambda points: Score(points[0][0] / before - 1),
        only_last=True,
    )
