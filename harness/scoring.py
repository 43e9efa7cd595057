"""Explain and score the cohort with one model, doing only what the store lacks."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from harness.cells import Cell, ChosenExplainer
from harness.map_files import MapFiles
from harness.members import Member, Members
from harness.metrics.case import Case, Subject
from harness.metrics.score import Score
from harness.models import Model
from harness.store import digest
from model_zoo import Classifier


class Result(NamedTuple):
    member: Member
    cell: Cell
    score: Score


class Scoring:
    def __init__(self, model: Model, members: Members) -> None:
        self.model, self.members, self.store = model, members, model.store
        self.cohort, self.maps = list(members.of(model.name)), MapFiles(model, members)
        grid, traits = model.study.grid, model.facts.traits
        self.shown = grid.explainers_for(model.name, traits)
        self.cells = list(grid.cells(model.name, traits))
        self._explainers = {e.key: e for e in (*self.shown, *(cell.explainer for cell in self.cells))}
        self.files = {member: self._files(member) for member in self.cohort}
        """Each image's stored maps, by their explainer's key."""
        self.scores = {member: self._stored(member) for member in self.cohort}
        """Each image's scores so far, by their cell's position."""

    @property
    def maps_left(self) -> int:
        return sum(len(self.explainers_left(member)) for member in self.cohort)

    def explainers_left(self, member: Member) -> list[ChosenExplainer]:
        return [explainer for key, explainer in self._explainers.items() if key not in self.files[member]]

    def cells_left(self, member: Member) -> dict[int, Cell]:
        return {i: cell for i, cell in enumerate(self.cells) if i not in self.scores[member]}

    @property
    def scores_left(self) -> int:
        return sum(len(self.cells) - len(scores) for scores in self.scores.values())

    def run(self, advance: Callable[[int], object]) -> None:
        """`advance` is told of every map and score that is no longer left."""
        size = self.model.study.machine.batch_size
        for start in range(0, len(self.cohort), size):
            batch = self.cohort[start : start + size]
            advance(self._explain(batch))
            for member in batch:
                self._score(member, advance)
        vars(self).pop("_classifier", None)

    def results(self) -> Iterator[Result]:
        for position, cell in enumerate(self.cells):
            yield from (Result(member, cell, self.scores[member][position]) for member in self.cohort)

    @cached_property
    def _classifier(self) -> Classifier:
        return self.model.load()

    def _files(self, member: Member) -> dict[str, Path]:
        return {key: file for key, e in self._explainers.items() if (file := self.maps.file(e, member))}

    def _keys(self, member: Member) -> dict[int, str]:
        files, inputs = self.files[member], self.members.inputs(member)
        return {
            i: digest(
                "score",
                files[explainer.key].stem,
                metric.key,
                {use: inputs[use] for use in metric.uses},
            )
            for i, (explainer, metric) in enumerate(self.cells)
            if explainer.key in files
        }

    def _stored(self, member: Member) -> dict[int, Score]:
        found = {i: stored for i, key in self._keys(member).items() if (stored := self.store.get(key))}
        return {i: Score(*score) for i, (score, used) in found.items() if used == self.maps.versions(used)}

    def _explain(self, batch: list[Member]) -> int:
        lacking = [member for member in batch if self.explainers_left(member)]
        if not lacking:
            return 0
        shared, count = self.members.probe(self._classifier, lacking), 0
        for key, explainer in self._explainers.items():
            if members := [member for member in lacking if key not in self.files[member]]:
                probe = shared if members == lacking else self.members.probe(self._classifier, members)
                self.maps.compute(explainer, members, probe)
                count += len(members)
        self.files |= {member: self._files(member) for member in lacking}
        return count

    def _score(self, member: Member, advance: Callable[[int], object]) -> None:
        if not (left := self.cells_left(member)):
            return
        files, keys, scores = self.files[member], self._keys(member), self.scores[member]
        scores |= self._stored(member)
        scores |= {i: self.maps.failure(cell.explainer, member) for i, cell in left.items() if i not in keys}
        advance(len(left) - len(left := self.cells_left(member)))
        maps = {key: self.maps.read(files[key]) for key in {cell.explainer.key for cell in left.values()}}
        subject = self.members.subject(self._classifier, member)
        with subject.probe.accounting() as account:
            for i, score in score_cells(left, subject, lambda explainer: maps[explainer.key]):
                scores[i] = score
                # An error may be the machine's, such as a lack of memory: the next run tries again.
                if not score.is_error:
                    # A plug-in metric may have asked for any explainer's maps, or for the background.
                    used = self.maps.versions(() if left[i].metric.entry.is_builtin else account.sources)
                    self.store.put(keys[i], (score, used))
                advance(1)
        self.store.commit()


def score_cells(
    cells: dict[int, Cell], subject: Subject, map_of: Callable[[ChosenExplainer], Tensor]
) -> Iterator[tuple[int, Score]]:
    """Cells that have the same scorer go to it together, so that they can share passes."""
    for scorer in dict.fromkeys(cell.metric.scorer for cell in cells.values()):
        jobs = {
            i: metric.job(
                Case(subject, explainer.entry.name, explainer.options, map_of(explainer), metric.entry.uses)
            )
            for i, (explainer, metric) in cells.items()
            if metric.scorer is scorer
        }
        yield from zip(jobs, scorer(list(jobs.values())), strict=True)
