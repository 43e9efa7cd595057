"""Remove and retrain for one model: which retrainings the store lacks, and the cells that they give."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

from adapters import EXPLAINERS
from harness.cells import Cell, control
from harness.map_files import MapFiles
from harness.metrics.score import Score
from harness.models import Model
from harness.store import digest
from harness.work.bench import Emit
from harness.work.retraining import Retrain, Retrained


class Retraining:
    def __init__(self, model: Model) -> None:
        self.model, self.study, self.store = model, model.study, model.store
        self.cells = list(model.study.grid.whole_cells(model.name, model.first_facts.traits))
        self._random = control("random")
        self._failures: dict[str, Score] = {}
        self._keys: dict[str, str] = {}

    def wanted(self) -> dict[tuple[str, str], Cell]:
        """A cell for each explainer and metric, and one for each metric's random order."""
        both = (cell._replace(explainer=e) for cell in self.cells for e in (self._random, cell.explainer))
        return {(cell.explainer.key, cell.metric.key): cell for cell in both}

    def left(self, cell: Cell, maps: MapFiles) -> list[int]:
        return [p for p in cell.metric.options["percents"] if self._accuracy(cell, p, maps) is None]

    def tasks(self, maps: MapFiles, advance: Callable[[], object]) -> Iterator[tuple[Retrain, Emit]]:
        for cell in self.wanted().values():
            if trainings := {p: self.model.training(self._run_key(cell, p)) for p in self.left(cell, maps)}:
                explainer, baseline = cell.explainer, cell.metric.options["baseline"]
                task = Retrain(
                    self.model.finished, explainer.entry.name, explainer.options, baseline, trainings
                )
                yield task, partial(self._keep, cell, task, maps, advance)

    def results(self, maps: MapFiles) -> Iterator[tuple[Cell, Score]]:
        for cell in self.cells:
            curves = {
                name: [
                    self._accuracy(cell._replace(explainer=e), p, maps)
                    for p in cell.metric.options["percents"]
                ]
                for name, e in (("map", cell.explainer), ("random", self._random))
            }
            values = {name: [score and score.value for score in curve] for name, curve in curves.items()}
            failure = next((s for curve in curves.values() for s in curve if s and s.value is None), None)
            yield (
                cell,
                failure or Score.attempt(partial(cell.metric.entry.function, values, **cell.metric.options)),
            )

    @cached_property
    def _test(self) -> tuple[list[str], list[str]]:
        return self.study.content("test")

    def _key(self, cell: Cell, percent: int) -> str:
        hiding = cell.explainer.key, percent, cell.metric.options["baseline"], cell.metric.entry.version
        if (known := repr(hiding)) not in self._keys:
            model, seed = self.model, self.study.suite.seed
            self._keys[known] = digest("retrained", model.key, model.fingerprint, seed, hiding, self._test)
        return self._keys[known]

    def _run_key(self, cell: Cell, percent: int) -> str:
        """Of a checkpoint. Which plug-ins the explainer asks for is known only at the end, so all count."""
        plugins = sorted(entry.version for entry in EXPLAINERS.loaded() if not entry.is_builtin)
        return digest(self._key(cell, percent), cell.explainer.entry.version, *plugins)

    def _accuracy(self, cell: Cell, percent: int, maps: MapFiles) -> Score | None:
        key = self._key(cell, percent)
        value, used = self.store.get(key) or (None, {})
        return Score(value) if value is not None and used == maps.versions(used) else self._failures.get(key)

    def _keep(
        self, cell: Cell, task: Retrain, maps: MapFiles, advance: Callable[[], object], result: Retrained
    ) -> None:
        key = self._key(cell, result.percent)
        if result.accuracy.value is None:
            self._failures[key] = result.accuracy
        else:
            self.store.put(key, (result.accuracy.value, maps.versions(result.sources)))
            task.trainings[result.percent].checkpoint.unlink(missing_ok=True)
        advance()
