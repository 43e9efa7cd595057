"""A finished run, and what is derived from it."""

from functools import cached_property
from pathlib import Path

import pandas as pd

from reports.maps import Maps
from reports.reading import read_rows, read_study
from reports.statistics.cohort import cohort_of
from reports.statistics.comparisons import comparisons_of
from reports.statistics.ranks import ranks_of
from reports.statistics.scores import ScoreMatrix, score_matrices, summarise
from reports.statistics.shortcuts import Shortcuts, find_shortcuts
from reports.statistics.subgroups import subgroups_of
from reports.statistics.task import TaskMatrix, summarise_task, task_matrices


class Run:
    """A finished run: `info` is its run.json, `study` the typed view of it, the rest its tables."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.info, self.study = read_study(self.folder)
        self.scores = self._read("scores")
        self.images = self._read("images")
        self.task = self._read("task")
        self.predictions = self._read("predictions")
        self.left_out = self._read("left_out")
        self.curves = self._read("curves")
        self.pairs = self._read("pairs")
        self.costs = self._read("costs")
        self.maps = Maps(self.folder / "maps")

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @property
    def failures(self) -> pd.DataFrame:
        """The rows of `scores`, then of `pairs`, whose status is an error."""
        scores, pairs = (rows[rows["status"].str.startswith("error")] for rows in (self.scores, self.pairs))
        return pd.concat([scores, pairs], ignore_index=True) if len(pairs) else scores

    @property
    def explainer_costs(self) -> pd.DataFrame:
        """The rows of `costs` that are not a control's, which costs next to nothing."""
        controls = [label for label, explainer in self.study.explainers.items() if explainer.is_control]
        return self.costs[~self.costs["explainer"].isin(controls)]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each model, explainer and metric: its value, interval and counts."""
        return summarise(self.matrices, self.study)

    @cached_property
    def task_summary(self) -> pd.DataFrame:
        """A row for each model and task score, with its interval."""
        return summarise_task(self._task_matrices, self.task)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """Paired differences, with p-values corrected within each metric."""
        return comparisons_of(self.matrices, self._task_matrices, self.study)

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        """`summary` and accuracy, by class and by each subgroup column."""
        return subgroups_of(self.matrices, self.images, self.predictions, self.study)

    @cached_property
    def ranks(self) -> pd.DataFrame:
        return ranks_of(self.matrices, self.study)

    @cached_property
    def shortcuts(self) -> Shortcuts:
        return find_shortcuts(self.cohort, self.maps, self.study)

    @cached_property
    def cohort(self) -> pd.DataFrame:
        """A row for each model and image of the cohort, with its group and the class explained."""
        return cohort_of(self.scores, self.images, self.predictions, self.study)

    @cached_property
    def matrices(self) -> list[ScoreMatrix]:
        return list(score_matrices(self.scores, self.study))

    @cached_property
    def _task_matrices(self) -> list[TaskMatrix]:
        return list(task_matrices(self.predictions, self.task, self.study))

    def _read(self, name: str) -> pd.DataFrame:
        return read_rows(self.folder / f"{name}.csv", self.study)
