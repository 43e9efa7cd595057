"""One stream of noisy images, explained once, for every robustness metric and explainer."""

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
    return torch.stack(draws).to(image.device)


def noisy_probe(case: Case, samples: Sequence[int], noise: Noise, purpose: str = "noise") -> Probe:
    """Each sample has its own seed, so the first n are the same however many are drawn."""
    seeds = [case.seed(purpose, sample) for sample in samples]
    return case.beside(noise.added_to(case.image, seeds), seeds)


def keeps_prediction(case: Case, noisy: Probe) -> Tensor:
    decisions = case.model.card.decisions
    return (decisions(noisy.logits) == decisions(case.probe.logits)).all(1)


@dataclass(frozen=True)
class Stream:
    """What a metric asks of `over_noise`."""

    noise: Noise
    samples: int
    measure: Callable[[Probe, Tensor], Tensor]
    """From some noisy copies and their maps to a value for each."""
    reduce: Callable[[list[float]], Any] = max
    same_prediction: bool = False
    """Whether copies that change the prediction are left out."""


class _Tally:
    """One job's values so far, each with whether it counts."""

    def __init__(self, job: MetricCall) -> None:
        self.case, self.stream = job.case, job.apply()
        self.known: list[list[float]] = job.case.known("values", [])
        self.parts: list[Tensor] = []
        self.failure: Score | None = None

    def add(self, copies: Probe) -> None:
        """NaN is looked for at the end, so that no batch waits for a GPU."""
        case, stream = self.case, self.stream
        try:
            _ = case.map  # A zero map is not worth explaining again.
            values = stream.measure(copies, copies.explain(case.explainer, **case.options))
            counts = keeps_prediction(case, copies) if stream.same_prediction else torch.ones_like(values)
            self.parts.append(torch.stack([values, counts.to(values)], dim=1))
        except (Exception, SystemExit) as error:
            self.failure = Score.failed(error)

    def score(self) -> Score:
        samples = self.stream.samples
        self.known += torch.cat(self.parts).tolist() if self.parts else []
        del self.known[samples:]
        if not np.isfinite(self.known).all():
            raise ValueError("a noisy copy's map or value holds NaN or infinity")
        if not (counted := [value for value, counts in self.known if counts]):
            return Score(None, "prediction_changed", samples)
        return Score(self.stream.reduce(counted), left_out=samples - len(counted))


def over_noise(jobs: Sequence[MetricCall]) -> Iterator[Score]:
    """The scorer of metrics that give a `Stream`. A batch's maps go before the next, so memory stays flat."""
    tallies, together = [_Tally(job) for job in jobs], defaultdict(list)
    for tally in tallies:
        together[tally.stream.noise, len(tally.known)].append(tally)
    for (noise, first), group in together.items():
        _along_stream(group, noise, first)
    return (tally.failure or Score.of(tally.score) for tally in tallies)


def _along_stream(tallies: list[_Tally], noise: Noise, first: int) -> None:
    case, count = tallies[0].case, max(tally.stream.samples for tally in tallies) - first
    for batch in batches(count, case.probe.batch_size, CPU) if count > 0 else ():
        samples = (first + batch).tolist()
        copies = noisy_probe(case, samples, noise)
        for tally in tallies:
            if not tally.failure and samples[0] < tally.stream.samples:
                tally.add(copies)


def noisily(name: str, samples: str, **fields: Any) -> Callable[[Callable[..., Stream]], Any]:
    """Register a metric of `over_noise`. `samples` names its option for the number of copies."""
    return register_metric(
        name, family="Robustness", better="lower", uses=(), scorer=over_noise,
        work=lambda options, _: Workload(maps=options[samples]), screening={samples: SCREENED_SAMPLES},
        **fields,
    )  # fmt: skip
