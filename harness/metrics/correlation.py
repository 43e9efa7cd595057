"""Does the logit drop by as much as the map gives the pixels that go?"""

from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from adapters import Undefined
from adapters.baselines import Baseline, Hider, averaged, draws_of, hiders
from adapters.options import OptionError
from harness.metrics.bridge import hiding_through_quantus
from harness.metrics.case import Case
from harness.metrics.metric import Work, register_metric
from model_zoo.seeding import seeded_globally

MOST_RUNS = 100_000


def pixel_sets(case: Case, runs: int, pixels: int) -> Tensor:
    """(runs, pixels), drawn as Quantus draws them from the same seed."""
    stream, count = np.random.RandomState(case.seed("pixel sets")), case.image[0].numel()
    sets = np.stack([stream.choice(count, pixels, replace=False).copy() for _ in range(runs)])
    return torch.as_tensor(sets, device=case.model.device)


def logit_drops(case: Case, sets: Tensor, hider: Hider) -> Tensor:
    """Up to a constant, which no correlation sees: so the untouched image needs no pass."""
    nothing = torch.zeros_like(case.image[:1], dtype=torch.bool)

    def hidden(runs: Tensor) -> Tensor:
        return hider(
            nothing.flatten(1).repeat(len(runs), 1).scatter_(1, sets[runs], True).view(-1, *nothing.shape[1:])
        )

    return -case.probe.target_logits(len(sets), hidden).double()


def _quantus_correlation(case: Case, *, runs: int, pixels: int, baseline: Baseline) -> float:
    def guarded_pearson(a: Any, b: Any, **_: Any) -> Any:
        return _pearson(torch.tensor(a[0]), torch.tensor(b[0]))[None].numpy()

    def correlation(hider: Hider) -> float:
        options = {"nr_runs": runs, "subset_size": pixels, "similarity_func": guarded_pearson}
        with seeded_globally(case.seed("pixel sets")):
            return hiding_through_quantus(
                "FaithfulnessCorrelation", case, hider, Tensor.clone, options=options
            )

    return averaged(case.probe, baseline, correlation)


def _pearson(attributions: Tensor, drops: Tensor) -> Tensor:
    for values, reason in ((attributions, "constant_attribution"), (drops, "constant_output")):
        if values.min() == values.max():
            raise Undefined(reason)
    return torch.corrcoef(torch.stack([attributions.double(), drops.double()]))[0, 1]


def _pixels_fit(options: dict[str, Any], size: int) -> None:
    if options["pixels"] >= size**2:
        raise OptionError("pixels", f"an image has only {size**2} pixels. Use fewer.")


@register_metric(
    "faithfulness_correlation", family="Faithfulness", better="higher", title="Correl.", chance=0.0,
    uses=(), quantus=_quantus_correlation, check=_pixels_fit,
    work=lambda options, _: Work(forward_once=options["runs"] * draws_of(options["baseline"])),
    reference="Bhatt et al. 2020",
    differs=["Whole pixels go. Quantus hides single colour values, so an exact map scores about 0.57."],
)  # fmt: skip
def faithfulness_correlation(
    case: Case,
    *,
    runs: Annotated[int, Field(ge=3, le=MOST_RUNS)] = 100,
    pixels: PositiveInt = 224,
    baseline: Baseline = "black",
) -> Any:
    """Pearson r of random pixel sets' attribution and the drop in the logit when they are hidden."""
    map_ = case.map.flatten().double()
    sets = case.shared(("pixel sets", runs, pixels), lambda: pixel_sets(case, runs, pixels))
    drops = case.shared(
        ("logit drops", runs, pixels, repr(baseline)),
        lambda: [(weight, logit_drops(case, sets, hider)) for weight, hider in hiders(case.probe, baseline)],
    )
    return sum(weight * _pearson(map_[sets].sum(1), values) for weight, values in drops)
