"""How the metrics rank the explainers, and how far they agree."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from reports.schema import SCORE_KEY, StudyInfo
from reports.statistics.scores import ScoreMatrix

FEWEST_EXPLAINERS = 3


def ranks_of(matrices: Sequence[ScoreMatrix], study: StudyInfo) -> pd.DataFrame:
    """Each explainer's `rank` for a model and metric, 1 being best. Controls and partial values have none."""
    rows = [
        (*competitor, matrix.label, matrix.metric.family, -matrix.metric.sign * value)
        for matrix in matrices
        for competitor, value, partial in zip(
            matrix.competitors, matrix.estimates().value, matrix.partial, strict=True
        )
        if not partial and not study.explainers[competitor.explainer].is_control
    ]
    table = pd.DataFrame(rows, columns=[*SCORE_KEY, "family", "rank"]).astype({"rank": float})
    return table.assign(rank=table.groupby(["model", "metric"])["rank"].rank())


def mean_ranks(ranks: pd.DataFrame) -> pd.DataFrame:
    """A row for each explainer, and a column for each family of metrics."""
    return ranks.pivot_table("rank", "explainer", "family", sort=False)


def metric_agreement(ranks: pd.DataFrame) -> pd.DataFrame:
    """Spearman's correlation of each two metrics' rankings of the explainers, averaged over the models."""
    metrics = ranks["metric"].unique()
    tables = [
        rows.pivot(index="explainer", columns="metric", values="rank")
        .reindex(columns=metrics)
        .corr("spearman", min_periods=FEWEST_EXPLAINERS)
        for _, rows in ranks.groupby("model")
    ]
    if not tables:
        return pd.DataFrame()
    mean = pd.concat(tables).groupby(level=0, sort=False).mean()
    related = mean.mask(np.eye(len(mean), dtype=bool)).notna().any()
    return mean.loc[related, related]
