"""Does the output change most when the pixels go that the map calls important?"""

import math
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from adapters.options import OptionError
from harness.metrics.bridge import through_quantus
from harness.metrics.case import Case, Undefined
from harness.metrics.metric import Work, register_metric
from model_zoo.seeding import generator_for, seeded_globally

MOST_RUNS = 100_000


def patch_numbers(side: int, patch_size: int) -> Tensor:
    """Each pixel's patch in a centred grid, whose odd pixel of overhang is at the bottom and right."""
    along = (torch.arange(side) + -side % patch_size // 2) // patch_size
    return along[:, None] * (along[-1] + 1) + along


def removal_steps(case: Case, patch_size: int) -> Tensor:
    """The step at which each pixel goes: patch by patch, the highest signed sum first."""
    map_ = case.map.cpu().double()
    patches = patch_numbers(len(map_), patch_size)
    sums = torch.bincount(patches.flatten(), map_.flatten())
    # Grad-CAM is zero over whole regions; raster order would favour the top rows.
    shuffled = torch.randperm(len(sums), generator=generator_for(case.seed("ties")))
    order = shuffled[sums[shuffled].argsort(descending=True, stable=True)]
    return order.argsort()[patches].to(case.model.device)


def mean_height(curve: Tensor) -> Tensor:
    """The trapezoid area under a curve whose points span 0 to 1."""
    return torch.trapezoid(curve.double()) / (len(curve) - 1)


def _quantus_selectivity(case: Case, *, patch_size: int) -> Tensor:
    steps = removal_steps(case, patch_size)
    # Quantus breaks ties in raster order, so it gets a map whose patch sums have none.
    untied = (steps.max() + 1 - steps).double() / torch.bincount(steps.flatten())[steps]
    curve = through_quantus(
        "Selectivity",
        case,
        options={"patch_size": patch_size, "perturb_baseline": 0.0},
        map_=untied,
        model=lambda images: case.model.card.probabilities(case.model(images)),
    )
    return mean_height(torch.tensor(curve))


def _patches_fit(options: dict[str, Any], size: int) -> None:
    if options["patch_size"] >= size:
        raise OptionError("patch_size", f"a curve needs several patches. Use less than dataset.size, {size}.")


@register_metric(
    "selectivity", family="Faithfulness", better="lower", title="Select.", uses=(),
    quantus=_quantus_selectivity, check=_patches_fit,
    work=lambda options, size: Work(forward_each=math.ceil(size / options["patch_size"]) ** 2),
)  # fmt: skip
def selectivity(case: Case, *, patch_size: PositiveInt = 8) -> Tensor:
    """Mean probability of the target as patches turn black, the most relevant first."""
    steps, image = removal_steps(case, patch_size), case.image
    logits = case.logits(int(steps.max()) + 1, lambda step: image * (steps > step.view(-1, 1, 1, 1)))
    return mean_height(case.model.card.probabilities(logits)[:, case.target])


def pixel_sets(case: Case, runs: int, pixels: int) -> Tensor:
    """(runs, pixels), drawn as Quantus draws them from the same seed."""
    stream, count = np.random.RandomState(case.seed("pixel sets")), case.image[0].numel()
    sets = np.stack([stream.choice(count, pixels, replace=False).copy() for _ in range(runs)])
    return torch.as_tensor(sets, device=case.model.device)


def logit_drops(case: Case, sets: Tensor) -> Tensor:
    """Up to a constant, which no correlation sees: so the untouched image needs no pass."""
    image = case.image

    def blackened(runs: Tensor) -> Tensor:
        keep = image.new_ones(len(runs), image[0].numel()).scatter_(1, sets[runs], 0)
        return image * keep.view(-1, 1, *image.shape[1:])

    return -case.logits(len(sets), blackened)[:, case.target].double()


def _quantus_correlation(case: Case, *, runs: int, pixels: int) -> float:
    def guarded_pearson(a: Any, b: Any, **_: Any) -> Any:
        return _pearson(torch.tensor(a[0]), torch.tensor(b[0]))[None].numpy()

    options = {
        "nr_runs": runs,
        "subset_size": pixels,
        "perturb_baseline": 0.0,
        "similarity_func": guarded_pearson,
    }
    image = case.image
    with seeded_globally(case.seed("pixel sets")):
        # Quantus hides single colour values. Those of a one-channel keep-mask are whole pixels.
        keep = torch.ones_like(image[:1])
        return through_quantus(
            "FaithfulnessCorrelation",
            case,
            options=options,
            image=keep,
            model=lambda k: case.model(image * k),
        )


def _pearson(attributions: Tensor, drops: Tensor) -> Tensor:
    for values, reason in ((attributions, "constant_attribution"), (drops, "constant_output")):
        if values.min() == values.max():
            raise Undefined(reason)
    return torch.corrcoef(torch.stack([attributions.double(), drops.double()]))[0, 1]


def _pixels_fit(options: dict[str, Any], size: int) -> None:
    if options["pixels"] >= size**2:
        raise OptionError("pixels", f"an image has only {size**2} pixels. Use fewer.")


@register_metric(
    "faithfulness_correlation", family="Faithfulness", better="higher", title="Correl.", chance=0.0, uses=(),
    quantus=_quantus_correlation, check=_pixels_fit, work=lambda options, _: Work(forward_once=options["runs"]),
)  # fmt: skip
def faithfulness_correlation(
    case: Case, *, runs: Annotated[int, Field(ge=3, le=MOST_RUNS)] = 100, pixels: PositiveInt = 224
) -> Tensor:
    """Pearson r of random pixel sets' attribution and the drop in the logit when they turn black."""
    map_ = case.map.flatten().double()
    sets = case.shared(("pixel sets", runs, pixels), lambda: pixel_sets(case, runs, pixels))
    drops = case.shared(("logit drops", runs, pixels), lambda: logit_drops(case, sets))
    return _pearson(map_[sets].sum(1), drops)
