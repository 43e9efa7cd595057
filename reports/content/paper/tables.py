"""Each model's tables for an article, with captions that need no other table."""

from collections.abc import Iterator
from dataclasses import replace

from reports.content.document import Table
from reports.content.names import UNNAMED_DATA
from reports.content.tables import model_table
from reports.content.verdicts import verdict_table
from reports.content.wording import (
    ARROWS,
    counted,
    joined,
    model_name,
    reduced_settings,
    sampling_unit,
)
from reports.run import Run


def article_tables(name: str, run: Run) -> dict[str, Table]:
    """By the names of their files. `name` is the run's."""
    tables, judged = {}, {verdict.model for verdict in run.verdicts}
    for model in run.summary["model"].unique():
        subject = f"the explainers of model {model_name(model, run.study)}" if run.has_model else "the maps"
        subject += f" on {name}" * (name != UNNAMED_DATA)
        table = model_table(name, run, model)
        caption = " ".join([table.caption, *_reading(run, model), *reduced_settings(run.study)])
        tables[f"scores-{model}"] = replace(table, title=f"Scores of {subject}", caption=caption)
        if model in judged:
            table = verdict_table(name, run, model)
            caption = " ".join([table.caption, *reduced_settings(run.study)])
            tables[f"verdict-{model}"] = replace(table, title=f"Verdicts on {subject}", caption=caption)
    return tables


def _reading(run: Run, model: str) -> Iterator[str]:
    study, rows = run.study, run.summary[run.summary["model"] == model]
    medians = [study.metric_name(m) for m in rows["metric"].unique() if study.metrics[m].summary == "median"]
    exception = f" (medians for {joined(medians)})" if medians else ""
    images = counted(most, "image") if (most := rows["images"].max()) else "images"
    yield f"Values are means{exception} over {images}, unless n gives fewer."
    yield f"Intervals take the {sampling_unit(run)} as the unit."
    if any(study.explainers[label].is_control for label in rows["explainer"]):
        yield "Controls are maps made without the model."
    yield f"{ARROWS['higher']} means higher is better and {ARROWS['lower']} lower."
    yield "A dash stands for no value."
