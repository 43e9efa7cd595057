"""Hide regions of an image, each alone or one after another, and watch the model's output."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from adapters.baselines import Baseline, Hider, draws_of, hiders
from harness.metrics.case import Case
from harness.metrics.metric import Workload
from harness.metrics.score import Curve, Score

HIDDEN_SHARE = "Share of the image hidden"
PROBABILITY = "Probability of the target"
Points = Annotated[int, Field(ge=2, le=1_000_000)]
Output = Callable[[Case, Tensor], Tensor]
"""From logits to one value an image."""
Weighted = list[tuple[float, Tensor]]
"""Values for each draw of a baseline, with weights that sum to 1."""


def logit(case: Case, logits: Tensor) -> Tensor:
    return logits[:, case.target]


def probability(case: Case, logits: Tensor) -> Tensor:
    return case.model.card.probabilities(logits)[:, case.target]


def _outputs(case: Case, count: int, images: Callable[[Tensor], Tensor], output: Output) -> Tensor:
    # In double precision, a confident model's probability still moves.
    return output(case, case.probe.logits_of(count, images).double()).double().cpu()


def untouched(case: Case, output: Output) -> Tensor:
    logits = case.shared("logits", lambda: case.probe.logits_of(1, lambda _: case.probe.images))
    return output(case, logits.double()).double().cpu()


def outputs_without(
    case: Case, count: int, masks: Callable[[Tensor], Tensor], baseline: Baseline, output: Output
) -> Weighted:
    """The output without the pixels of `count` masks, which `masks` makes from their numbers. On the CPU."""

    def of(hider: Hider) -> Tensor:
        return _outputs(case, count, lambda rows: hider(masks(rows)), output)

    return [(weight, of(hider)) for weight, hider in hiders(case.probe, baseline)]


def outputs_without_each(case: Case, regions: Tensor, baseline: Baseline, output: Output) -> Weighted:
    """The output when one region goes and the others stay."""
    count, regions = int(regions.max()) + 1, regions.to(case.model.device)
    return outputs_without(case, count, lambda rows: regions == rows.view(-1, 1, 1), baseline, output)


def outputs_after(
    case: Case, steps: Tensor, counts: Sequence[int], baseline: Baseline, output: Output = probability
) -> Tensor:
    """The output after each of these numbers of steps, averaged over the baselines."""
    steps, limits = steps.to(case.model.device), torch.tensor(counts, device=case.model.device).view(-1, 1, 1)
    return mean_over(outputs_without(case, len(counts), lambda rows: steps < limits[rows], baseline, output))


def mean_over(draws: Weighted, measure: Callable[[Tensor], Tensor] = Tensor.clone) -> Tensor:
    return torch.stack([weight * measure(values) for weight, values in draws]).sum(0)


def mean_height(curve: Tensor, x: Tensor | None = None) -> Tensor:
    """The trapezoid area under a curve over the width that it spans. Without `x`, its points are even."""
    x = torch.arange(len(curve)) if x is None else x
    return torch.trapezoid(curve.double(), x.double()) / (x[-1] - x[0])


def area_under(case: Case, steps: Tensor, counts: list[int], x: Tensor, baseline: Baseline) -> Score:
    return area_of(case.sampled(counts, partial(outputs_after, case, steps, baseline=baseline)), x)


def area_of(curve: Tensor, x: Tensor) -> Score:
    return Score(float(mean_height(curve, x)), curves=[Curve.of("map", x, curve)])


def passes_each(count: Callable[[dict[str, Any], int], int]) -> Callable[[dict[str, Any], int], Workload]:
    """The work of hiding so many regions, where each explainer has its own."""
    return lambda options, size: Workload(forward_each=count(options, size) * draws_of(options["baseline"]))
