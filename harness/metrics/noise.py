"""Explain noisy copies of an image, once for all the Robustness metrics and explainers."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from adapters import Probe
from adapters.passes import batches
from harness.metrics.case import Case
from harness.metrics.metric import MetricCall, Workload, register_metric
from harness.metrics.score import Score
from model_zoo.devices import sent
from model_zoo.seeding import CPU, generator_for

Samples = Annotated[int, Field(ge=1, le=100_000)]
SCREENED_SAMPLES = 10


@dataclass(frozen=True)
class Uniform:
    bound: float

    def added_to(self, image: Tensor, seeds: Sequence[int]) -> Tensor:
        return image + self.bound * (2 * _drawn(torch.rand, image, seeds) - 1)


@dataclass(frozen=True)
class Gaussian:
    mean: float
    deviation: float

    def added_to(self, image: Tensor, seeds: Sequence[int]) -> Tensor:
        return image + self.mean + self.deviation * _drawn(torch.randn, image, seeds)


Noise = Uniform | Gaussian


def _drawn(sample: Callable[..., Tensor], image: Tensor, seeds: Sequence[int]) -> Tensor:
    draws = [sample(image.shape, generator=generator_for(seed)) for seed in seeds]
    return sent(torch.stack(draws), image.device)


def noisy_probe(case: Case, samples: Sequence[int], noise: Noise, purpose: str = "noise") -> Probe:
    """Each sample has its own seed, so the first n are the same however many are drawn."""
    seeds = [case.seed(purpose, sample) for sample in samples]
    return case.beside(noise.added_to(case.image, seeds), seeds)


def keeps_prediction(case: Case, noisy: Probe) -> Tensor:
    """A regression or segmentation has no class to change, so all its copies count."""
    if not case.model.card.classifies:
        return torch.ones(len(noisy), dtype=torch.bool, device=case.model.device)
    decisions = case.model.card.decisions
    return (decisions(noisy.logits) == decisions(case.probe.logits)).all(1)


@dataclass(frozen=True)
class NoiseRequest:
    """What the function of a metric returns whose scorer is `on_noisy_copies`."""

    noise: Noise
    samples: int
    measure: Callable[[Probe, Tensor], Tensor]
    """Gives a value for each of some noisy copies, from them and their maps."""
    reduce: Callable[[list[float]], Any] = max
    same_prediction: bool = False
    """Whether copies that change the prediction are left out."""


class _NoiseProgress:
    """One call's values so far, each with whether it counts."""

    def __init__(self, call: MetricCall) -> None:
        self.case, self.request = call.case, call.apply()
        self.known: list[list[float]] = call.case.partial_result("values", [])
        self.parts: list[Tensor] = []
        self.failure: Score | None = None

    def add(self, copies: Probe) -> None:
        """NaN is looked for at the end, so that no batch waits for a GPU."""
        case, request = self.case, self.request
        try:
            _ = case.map  # A zero map is not worth explaining again.
            values = request.measure(copies, copies.explain(case.explainer, **case.options))
            counts = keeps_prediction(case, copies) if request.same_prediction else torch.ones_like(values)
            self.parts.append(torch.stack([values, counts.to(values)], dim=1))
        except (Exception, SystemExit) as error:
            self.failure = Score.failed(error)

    def score(self) -> Score:
        samples = self.request.samples
        self.known += torch.cat(self.parts).tolist() if self.parts else []
        del self.known[samples:]
        if not np.isfinite(self.known).all():
            raise ValueError("a noisy copy's map or value holds NaN or infinity")
        if not (counted := [value for value, counts in self.known if counts]):
            return Score(None, "prediction_changed", samples)
        return Score(self.request.reduce(counted), left_out=samples - len(counted))


def on_noisy_copies(calls: Sequence[MetricCall]) -> Iterator[Score]:
    """Score a batch of copies at a time. Its maps are freed before the next, so memory stays flat."""
    pending, together = [_NoiseProgress(call) for call in calls], defaultdict(list)
    for progress in pending:
        together[progress.request.noise, len(progress.known)].append(progress)
    for (noise, first), group in together.items():
        _add_copies(group, noise, first)
    return (progress.failure or Score.attempt(progress.score) for progress in pending)


def _add_copies(pending: list[_NoiseProgress], noise: Noise, first: int) -> None:
    case, count = pending[0].case, max(progress.request.samples for progress in pending) - first
    for batch in batches(count, case.probe.batch_size, CPU) if count > 0 else ():
        samples = (first + batch).tolist()
        copies = noisy_probe(case, samples, noise)
        for progress in pending:
            if not progress.failure and samples[0] < progress.request.samples:
                progress.add(copies)


def register_noise_metric(name: str, **fields: Any) -> Callable[[Callable[..., NoiseRequest]], Any]:
    """Register a metric that returns a `NoiseRequest`, and has the option `samples`."""
    return register_metric(
        name, family="Robustness", better="lower", uses=(), scorer=on_noisy_copies,
        workload=lambda options, _: Workload(maps=options["samples"]),
        screening={"samples": SCREENED_SAMPLES}, quantus_values="redefined", **fields,
    )  # fmt: skip
