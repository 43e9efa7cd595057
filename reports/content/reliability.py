"""Which metrics to believe here, as findings and as a table."""

from collections.abc import Iterator
from itertools import combinations
from math import isfinite

import pandas as pd

from reports.content.document import Column, Line, Table
from reports.content.wording import (
    NO_VALUE,
    class_name,
    classes_named,
    joined,
    listed,
    models_named,
    sampling_unit,
)
from reports.run import Run
from reports.schema import PLANTED_METHOD
from reports.statistics.ranks import metric_agreement
from reports.statistics.reliability import ALIKE
from reports.statistics.shortcuts import EVERY_CLASS

STEADY = 0.6
AGREEING = 0.5


def metrics_to_believe(run: Run) -> Iterator[str]:
    """Correlations are averaged over the models. The table has each model's."""
    table, units = run.reliability, sampling_unit(run, plural=True)
    telling = table[[EVERY_CLASS not in names for names in table["alike"]]] if len(table) else table
    means = telling.groupby("metric", sort=False)[["halves", "planted"]].mean()
    means = means.rename(index=run.study.metric_name)
    halves, planted = (means[column].dropna().sort_values(ascending=False, kind="stable") for column in means)
    if len(steady := halves[halves >= STEADY]):
        yield f"The explainers' order holds on two halves of the {units} for {_with_values(steady)}."
    if len(unsteady := halves[halves < STEADY]):
        yield f"The order changes from half to half for {_with_values(unsteady)}: do not rank by it."
    if len(agreeing := planted[planted >= AGREEING]):
        yield f"The known truth of planted marks bears out the order of {_with_values(agreeing)}."
    if len(unlike := planted[planted < AGREEING]):
        yield f"Planted marks do not bear out the order of {_with_values(unlike, 'or')}."
    if len(halves) or len(planted):
        yield "These rank correlations of a few explainers are rough, and a steady order can be wrong."
    yield from _alike(run)
    yield from _agreement(run)


def _with_values(values: pd.Series, word: str = "and") -> str:
    return joined((f"{label} ({value:z.2f})" for label, value in values.items()), word)


def _alike(run: Run) -> Iterator[str]:
    models: dict[tuple[str, str], list[str]] = {}
    for model, metric, names in run.reliability[["model", "metric", "alike"]].itertuples(index=False):
        if names:
            classes = "" if names == [EVERY_CLASS] else f" for {classes_named(names)}"
            models.setdefault((run.study.metric_name(metric), classes), []).append(model)
    for (metric, classes), keys in models.items():
        where = f" of {models_named(keys, run.study, 'every model')}" if run.has_model else ""
        yield f"On {metric}, all maps{where} score alike{classes}, so it cannot tell them apart there."


def _agreement(run: Run) -> Iterator[str]:
    agreement = metric_agreement(run.ranks).rename(index=run.study.metric_name, columns=run.study.metric_name)
    pairs = {pair: value for pair in combinations(agreement, 2) if abs(value := agreement.loc[pair]) <= 1}
    if not pairs:
        return
    mean = sum(pairs.values()) / len(pairs)
    yield (
        f"The metrics' rankings of the explainers agree with a mean rank correlation of {mean:z.2f}, "
        "where 1 is the same order and 0 an unrelated one."
    )
    if len(pairs) > 1:
        (a, b), lowest = min(pairs.items(), key=lambda item: item[1])
        yield f"Furthest apart are {a} and {b} ({lowest:z.2f})."


def reliability_table(name: str, run: Run) -> Table:
    """Only what has something to show, of the rows and of the columns."""

    def correlation(value: float) -> str:
        return f"{value:z.2f}" if isfinite(value) else NO_VALUE

    def texts(rows: pd.DataFrame) -> Iterator[list[str]]:
        for model, metric, halves, planted, alike in rows.itertuples(index=False):
            found = [correlation(halves), correlation(planted), listed(map(class_name, alike)) or NO_VALUE]
            if set(found) != {NO_VALUE}:
                yield [model, run.study.metric_name(metric), *found]

    blocks = [
        [[[Line(text)] for text in row] for row in texts(rows)]
        for _, rows in run.reliability.groupby("model", sort=False)
    ]
    planted = " and with the order on planted marks" * bool(run.study.metric_of(PLANTED_METHOD))
    caption = (
        "Spearman's correlation of a metric's order of the explainers, between two halves of the "
        f"{sampling_unit(run, plural=True)}{planted}; 1 is the same order. Maps "
        f"score alike where the best and the worst differ by less than {ALIKE:.0%} of the score."
    )
    columns = [Column("Model", key=True), Column("Metric", key=True)]
    columns += [Column("Two halves", "Same order"), Column("Planted", "Same order"), Column("All alike in")]
    table = Table(f"{name}, which metrics to believe", caption, columns, [*filter(None, blocks)])
    filled = [i for i in range(len(columns)) if any(row[i][0].text != NO_VALUE for row in table.rows)]
    return table.select([i for i in filled if i or run.has_model])
