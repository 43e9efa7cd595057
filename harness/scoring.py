"""One model's maps and scores of the cohort: what the store has, what is left, and keeping what comes."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from harness.cells import Cell, ChosenExplainer
from harness.map_files import MapFiles
from harness.members import Member, Members
from harness.metrics.score import Score
from harness.models import Model
from harness.store import digest
from harness.work.bench import Emit
from harness.work.unit import Explained, Item, Scored, Unit

UNITS_A_WORKER = 4


class Result(NamedTuple):
    member: Member
    cell: Cell
    score: Score


class Scoring:
    def __init__(self, model: Model, members: Members, cohort: list[Member]) -> None:
        self.model, self.members, self.store = model, members, model.store
        self.cohort, self.maps = cohort, MapFiles(model, members)
        grid, traits = model.study.grid, model.facts.traits
        self.shown = grid.explainers_for(model.name, traits)
        self.cells = list(grid.cells(model.name, traits))
        self._explainers = {e.key: e for e in (*self.shown, *(e for c in self.cells for e in c.explainers))}
        self._inputs = {member: members.inputs(member) for member in cohort}
        self._paths = {m: {k: self.maps.path(e, m) for k, e in self._explainers.items()} for m in cohort}
        self._missing = {
            m: {key for key, path in self._paths[m].items() if not self.store.has_array(path)} for m in cohort
        }
        self.scores = {member: dict(self._stored(member)) for member in cohort}
        """Each image's scores so far, by their cell's position."""

    def files(self, member: Member) -> dict[str, Path]:
        """The image's stored maps, by their explainer's key."""
        return {key: path for key, path in self._paths[member].items() if key not in self._missing[member]}

    @property
    def maps_left(self) -> int:
        return sum(len(self.explainers_left(member)) for member in self.cohort)

    def explainers_left(self, member: Member) -> list[ChosenExplainer]:
        return [explainer for key, explainer in self._explainers.items() if key in self._missing[member]]

    def cells_left(self, member: Member) -> dict[int, Cell]:
        return {i: cell for i, cell in enumerate(self.cells) if i not in self.scores[member]}

    @property
    def scores_left(self) -> int:
        return sum(len(self.cells) - len(scores) for scores in self.scores.values())

    @property
    def members_left(self) -> list[Member]:
        return [member for member in self.cohort if self.explainers_left(member) or self.cells_left(member)]

    def unit(self, members: list[Member], advance: Callable[[Model], object]) -> tuple[Unit, Emit]:
        model, items = self.model, [self._item(member) for member in members]
        return Unit(model.name, model.finished, model.facts.traits, items), partial(self._keep, advance)

    def results(self) -> Iterator[Result]:
        for position, cell in enumerate(self.cells):
            yield from (Result(member, cell, self.scores[member][position]) for member in self.cohort)

    def picture(self, member: Member, cell: Cell) -> Path:
        return self.store.file("pictures", self._key(member, cell, cell.metric.key), ".npy")

    def _key(self, member: Member, cell: Cell, metric: str) -> str:
        maps = [self._paths[member][explainer.key].stem for explainer in cell.explainers]
        return digest(
            "score", maps, metric, {use: self._inputs[member][use] for use in cell.metric.entry.uses}
        )

    def _current(self, member: Member, cell: Cell, metric: str) -> Any:
        """What is stored, unless an explainer or image that the metric asked for has changed since."""
        value, used = self.store.get(self._key(member, cell, metric)) or (None, {})
        return value if used == self.maps.versions(used, member) else None

    def _stored(self, member: Member) -> Iterator[tuple[int, Score]]:
        for position, cell in enumerate(self.cells):
            record = self._current(member, cell, cell.metric.key)
            if record and not (member.is_pictured and self.store.is_damaged(self.picture(member, cell))):
                yield position, Score.from_record(record)

    def _item(self, member: Member) -> Item:
        left = self.cells_left(member)
        cells = {i: self._current(member, cell, cell.metric.samples_key) or {} for i, cell in left.items()}
        return Item(member, [e.key for e in self.explainers_left(member)], self.files(member), cells)

    def _keep(self, advance: Callable[[Model], object], result: Explained | Scored) -> None:
        if isinstance(result, Scored):
            self._keep_score(*result)
        elif result.map is not None:
            member, key = result.member, result.explainer
            self._paths[member][key] = self.maps.keep(self._explainers[key], result)
            self._missing[member].discard(key)
        advance(self.model)

    def _keep_score(self, member: Member, position: int, score: Score, samples: dict[str, Any]) -> None:
        cell = self.cells[position]
        self.scores[member][position] = Score.from_record(score.record)
        # An error may be the machine's, and a missing map may turn up: the next run tries again.
        if score.is_error or any(explainer.key in self._missing[member] for explainer in cell.explainers):
            return
        if score.picture is not None:
            self.store.put_array(self.picture(member, cell), score.picture)
        used = self.maps.versions(score.sources, member)
        if samples and score.value is not None:
            self.store.put(self._key(member, cell, cell.metric.samples_key), (samples, used))
        self.store.put(self._key(member, cell, cell.metric.key), (score.record, used))


def units(
    scorings: list[Scoring], workers: int, advance: Callable[[Model], object]
) -> Iterator[tuple[Unit, Emit]]:
    """What is left. For several workers the units shrink towards the end, so that all finish together."""
    left = {scoring: scoring.members_left for scoring in scorings}
    for scoring, members in left.items():
        while members:
            size = scoring.model.study.machine.batch_size
            if workers > 1:
                size = min(size, max(1, sum(map(len, left.values())) // (UNITS_A_WORKER * workers)))
            yield scoring.unit(members[:size], advance)
            del members[:size]
