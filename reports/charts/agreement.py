"""How alike the explainers' maps are, and the metrics' rankings."""

from collections.abc import Iterator

import pandas as pd

from reports.charts.kinds import Chart, HeatMap
from reports.run import Run
from reports.statistics.ranks import metric_agreement
from reports.statistics.sheets import usable
from reports.wording import similarity_name


def explainer_agreement(run: Run) -> Iterator[Chart[HeatMap]]:
    for label, rows in usable(run.pairs).dropna(subset="value").groupby("metric", sort=False):
        panels = [
            HeatMap(
                f"{model}: {similarity_name(similarity)}", model, *_square(pairs, list(run.study.explainers))
            )
            for (model, similarity), pairs in rows.groupby(["model", "similarity"], sort=False)
        ]
        maps = f"{run.study.metrics[label].options.get('maps', '')} maps".strip()
        yield Chart(
            f"agreement-{label}", f"Mean similarity of each two explainers' {maps} ({label}).", panels
        )


def metric_harmony(run: Run) -> Iterator[Chart[HeatMap]]:
    if len(table := metric_agreement(run.ranks)):
        titles = [run.study.metrics[label].title for label in table]
        panel = HeatMap("Agreement between metrics", None, titles, table.to_numpy())
        caption = (
            "Spearman's correlation of two metrics' rankings of the explainers, averaged over the models."
        )
        yield Chart("metrics", caption, [panel])


def _square(pairs: pd.DataFrame, order: list[str]) -> tuple:
    means = pairs.pivot_table("value", "explainer_a", "explainer_b")
    labels = [label for label in order if label in means.index or label in means.columns]
    means = means.reindex(index=labels, columns=labels)
    return labels, means.fillna(means.T).to_numpy()
