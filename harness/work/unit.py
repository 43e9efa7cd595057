"""The task that explains and scores some images with one model."""

from collections.abc import Collection, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from adapters import Probe
from adapters.ledger import Account
from harness.allocator import tidy_now_and_then
from harness.cells import Cell, ChosenExplainer
from harness.members import Member
from harness.metrics.case import Case, ImageContext, require_finite
from harness.metrics.metric import MetricCall, Scorer
from harness.metrics.score import Score
from harness.work.bench import Bench, Emit
from harness.work.blueprint import Blueprint


class Explained(NamedTuple):
    member: Member
    explainer: str
    map: NDArray[np.float32] | None
    sources: Collection[str] = ()
    seconds: float = 0


class Scored(NamedTuple):
    member: Member
    cell: int
    score: Score
    samples: dict[str, Any]


@dataclass
class Item:
    """What is left for one image. Explainers go by their keys, and cells by their positions."""

    member: Member
    explainers: list[str]
    files: dict[str, Path]
    """Its stored maps."""
    cells: dict[int, dict[str, Any]]
    """Each with the samples that are known of it."""


@dataclass(frozen=True)
class Unit:
    model: str
    blueprint: Blueprint
    traits: Collection[str]
    items: list[Item]

    def __call__(self, bench: Bench, emit: Emit) -> None:
        bench.within_memory(_Work(self, bench, emit).resume)


class _Work:
    """Strikes off what it has emitted, so that it can resume."""

    def __init__(self, unit: Unit, bench: Bench, emit: Emit) -> None:
        self.bench, self.emit, self.items = bench, emit, deepcopy(unit.items)
        self.classifier = bench.classifier(unit.blueprint)
        self.explainers = {explainer.key: explainer for explainer in bench.study.grid.all_variants()}
        self.cells = list(bench.study.grid.cells(unit.model, unit.traits))
        self.maps: dict[tuple[Member, str], Tensor | Score] = {}

    def resume(self) -> None:
        for start in range(0, len(self.items), self.bench.batch_size):
            batch = self.items[start : start + self.bench.batch_size]
            self._explain(batch)
            for item in batch:
                self._fail_without_map(item)
                self._score([item], across_images=False)
            self._score(batch, across_images=True)

    def _explain(self, batch: list[Item]) -> None:
        probes: dict[tuple[Member, ...], Probe] = {}
        for key, explainer in self.explainers.items():
            if items := [item for item in batch if key in item.explainers]:
                members = tuple(item.member for item in items)
                if members not in probes:
                    probes[members] = self.bench.members.probe(
                        self.classifier, members, self.bench.batch_size
                    )
                    probes[members].time_exactly()
                for item, outcome in zip(items, probes[members].each(partial(_maps, explainer)), strict=True):
                    self._keep(item, key, outcome)

    def _keep(self, item: Item, key: str, outcome: tuple[Tensor, Account, int] | Exception) -> None:
        if isinstance(outcome, Exception):
            self.maps[item.member, key] = Score.failed(outcome)
            self.emit(Explained(item.member, key, None))
        else:
            self.maps[item.member, key], account, images = outcome
            map_ = outcome[0].cpu().numpy()
            self.emit(Explained(item.member, key, map_, sorted(account.sources), account.seconds / images))
        item.explainers.remove(key)
        tidy_now_and_then()

    def _map(self, item: Item, explainer: ChosenExplainer) -> Any:
        if (item.member, explainer.key) not in self.maps:
            stored = torch.from_numpy(np.load(item.files[explainer.key]))
            self.maps[item.member, explainer.key] = stored.to(self.classifier.device)
        return self.maps[item.member, explainer.key]

    def _fail_without_map(self, item: Item) -> None:
        for position in list(item.cells):
            maps = (self._map(item, explainer) for explainer in self.cells[position].explainers)
            if failure := next((map_ for map_ in maps if isinstance(map_, Score)), None):
                self._finish(item, position, failure, {})

    def _score(self, items: list[Item], *, across_images: bool) -> None:
        """Cells that have the same scorer go to it together, so that they can share passes."""
        groups: dict[Scorer, list[tuple[Item, int, MetricCall]]] = {}
        for item in items:
            left = [i for i in item.cells if self.cells[i].metric.entry.across_images == across_images]
            if left:
                subject = self.bench.members.subject(self.classifier, item.member, self.bench.batch_size)
            for position in left:
                metric = self.cells[position].metric
                job = metric.job(self._case(item, subject, self.cells[position], item.cells[position]))
                groups.setdefault(metric.scorer, []).append((item, position, job))
        for scorer, group in groups.items():
            for (item, position, job), score in zip(group, scorer([job for *_, job in group]), strict=True):
                self._finish(item, position, score, job.case.partial_results or {})
        for *_, job in chain.from_iterable(groups.values()):
            job.case.probe.forget()

    def _case(self, item: Item, subject: ImageContext, cell: Cell, samples: dict[str, Any]) -> Case:
        def of(explainer: ChosenExplainer, **more: Any) -> Case:
            name, uses = explainer.entry.name, cell.metric.entry.uses
            return Case(subject, name, explainer.options, self._map(item, explainer), uses, **more)

        return of(cell.explainer, other=cell.other and of(cell.other), partial_results=deepcopy(samples))

    def _finish(self, item: Item, position: int, score: Score, samples: dict[str, Any]) -> None:
        is_screened = self.cells[position].metric.is_screened
        self.emit(Scored(item.member, position, score, samples if is_screened else {}))
        del item.cells[position]
        tidy_now_and_then()


def _maps(explainer: ChosenExplainer, probe: Probe) -> Iterator[tuple[Tensor, Account, int]]:
    with probe.accounting() as account:
        maps = require_finite(probe.explain(explainer.entry.name, **explainer.options))
    return ((map_, account, len(maps)) for map_ in maps)
