"""One stream of noisy images, explained once, for every robustness metric and explainer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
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

    @property
    def maps(self) -> Tensor:
        """Of the copies. NaN is looked for in the values at the end, so that no batch waits for a GPU."""
        return self.copies.explain(self.case.explainer, **self.case.options)


def noisy_probe(case: Case, samples: Sequence[int], noise: float) -> Probe:
    """Each sample has its own seed, so the first n are the same however many are drawn."""
    image, seeds = case.image, [case.seed("noise", sample) for sample in samples]
    uniform = torch.stack([torch.rand(image.shape, generator=generator_for(seed)) for seed in seeds])
    return case.beside(image + noise * (2 * uniform.to(image.device) - 1), seeds)


def gaussian_probe(case: Case, seeds: Sequence[int], mean: float, deviation: float) -> Probe:
    image = case.image
    normal = torch.stack([torch.randn(image.shape, generator=generator_for(seed)) for seed in seeds])
    return case.beside(image + mean + deviation * normal.to(image.device), list(seeds))


def keeps_prediction(case: Case, noisy: Probe) -> Tensor:
    decisions = case.model.card.decisions
    return (decisions(noisy.logits) == decisions(case.probe.logits)).all(1)


def stream_of(options: Mapping[str, Any]) -> tuple[int, float]:
    """The number of copies and their noise, under our option names or Quantus's."""
    noise = options.get("noise") or options.get("lower_bound") or options["perturb_std"]
    return options.get("samples") or options["nr_samples"], noise


def by_mean(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a metric whose score is the mean over the copies."""
    vars(function)["reduce"] = np.mean
    return function


def over_noise(jobs: Sequence[Job]) -> Iterator[Score]:
    """The scorer of metrics that take the largest of a value over noisy copies of the image.

    Such a metric's function gets the case with a probe of some copies. It returns each copy's value, and
    whether that copy counts. The maps of a batch are dropped before the next, so memory stays flat.
    """
    streams: dict[tuple[float, int], list[int]] = {}
    for i, job in enumerate(jobs):
        known = job.case.known("values", list[Any]())
        streams.setdefault((stream_of(job.options)[1], len(known)), []).append(i)
    scores: dict[int, Score] = {}
    for (noise, first), positions in streams.items():
        scores |= zip(positions, _along_stream([jobs[i] for i in positions], noise, first), strict=True)
    return (scores[i] for i in range(len(jobs)))


def _along_stream(jobs: list[Job], noise: float, first: int) -> Iterator[Score]:
    parts: list[list[Tensor]] = [[] for _ in jobs]
    failures: dict[int, Score] = {}
    case, count = jobs[0].case, max(stream_of(job.options)[0] for job in jobs) - first
    for batch in batches(count, case.probe.batch_size, CPU) if count > 0 else ():
        samples = (first + batch).tolist()
        noisy = noisy_probe(case, samples, noise)
        for i, job in enumerate(jobs):
            if i not in failures and samples[0] < stream_of(job.options)[0]:
                try:
                    values, counts = job.function(Noisy(job.case, noisy), **job.options)
                    parts[i].append(torch.stack([values, counts.to(values)], dim=1))
                except (Exception, SystemExit) as error:
                    failures[i] = Score.failed(error)
    for i, job in enumerate(jobs):
        yield failures.get(i) or Score.of(partial(_reduced, job, parts[i]))


def _reduced(job: Job, parts: list[Tensor]) -> Score:
    known, samples = job.case.known("values", list[Any]()), stream_of(job.options)[0]
    new = torch.cat(parts).tolist() if parts else []
    if not np.isfinite(new).all():
        raise ValueError("a noisy copy's map or value holds NaN or infinity")
    known += new
    del known[samples:]
    if not (counted := [value for value, counts in known if counts]):
        return Score(None, "prediction_changed", samples)
    return Score(float(getattr(job.function, "reduce", np.max)(counted)), left_out=samples - len(counted))
