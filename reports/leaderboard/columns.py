"""The metric columns that several runs share."""

from collections.abc import Collection
from dataclasses import dataclass

from reports.document import Column
from reports.info import MetricInfo
from reports.names import Entry, short_names
from reports.run import Run
from reports.wording import ARROWS


@dataclass(frozen=True)
class MetricColumn:
    label: str
    title: str
    metric: MetricInfo

    @property
    def heading(self) -> Column:
        return Column(f"{self.title} {ARROWS[self.metric.better]}", self.metric.family)

    def is_in(self, run: Run) -> bool:
        """Whether the run has this metric, and not another one under the same label."""
        metric = run.study.metrics.get(self.label)
        return metric is not None and _entry(self.label, metric) == _entry(self.label, self.metric)


def metric_columns(runs: Collection[Run]) -> list[MetricColumn]:
    """Every run's metrics in the suites' order, those of a family side by side."""
    every = [item for run in runs for item in run.study.metrics.items()]
    metrics = {_entry(label, metric): metric for label, metric in every if metric.per != "pair"}
    columns = [MetricColumn(e.label, title, metrics[e]) for e, title in short_names(metrics).items()]
    families = [column.metric.family for column in columns]
    return sorted(columns, key=lambda column: families.index(column.metric.family))


def _entry(label: str, metric: MetricInfo) -> Entry:
    return Entry(label, metric.method, metric.title)
