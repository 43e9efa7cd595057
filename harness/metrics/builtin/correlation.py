"""Does the logit drop by as much as the map gives the pixels that go?"""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from adapters.baselines import Baseline, Hider, averaged, draws_of
from adapters.options import OptionError
from harness.metrics.bridge import hiding_through_quantus
from harness.metrics.case import Case
from harness.metrics.metric import Workload, register_metric
from harness.metrics.regions import Step, on_host
from harness.metrics.removal import Weighted, logit, mean_over, outputs_without
from harness.metrics.score import Curve, Score
from harness.metrics.similarity import pearson
from model_zoo.seeding import seeded_globally

Runs = Annotated[int, Field(ge=3, le=100_000)]
SIZES_IN_IMAGE = 10


def _pixel_sets(seed: int, runs: int, size: int, pixels: int) -> Tensor:
    """(runs, size), drawn as Quantus draws them from the same seed. A smaller set is the start of a row."""
    stream = np.random.RandomState(seed)
    sets = [stream.permutation(pixels)[:size].astype(np.int32) for _ in range(runs)]
    return torch.from_numpy(np.stack(sets))


def _logits_without(case: Case, sets: Tensor, sizes: Sequence[int], baseline: Baseline) -> Weighted:
    """Without each set at each size, size by size."""
    device, shape = case.model.device, case.image.shape[1:]
    sets, limits = sets.to(device), torch.tensor(sizes, device=device)[:, None]
    places = torch.arange(sets.shape[1], device=device)

    def masks(rows: Tensor) -> Tensor:
        hidden = torch.zeros(len(rows), shape.numel(), dtype=torch.bool, device=device)
        hidden.scatter_(1, sets[rows % len(sets)].long(), places < limits[rows // len(sets)])
        return hidden.view(-1, *shape)

    return outputs_without(case, len(sizes) * len(sets), masks, baseline, logit)


def _correlations(
    case: Case, map_: Tensor, purpose: str, runs: int, sizes: Sequence[int], baseline: Baseline
) -> Tensor:
    """For each size of set. No correlation sees a constant, so the untouched image needs no pass."""
    key = purpose, runs, *sizes
    sets = case.shared(key, lambda: _pixel_sets(case.seed(purpose), runs, sizes[-1], map_.numel()))
    logits = case.shared((*key, repr(baseline)), lambda: _logits_without(case, sets, sizes, baseline))
    attributions = map_.flatten().double()[sets].cumsum(1)[:, torch.tensor(sizes) - 1].T
    return mean_over(logits, lambda each: torch.stack([*map(pearson, attributions, -each.view(-1, runs))]))


def _quantus_correlation(case: Case, *, runs: int, pixels: int, baseline: Baseline) -> float:
    def guarded_pearson(a: Any, b: Any, **_: Any) -> Any:
        return pearson(torch.tensor(a[0]), torch.tensor(b[0]))[None].numpy()

    def correlation(hider: Hider) -> float:
        options = {"nr_runs": runs, "subset_size": pixels, "similarity_func": guarded_pearson}
        with seeded_globally(case.seed("pixel sets")):
            return hiding_through_quantus(
                "FaithfulnessCorrelation", case, hider, Tensor.clone, options=options
            )

    return averaged(case.probe, baseline, correlation)


def _pixels_fit(options: dict[str, Any], size: int) -> None:
    if options["pixels"] >= size**2:
        raise OptionError("pixels", f"an image has only {size**2} pixels. Use fewer.")


@register_metric(
    "faithfulness_correlation", family="Faithfulness", better="higher", title="Correl.", chance=0.0,
    uses=(), quantus=_quantus_correlation, check=_pixels_fit,
    work=lambda options, _: Workload(forward_once=options["runs"] * draws_of(options["baseline"])),
    reference="Bhatt et al. 2020",
    across_models="value", quantus_values="redefined",
    differs=["Whole pixels go. Quantus hides single colour values, so an exact map scores about 0.57."],
)  # fmt: skip
def faithfulness_correlation(
    case: Case,
    *,
    runs: Runs = 100,
    pixels: PositiveInt = 224,
    baseline: Baseline = "black",
) -> Tensor:
    """Pearson r of random pixel sets' attribution and the drop in the logit when they are hidden."""
    return _correlations(case, case.map.cpu(), "pixel sets", runs, [pixels], baseline)[0]


def _set_sizes(features_in_step: Step, n_max_percentage: float, pixels: int) -> range:
    step = features_in_step or pixels // SIZES_IN_IMAGE
    return range(step, int(n_max_percentage * pixels) + 1, step)


def _set_work(options: dict[str, Any], size: int) -> Workload:
    sizes = _set_sizes(options["features_in_step"], options["n_max_percentage"], size**2)
    return Workload(forward_once=len(sizes) * options["runs"] * draws_of(options["baseline"]))


def _sets_fit(options: dict[str, Any], size: int) -> None:
    if not _set_work(options, size).forward_once:
        raise OptionError(
            "features_in_step", f"one step is more than n_max_percentage of the {size**2} pixels. Use fewer."
        )


@register_metric(
    "sensitivity_n", family="Faithfulness", better="higher", title="Sens.-n", chance=0.0, uses=(),
    check=_sets_fit, work=_set_work, screening={"runs": 10}, axes=("Share of pixels in a set", "Pearson r"),
    reference="Ancona et al. 2017",
    across_models="value", quantus_values="redefined",
    differs=[
        "It correlates over `runs` random sets of one image, by the logit: Quantus correlates across the "
        "images of its first batch, and gives none a value.",
        "n grows by 10% of the pixels, since each n costs `runs` passes.",
    ],
)  # fmt: skip
def sensitivity_n(
    case: Case,
    *,
    features_in_step: Step = None,
    n_max_percentage: Annotated[float, Field(gt=0, lt=1)] = 0.8,
    runs: Runs = 50,
    abs: bool = False,
    baseline: Baseline = "black",
) -> Score:
    """Pearson r of random sets of n pixels' attribution and the drop in the logit, averaged over n."""
    map_ = on_host(case, abs)
    sizes = _set_sizes(features_in_step, n_max_percentage, map_.numel())
    curve = _correlations(case, map_, "regions", runs, sizes, baseline)
    return Score(float(curve.mean()), curves=[Curve.of("map", np.array(sizes) / map_.numel(), curve)])
