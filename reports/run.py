"""A finished run, and what is derived from it."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from numpy.typing import NDArray

from reports.maps import Array, Maps, Volume
from reports.reading import read_description, read_rows, typed_rows
from reports.schema import TABLES, VERDICT_METHOD, StudyInfo
from reports.statistics.cohort import cohort_of
from reports.statistics.comparisons import comparisons_of
from reports.statistics.falls import Fall, subgroup_falls
from reports.statistics.patches import COLUMNS as PATCH_COLUMNS
from reports.statistics.patches import clusters_of
from reports.statistics.ranks import ranks_of
from reports.statistics.recommendation import Recommendation, recommend
from reports.statistics.regions import regions_of
from reports.statistics.reliability import reliability_of
from reports.statistics.scores import ScoreMatrix, score_matrices, summarise
from reports.statistics.shortcuts import Shortcuts, find_shortcuts
from reports.statistics.standings import Standings
from reports.statistics.subgroups import subgroups_of
from reports.statistics.task import TaskMatrix, summarise_task, task_matrices
from reports.statistics.verdict import Verdict, verdict_rows, verdicts_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from PIL.Image import Image


class Run:
    """A finished run: its tables, its maps, and the statistics, findings and figures that follow from them.

    In Jupyter it shows its findings, its verdicts and its leaderboard.

    Args:
        folder: The output folder of `harness run`.

    Attributes:
        folder: Where the run is stored, or None for one that is only in memory.
        info: The content of run.json.
        study: The typed view of `info`.
        scores: scores.csv as a DataFrame. Likewise `images`, `task`, `predictions`, `left_out`, `curves`,
            `pairs`, `costs`, `pasted` and `occluded`.
        maps: Gives `map(model, explainer, image)`, `thumbnail(image)` and `mask(image)`; for a volume,
            `scan(image)`, `scan_mask(image)` and `placement(image)`.

    Raises:
        ValueError: The folder holds no finished run, or a damaged one.

    Example:
        >>> run = harness.run(suite)
        >>> Run(run.folder).summary["metric"].unique().tolist()
        ['sparseness']
    """

    is_anonymous = False
    hidden_classes: Collection[str] = ()
    """Those that an anonymous report must not name."""

    def __init__(self, folder: str | Path) -> None:
        self.folder: Path | None = Path(folder)
        self.info, self.study = read_description(self.folder)
        self._keep({name: read_rows(self.folder, name, self.study) for name in TABLES}, Maps(self.folder))

    @classmethod
    def in_memory(
        cls,
        info: Mapping[str, Any],
        tables: Mapping[str, pd.DataFrame],
        *,
        maps: Mapping[tuple[str, str, str], Array] | None = None,
        cascades: Mapping[tuple[str, str, str, str], Array] | None = None,
        thumbnails: Mapping[str, NDArray] | None = None,
        masks: Mapping[str, NDArray] | None = None,
        patches: Mapping[tuple[str, str, str], NDArray] | None = None,
        volumes: Mapping[str, Volume] | None = None,
    ) -> "Run":
        """Make a run that has no folder. Its tables get the types that a stored run's have.

        Args:
            info: What run.json would hold.
            tables: By name, such as "scores". One that is left out is empty.
            maps: Arrays shaped (H, W) or (D, H, W), by model, explainer and image id.
            cascades: Arrays shaped (stages, H, W), by model, metric, explainer and image id.
            thumbnails: Bytes shaped (H, W, 3), by image id. Large ones are shrunk.
            masks: Arrays shaped (H, W), by image id.
            patches: Bytes shaped (H, W, 3), by model, class and the id of the image that they are cut from.
            volumes: In place of thumbnails and masks, a `reports.maps.Volume` by image id.

        Returns:
            A run whose `folder` is None.

        Example:
            >>> info = {
            ...     "name": "empty", "quick": False, "suite": {"seed": 0, "precision": "full"},
            ...     "dataset": {"name": "d", "title": "D", "classes": ["a"], "multilabel": False, "size": 8},
            ...     "cohort": {"select": "all", "target": "label", "images": 0, "classes": {},
            ...                "eligible": 0, "test_images": 0},
            ...     "models": {}, "explainers": {}, "metrics": {},
            ... }
            >>> Run.in_memory(info, {}).summary.empty
            True
        """
        run, typed = cls.__new__(cls), {}
        run.folder, run.info = None, json.loads(json.dumps(dict(info), default=str))
        run.study = StudyInfo.model_validate(run.info)
        if unknown := tables.keys() - TABLES.keys():
            raise ValueError(f'A run has no table "{min(unknown)}". Choose from {", ".join(TABLES)}.')
        for name in TABLES:
            try:
                typed[name] = typed_rows(tables.get(name), name, run.study)
            except ValueError as error:
                raise ValueError(f'The table "{name}" does not fit a run: {error}.') from error
        run._keep(
            typed,
            Maps.in_memory(
                maps or {}, cascades or {}, thumbnails or {}, masks or {}, patches or {}, volumes or {}
            ),
        )
        return run

    def _keep(self, tables: Mapping[str, pd.DataFrame], maps: Maps) -> None:
        self.scores, self.images, self.task = tables["scores"], tables["images"], tables["task"]
        self.predictions, self.left_out = tables["predictions"], tables["left_out"]
        self.curves, self.pairs, self.costs = tables["curves"], tables["pairs"], tables["costs"]
        self.pasted, self.occluded, self.maps = tables["pasted"], tables["occluded"], maps

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})" if self.folder else f"<Run {self.study.name!r} in memory>"

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables that a run stores, by name."""
        return {name: getattr(self, name) for name in TABLES}

    @property
    def has_model(self) -> bool:
        """False where finished maps were scored without the model that made them."""
        return not self.task.empty

    @cached_property
    def is_grouped(self) -> bool:
        """Whether the data set names patients or lesions. If not, every image is its own group."""
        if (columns := self.study.dataset.grouped_by) is not None:
            return bool(columns)
        return bool(((self.images["group"] != "") & (self.images["group"] != self.images["image"])).any())

    @property
    def failures(self) -> pd.DataFrame:
        """The rows of `scores`, then of `pairs`, whose status is an error."""
        scores, pairs = (rows[rows["status"].str.startswith("error")] for rows in (self.scores, self.pairs))
        return pd.concat([scores, pairs], ignore_index=True) if len(pairs) else scores

    @property
    def explainer_costs(self) -> pd.DataFrame:
        """The `seconds` of each model and explainer, but not of a control, which costs next to nothing."""
        controls = [label for label, explainer in self.study.explainers.items() if explainer.is_control]
        rows = self.costs[~self.costs["explainer"].isin(controls)]
        return rows.groupby(["model", "explainer"], sort=False, as_index=False)["seconds"].median()

    def task_scores(self, score: str) -> pd.Series:
        """One task score, such as "auc", of each model that has it. Replicates are averaged."""
        rows = self.task_summary[self.task_summary["score"] == score]
        return rows.set_index("model")["value"].dropna()

    @cached_property
    def findings(self) -> dict[str, list[str]]:
        """What the run shows, in plain sentences, by topic. Each claim rests on a corrected test."""
        from reports.content.findings import findings

        return findings(self)

    @cached_property
    def figures(self) -> dict[str, "Figure"]:
        """The figures of a report's `figures/` folder, by name, such as "scores"."""
        from reports.content.charts import captioned, charts_of
        from reports.render.drawing import figure_of

        return {
            chart.name: figure_of(chart)
            for chart in captioned(charts_of(self), self.study.dataset.title, self)
        }

    def plot(
        self,
        images: Sequence[str] | None = None,
        *,
        model: str | None = None,
        explainers: Sequence[str] | None = None,
        limit: int | None = 6,
    ) -> "Figure":
        """Plot images of the cohort down the page, each beside its maps and with its mask's outline.

        Args:
            images: Their ids. By default the first of each class, then the second, and so on.
            model: The model's key. By default the first.
            explainers: Their labels. By default all but the controls.
            limit: How many images to choose if `images` is not given, or None for all.

        Returns:
            A figure that pyplot does not manage. It shows as the last value of a notebook's cell, and
            `savefig` writes it to a file.

        Example:
            >>> run = harness.run(suite)
            >>> run.plot(explainers=["gradient", "edges"]).savefig(run.folder / "maps.png")
        """
        from reports.render.plotting import plot_run

        return plot_run(self, images, model, explainers, limit)

    def _repr_html_(self) -> str:
        from reports.content.leaderboard import leaderboard
        from reports.render.page import for_notebook

        return for_notebook(leaderboard([self]))

    @cached_property
    def verdict(self) -> pd.DataFrame:
        """A row for each model and explainer: `informative`, `uninformative` or `undecided`, and how sure.

        It is empty if the run has no `added_faithfulness`.
        """
        return verdict_rows(self.verdicts, self.study)

    @cached_property
    def verdicts(self) -> list[Verdict]:
        """The rows of `verdict`, each also with its cause and its interval over trainings."""
        scores = self.scores[self.scores["metric"] == self.study.metric_of(VERDICT_METHOD)]
        matrix = next(score_matrices(scores, self.study), None)
        return verdicts_of(scores, matrix, self.study) if matrix else []

    @cached_property
    def recommendations(self) -> dict[str, Recommendation]:
        """For each model that has an informative explainer, the one to use and why."""
        found = {}
        for model in self.study.models:
            costs = self.explainer_costs[self.explainer_costs["model"] == model].dropna()
            seconds = costs.set_index("explainer")["seconds"].to_dict()
            if chosen := recommend([v for v in self.verdicts if v.model == model], self.standings, seconds):
                found[model] = chosen
        return found

    @cached_property
    def reliability(self) -> pd.DataFrame:
        """For each model and metric, whether its order of the explainers can be believed."""
        return reliability_of(self.matrices, self.ranks, self.study)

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
        """`summary` and accuracy, by class, by each subgroup column, and by right or wrong prediction."""
        return subgroups_of(self.matrices, self.images, self.predictions, self.study)

    @cached_property
    def falls(self) -> list[Fall]:
        """For each model and subgroup, its accuracy against that of the other subgroups, with a test."""
        return subgroup_falls(self.images, self.predictions, self.study)

    @cached_property
    def standings(self) -> Standings:
        """Which explainer wins each metric, and which wins are significant."""
        return Standings(self.summary, self.comparisons, self.matrices, self.verdicts, self.study)

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """Each explainer's rank for each model and metric, 1 being best."""
        return ranks_of(self.matrices, self.study)

    @cached_property
    def shortcuts(self) -> Shortcuts:
        """How much of each model's evidence lies in the corners, on the border and outside the mask."""
        return find_shortcuts(self.cohort, self.maps, self.study)

    @property
    def patches(self) -> pd.DataFrame:
        """A row for each model, class and cluster of decisive patches: how often they flip other images."""
        return self.patch_clusters[PATCH_COLUMNS]

    @cached_property
    def patch_clusters(self) -> pd.DataFrame:
        """The rows of `patches`, each also with its numbers of `patches` and `groups`, and `p_adjusted`."""
        return clusters_of(self.pasted)

    def patch_pictures(self, model: str, name: str, cluster: int | None = None) -> list["Image"]:
        """The decisive patches of a class, those that flip most first.

        Args:
            model: The model's key.
            name: The class.
            cluster: Its number in `patches`. By default all of the class's.

        Returns:
            A picture of each patch; of a volume's, its most varied slice.

        Example:
            >>> harness.run(suite).patch_pictures("no such model", "rings")
            []
        """
        rows = self.pasted[(self.pasted["model"] == model) & (self.pasted["class"] == name)]
        rows = rows if cluster is None else rows[rows["cluster"] == cluster]
        images = rows.sort_values("flipped", ascending=False, kind="stable")["image"]
        return [picture for image in images if (picture := self.maps.patch(model, name, image))]

    @cached_property
    def regions(self) -> pd.DataFrame:
        """A row for each model and marked region: its share of the evidence, and what hiding it does."""
        return regions_of(self.occluded)

    @cached_property
    def cohort(self) -> pd.DataFrame:
        """A row for each model and image of the cohort, with its group and the class explained."""
        return cohort_of(self.scores, self.images, self.predictions, self.study)

    @cached_property
    def matrices(self) -> list[ScoreMatrix]:
        """Each metric's scores as an array."""
        return list(score_matrices(self.scores, self.study))

    @cached_property
    def _task_matrices(self) -> list[TaskMatrix]:
        return list(task_matrices(self.predictions, self.task, self.study))
