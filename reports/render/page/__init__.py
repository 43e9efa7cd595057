"""report.html: one file that needs no network."""

import json
from collections.abc import Mapping
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from reports.content.charts import Charts
from reports.content.conclusions import Conclusion, conclusions
from reports.content.document import printable
from reports.content.findings import WARNING
from reports.content.leaderboard import Leaderboard
from reports.content.names import FAMILIES, UNNAMED_DATA, class_codes, glossary
from reports.content.paper.methods import methods
from reports.content.pictures import COLOURS_MEAN, OWN_SCALE
from reports.content.tables import extra_tables, model_tables
from reports.content.verdicts import VERDICTS
from reports.content.wording import HIDES_PIXELS, sampling_unit
from reports.render.page.data import as_json, run_data
from reports.render.page.gallery import gallery
from reports.render.page.tables import printed_parts, ranking_table, with_model_names
from reports.run import Run

SCRIPTS = ("elements.js", "leaderboard.js", "charts.js", "viewer.js", "gallery.js", "page.js")
MOST_BYTES = 18_000_000
MOST_GALLERY_BYTES = 12_000_000
BYTES_A_VALUE = 400
"""In the tables for the screen and for print."""


def render(runs: Mapping[str, Run], board: Leaderboard, charts: Mapping[str, Charts]) -> str:
    concluded = {name: conclusions(run, runs) for name, run in runs.items()}
    data = as_json(
        [run_data(name, run, concluded[name], charts[name], len(runs)) for name, run in runs.items()]
    )
    values = sum(len(run.summary) for run in runs.values())
    room = min(MOST_GALLERY_BYTES, MOST_BYTES - len(data) - BYTES_A_VALUE * values)
    galleries = [gallery(run, concluded[name], room // len(runs)) for name, run in runs.items()]
    terms, tasks = glossary(runs.values()), {run.study.dataset.task for run in runs.values()}
    return _template("report.html.jinja").render(
        board=board,
        overview=with_model_names(board.overview, runs),
        model_tables=list(model_tables(runs)),
        sections=[_section(name, run, concluded[name]) for name, run in runs.items()],
        glossary=terms,
        meanings={family: question.capitalize() for family, question in FAMILIES.items()}
        | {name: meaning for group in terms.values() for name, meaning in group.items()},
        verdict_meanings=VERDICTS,
        colours_mean=COLOURS_MEAN,
        colour_key=f"{COLOURS_MEAN[tasks.pop() if len(tasks) == 1 else None]} {OWN_SCALE}",
        named_data=[name for name in runs if name != UNNAMED_DATA or len(runs) > 1],
        hides_pixels=HIDES_PIXELS,
        warning=WARNING,
        scored=any(run.study.metrics for run in runs.values()),
        grouped=any(run.is_grouped for run in runs.values()),
        units=sampling_unit(*runs.values(), plural=True),
        anonymous=all(run.is_anonymous for run in runs.values()),
        has_images=any(galleries) or "data:image/" in data,
        data=data,
        galleries=as_json(galleries),
        style=_source("report.css"),
        script="\n".join(map(_source, SCRIPTS)),
    )


def for_notebook(board: Leaderboard) -> str:
    """The conclusions, findings and tables as a fragment of HTML."""
    return _template("notebook.html.jinja").render(board=board)


def _template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("reports.render.page", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["printed_parts"] = printed_parts
    return environment.get_template(name)


def _section(name: str, run: Run, concluded: list[Conclusion]) -> dict[str, object]:
    suite = run.info.get("suite")
    return {
        "name": name,
        "study": run.study,
        "has_model": run.has_model,
        "conclusions": concluded,
        "classes": class_codes(run),
        "ranking": ranking_table(run),
        "tables": extra_tables(name, run),
        "methods": methods(run).as_text().split("\n\n"),
        "suite": json.dumps(suite, indent=2, ensure_ascii=False).splitlines() if suite else [],
    }


def _source(name: str) -> str:
    return files("reports.render.page").joinpath(name).read_text(encoding="utf-8")
