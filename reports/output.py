"""Write the reports of finished runs to files or to the terminal."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from textwrap import fill

import pandas as pd

from reports.anonymous import anonymised
from reports.atomic import replacing
from reports.content.charts import Charts, charts_of
from reports.content.leaderboard import leaderboard
from reports.content.names import named_runs, run_names
from reports.content.panels import Chart
from reports.content.paper.bibliography import bibtex
from reports.content.paper.methods import methods
from reports.content.wording import reduced_marks
from reports.csv_files import write_table
from reports.render import latex, markdown, page, terminal
from reports.render.figures import drawn_in, write_figures
from reports.run import Run

FORMATS = ("md", "tex", "html")
TABLES: dict[str, Callable[[Run], pd.DataFrame]] = {
    "summary.csv": lambda run: run.summary,
    "comparisons.csv": lambda run: run.comparisons,
    "task_summary.csv": lambda run: run.task_summary,
    "subgroups.csv": lambda run: run.subgroups,
    "shortcuts.csv": lambda run: run.shortcuts.table,
}


def write_reports(
    runs: Sequence[Run], out: Path, formats: Sequence[str] = FORMATS, *, anonymous: bool = False
) -> list[Path]:
    """Write the statistics as CSV, and the reports of each format, into `out`. Returns their paths.

    `anonymous` leaves out images and ids. Such a report gets a folder to itself: in a run's folder that is
    `anonymous/`, and anywhere else all formats are written, so that nothing of an earlier report stays.
    """
    if unknown := [name for name in formats if name not in FORMATS]:
        raise ValueError(f'Unknown report format "{unknown[0]}". Choose from {", ".join(FORMATS)}.')
    out = Path(out)
    if anonymous:
        out, runs = anonymous_folder(out), [anonymised(run) for run in runs]
        formats = FORMATS if revealing_files(out) else formats
    named = named_runs(runs)
    charts = {name: charts_of(run) for name, run in named.items()} if "html" in formats else {}
    texts = _texts(named, charts, formats, anonymous)
    names = run_names(runs, [run.study.dataset.name for run in runs])
    for file, table_of in TABLES.items():
        tables = (table_of(run).assign(dataset=name) for run, name in zip(runs, names, strict=True))
        write_table(pd.concat(tables), out / file)
    for file, text in texts.items():
        with replacing(out / file) as temporary:
            temporary.write_text(text, encoding="utf-8")
    figures = write_figures(_figures(named, charts), out / "figures") if charts else []
    return [*(out / file for file in (*TABLES, *texts)), *figures]


def anonymous_folder(out: Path) -> Path:
    return out / "anonymous" if (out / "run.json").exists() else out


def revealing_files(out: Path) -> list[Path]:
    """Those of an earlier report there that may hold images, ids or subgroups."""
    files = (out / name for name in ("report.html", "leaderboard.md", "leaderboard.tex", "subgroups.csv"))
    return [*filter(Path.exists, files), *drawn_in(out / "figures")]


def print_leaderboard(runs: Sequence[Run]) -> None:
    """Print the leaderboard on standard output, split to fit the terminal's width."""
    terminal.show(leaderboard(runs).for_scrolling)


def _texts(
    runs: Mapping[str, Run], charts: Mapping[str, Charts], formats: Sequence[str], anonymous: bool
) -> dict[str, str]:
    board, paragraphs, texts = leaderboard(list(runs.values())), [*map(methods, runs.values())], {}
    if "md" in formats:
        texts["leaderboard.md"] = markdown.render(board.for_reading)
        texts["methods.md"] = "\n".join(f"{markdown.escape(p.as_text())}\n" for p in paragraphs)
    if "tex" in formats:
        lines = (
            fill(latex.paragraph(p), 110, break_long_words=False, break_on_hyphens=False) for p in paragraphs
        )
        texts["leaderboard.tex"] = latex.render(board.for_reading)
        texts["table1.tex"] = latex.render_float(board.overview)
        texts["methods.tex"] = "\n\n".join(lines) + "\n"
        texts["references.bib"] = bibtex(work for paragraph in paragraphs for work in paragraph.cited)
    if "html" in formats:
        texts["report.html"] = page.render(runs, board, charts, anonymous)
    return texts


def _figures(runs: Mapping[str, Run], charts: Mapping[str, Charts]) -> dict[str, Chart]:
    """By file name. A figure travels alone, so its caption says which run it is from."""
    return {
        (f"{name}-" if len(runs) > 1 else "") + chart.name: replace(
            chart, caption=f"{', '.join([name, *reduced_marks(run.study)])}. {chart.caption}"
        )
        for name, run in runs.items()
        for chart in charts[name].all
    }
