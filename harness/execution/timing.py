"""How long work takes on this machine: a few timed passes, multiplied by the passes that it needs."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial

import numpy as np
import torch

from adapters import Probe
from adapters.cost import FREE, Cost
from adapters.passes import input_gradient
from harness.evaluation.selection import ChosenExplainer, Combination
from harness.metrics.case import Case, ImageContext, Mosaic
from harness.metrics.noise import on_noisy_copies
from harness.study.machine import Machine
from model_zoo import Classifier
from model_zoo.devices import finished_at
from model_zoo.shapes import Size, sides
from model_zoo.training.loop import Examples, Training
from model_zoo.training.recipes import Recipe

MOST_TIMED = 32


class Timer:
    """Times one classifier on noise, so that no image needs decoding."""

    def __init__(self, classifier: Classifier, size: int | Size, machine: Machine) -> None:
        self.classifier, self.size = classifier.to(machine.device), sides(size)
        count = (
            machine.batch_size if machine.device.type != "cpu" else min(machine.batch_size // 4, MOST_TIMED)
        )
        self.images = torch.rand(max(2, count), classifier.channels, *self.size, device=machine.device)
        self.targets = torch.zeros(len(self.images), dtype=torch.long, device=machine.device)
        self.batch_size = machine.batch_size
        self._measured: dict[object, float] = {}

    @cached_property
    def forward(self) -> float:
        with torch.no_grad():
            return self._seconds(
                lambda: self._probe().quick_network(self.classifier.encode(self.images))
            ) / len(self.images)

    @cached_property
    def gradient(self) -> float:
        encoded, network = self.classifier.encode(self.images), self._probe().quick_network
        return self._seconds(lambda: input_gradient(network, encoded, self.targets)) / len(encoded)

    def training(self, recipe: Recipe) -> float:
        """Seconds an image. The steps also give a new B-cos network the statistics to compute with."""
        batch = torch.arange(min(len(self.images), recipe.batch_size))
        with self._training(recipe) as training:
            return self._seconds(lambda: training.step(batch, epoch=0)) / len(batch)

    def training_memory(self, recipe: Recipe) -> int:
        with self._training(recipe) as training:
            return training.memory()

    @contextmanager
    def _training(self, recipe: Recipe) -> Iterator[Training]:
        classes = len(self.classifier.card.classes)
        labels = np.arange(len(self.images))[:, None] % classes == np.arange(classes)
        examples = Examples(labels, lambda positions: self.images[positions])
        (training := Training(self.classifier, recipe, examples, examples, seed=0)).begin()
        yield training
        self.classifier.eval().requires_grad_(False).zero_grad()

    def maps(self, explainers: Iterable[ChosenExplainer]) -> float:
        """Of one image, by all of these."""
        cost, seconds = FREE, 0.0
        for explainer in explainers:
            if declared := explainer.entry.cost_of(self._probe(), explainer.options):
                cost += declared
            else:
                seconds += self._once(explainer.key, partial(self._explain, explainer))
        return seconds + self._passes(cost)

    def scores(self, combinations: Collection[Combination]) -> float:
        """Of one image, in all of these combinations."""
        by_metric = defaultdict(list)
        for combination in combinations:
            by_metric[combination.metric.label].append(combination)
        seconds, shared = 0.0, defaultdict[object, float](float)
        for group in by_metric.values():
            metric = group[0].metric
            if metric.scorer is not on_noisy_copies:
                seconds += self._metric(group)
            else:
                together = metric.call(self._case(group[0])).apply().noise
                shared[together] = max(shared[together], self._metric(group))
        return seconds + sum(shared.values())

    def _probe(self) -> Probe:
        images, targets = self.images[:1], self.targets[:1]
        return Probe(
            self.classifier, images, targets, batch_size=self.batch_size, background=self._background
        )

    def _background(self, count: int) -> torch.Tensor:
        return torch.rand(count, *self.images.shape[1:])

    def _metric(self, combinations: list[Combination]) -> float:
        metric = combinations[0].metric
        if metric.entry.workload is None:
            return len(combinations) * self._once(metric.key, partial(self._score, combinations[0]))
        work = metric.entry.workload(metric.options, self.size)
        passes = Cost(forward=work.forward_once + work.forward_each * len(combinations))
        maps = work.maps_with(len(self.classifier.layers.blocks))
        return self._passes(passes) + (
            maps and maps * self.maps(combination.explainer for combination in combinations)
        )

    def _passes(self, cost: Cost) -> float:
        gradients = cost.gradient + cost.shared
        return (cost.forward and cost.forward * self.forward) + (gradients and gradients * self.gradient)

    def _explain(self, explainer: ChosenExplainer) -> None:
        with suppress(Exception):  # The run reports it, combination by combination.
            self._probe().explain(explainer.entry.name, **explainer.options)

    def _case(self, combination: Combination) -> Case:
        image = self.images[0]
        subject = ImageContext(
            self._probe(), image[0] > 0.5, lambda: Mosaic(image.tile(2, 2), (True, False) * 2)
        )
        return Case(
            subject, combination.explainer.entry.name, combination.explainer.options, image[-1].flip(0)
        )

    def _score(self, combination: Combination) -> None:
        list(combination.metric.scorer([combination.metric.call(self._case(combination))]))

    def _once(self, key: str, action: Callable[[], object]) -> float:
        if key not in self._measured:
            self._measured[key] = self._seconds(action)
        return self._measured[key]

    def _seconds(self, action: Callable[[], object]) -> float:
        """The best of up to three, since the first call also imports, allocates and picks kernels."""
        best, began = math.inf, time.perf_counter()
        for repeat in range(3):
            start = time.perf_counter()
            action()
            best = min(best, finished_at(self.classifier.device) - start)
            if time.perf_counter() - began > (1 if repeat else 10):
                break
        return best
