"""One stream of noisy images, explained once, for every robustness metric and explainer."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from adapters import Probe
from adapters.passes import batches
from harness.metrics.case import Case
from harness.metrics.metric import Job
from harness.metrics.score import Score
from model_zoo.seeding import CPU, generator_for


class Noisy(NamedTuple):
    case: Case
    copies: Probe


def noisy_probe(case: Case, samples: Sequence[int], noise: float) -> Probe:
    """Each sample has its own seed, so the first n are the same however many are drawn."""
    image, seeds = case.image, [case.seed("noise", sample) for sample in samples]
    uniform = torch.stack([torch.rand(image.shape, generator=generator_for(seed)) for seed in seeds])
    return case.beside(image + noise * (2 * uniform.to(image.device) - 1), seeds)


def keeps_prediction(case: Case, noisy: Probe) -> Tensor:
    decisions = case.model.card.decisions
    return (decisions(noisy.logits) == decisions(case.probe.logits)).all(1)


def largest(values: Tensor, counts: Tensor) -> Score:
    left_out = int((~counts).sum())
    if left_out == len(counts):
        return Score(None, "prediction_changed", left_out)
    return Score(float(values[counts].max()), left_out=left_out)


def worst_under_noise(jobs: Sequence[Job]) -> Iterator[Score]:
    """The scorer of metrics that take the largest of a value over noisy copies of the image.

    Such a metric's function gets the case with a probe of some copies. It returns each copy's value, and
    whether that copy counts. The maps of a batch are dropped before the next, so memory stays flat.
    """
    parts: list[list[tuple[Tensor, Tensor]]] = [[] for _ in jobs]
    failures: dict[int, Score] = {}
    for noise in {job.options["noise"] for job in jobs}:
        group = {i: job for i, job in enumerate(jobs) if job.options["noise"] == noise}
        case = next(iter(group.values())).case
        for batch in batches(
            max(job.options["samples"] for job in group.values()), case.probe.batch_size, CPU
        ):
            samples = batch.tolist()
            noisy = noisy_probe(case, samples, noise)
            for i, job in group.items():
                if i not in failures and samples[0] < job.options["samples"]:
                    try:
                        parts[i].append(job.function(Noisy(job.case, noisy), **job.options))
                    except Exception as error:
                        failures[i] = Score.failed(error)
    for i, job in enumerate(jobs):
        yield failures.get(i) or Score.of(partial(_of_first, parts[i], job.options["samples"]))


def _of_first(parts: list[tuple[Tensor, Tensor]], samples: int) -> Score:
    values, counts = (torch.cat(column)[:samples] for column in zip(*parts, strict=True))
    return largest(values, counts)
