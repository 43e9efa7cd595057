"""report.html: one file that needs no network."""

import json
from collections.abc import Mapping
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from reports.charts import Charts
from reports.document import printable
from reports.findings import WARNING
from reports.leaderboard import Leaderboard
from reports.leaderboard.sidelights import sidelights
from reports.page.data import as_json, run_data
from reports.page.gallery import gallery
from reports.page.ranking_table import ranking_table
from reports.paper.methods import methods
from reports.run import Run

SCRIPTS = ("elements.js", "leaderboard.js", "charts.js", "gallery.js", "page.js")
MOST_BYTES = 18_000_000
MOST_GALLERY_BYTES = 12_000_000
FAMILIES = {
    "Faithfulness": "Do the pixels that the map marks really drive the model's answer?",
    "Robustness": "Does the map stay the same when a little noise is added to the image?",
    "Complexity": "Is the map concise, or spread over the whole image?",
    "Localisation": "Does the map point at the lesion, or at the image of the right class?",
    "Randomisation": "Does the map change when the model's weights are replaced by random ones?",
    "Axiomatic": "Does the map keep the rules that an attribution should, such as adding up to the output?",
}


def render(runs: Mapping[str, Run], board: Leaderboard, charts: Mapping[str, Charts], anonymous: bool) -> str:
    environment = Environment(
        loader=PackageLoader("reports.page", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    data = as_json([run_data(run, charts[name], len(runs)) for name, run in runs.items()])
    sections = [_section(name, run) for name, run in runs.items()]
    cells = sum(len(run.summary) for run in runs.values())
    room = min(MOST_GALLERY_BYTES, MOST_BYTES - len(data) - 200 * cells)
    galleries = [gallery(run, room // len(runs)) for run in runs.values()]
    measured = {metric.family for run in runs.values() for metric in run.study.metrics.values()}
    return environment.get_template("report.html.jinja").render(
        board=board,
        sections=sections,
        warning=WARNING,
        families={family: FAMILIES[family] for family in FAMILIES if family in measured},
        anonymous=anonymous,
        has_images=any(galleries) or any(c.cascades or c.mean_maps for c in charts.values()),
        data=data,
        galleries=as_json(galleries),
        style=_source("report.css"),
        script="\n".join(map(_source, SCRIPTS)),
    )


def _section(name: str, run: Run) -> dict[str, object]:
    suite = run.info.get("suite")
    return {
        "name": name,
        "study": run.study,
        "ranking": ranking_table(run),
        "tables": sidelights(name, run),
        "methods": methods(run).as_text(),
        "suite": json.dumps(suite, indent=2, ensure_ascii=False).splitlines() if suite else [],
    }


def _source(name: str) -> str:
    return files("reports.page").joinpath(name).read_text(encoding="utf-8")
