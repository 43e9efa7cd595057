"""Write the reports of finished runs to files or to the terminal."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from reports.anonymous import anonymised
from reports.atomic import drafting
from reports.content.charts import Charts, captioned, charts_of
from reports.content.leaderboard import leaderboard
from reports.content.names import named_runs, run_names
from reports.content.panels import Chart
from reports.content.paper.bibliography import bibtex
from reports.content.paper.methods import methods
from reports.content.paper.tables import article_tables
from reports.csv_files import write_table
from reports.publishing import REPORTS, Published, files_in
from reports.render import latex, markdown, page, terminal
from reports.render.figures import drawn_in, write_figures
from reports.run import Run
from reports.schema import DESCRIPTION, STORE_MARKER

FORMATS = ("md", "tex", "html")
STATISTICS: dict[str, Callable[[Run], pd.DataFrame]] = {
    "summary.csv": lambda run: run.summary,
    "comparisons.csv": lambda run: run.comparisons,
    "task_summary.csv": lambda run: run.task_summary,
    "subgroups.csv": lambda run: run.subgroups,
    "shortcuts.csv": lambda run: run.shortcuts.table,
    "patches.csv": lambda run: run.patches,
    "regions.csv": lambda run: run.regions,
    "verdict.csv": lambda run: run.verdict,
}
TABLES = "tables"
REVEALING = (
    "report.html", "leaderboard.md", "leaderboard.tex", "table1.tex", f"{TABLES}/*scores-*.tex",
    f"{TABLES}/*verdict-*.tex",
)  # fmt: skip
"""With the figures and the statistics, the files of a full report that may show a single patient."""


def write_reports(
    runs: Sequence[Run], out: str | Path, formats: Sequence[str] = FORMATS, *, anonymous: bool = False
) -> list[Path]:
    """Write the statistics as CSV, and the reports of each format.

    Only files that an earlier report wrote, and that are unchanged since, are replaced. If another file is
    in the way, nothing is written; in a run's own folder it is moved to `set-aside/` instead.

    Args:
        runs: One or more runs. Several make one table.
        out: The folder to write into.
        formats: Any of "md", "tex" and "html". The figures come with "html".
        anonymous: Leave out images, ids, and every value that rests on fewer than five patients. Such a
            report replaces all of an earlier one in `out`. In a run's folder it goes into `anonymous/`.

    Returns:
        The paths of the files.

    Raises:
        ValueError: A format is unknown, `out` holds another run, or a file of yours is in the way.

    Example:
        >>> run = harness.run(suite)
        >>> write_reports([run], "paper", formats=["tex"])[-1].name
        'references.bib'
    """
    if unknown := [name for name in formats if name not in FORMATS]:
        raise ValueError(f'Unknown report format "{unknown[0]}". Choose from {", ".join(FORMATS)}.')
    out = Path(out)
    if _is_run(out) and not any(run.folder and run.folder.resolve() == out.resolve() for run in runs):
        raise ValueError(
            f"{out} holds another run, whose reports would be overwritten. Choose another --out."
        )
    if anonymous:
        out, runs = out / "anonymous" if _is_run(out) else out, [anonymised(run) for run in runs]
    named, published = named_runs(runs), Published(out, REPORTS, in_run=_is_run(out))
    earlier = published.intact()
    revealing = {*(file for name in REVEALING for file in out.glob(name)), *drawn_in(out / "figures")}
    if anonymous and (staying := sorted(revealing - set(earlier.values()))):
        raise ValueError(
            f"{out}: {', '.join(file.name for file in staying)} of an earlier report may not be anonymous, "
            "and may hold your own work. Move or delete that, or choose another --out."
        )
    with drafting(out) as draft:
        # So that other formats stay, and a figure that has not changed is not drawn again.
        for name, file in () if anonymous else earlier.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, draft / name)
        written = _write(named, draft, formats)
        published.publish(files_in(draft))
    return [out / file.relative_to(draft) for file in written]


def print_leaderboard(runs: Sequence[Run]) -> None:
    """Print the leaderboard on standard output, split to fit the terminal's width.

    Args:
        runs: One or more runs. Several make one table.

    Example:
        >>> run = harness.run(suite)
        >>> print_leaderboard([run])  # doctest: +ELLIPSIS
        <BLANKLINE>
        ...Findings on...
    """
    board = leaderboard(runs)
    terminal.show(board.for_scrolling, board.conclusions)


def _is_run(folder: Path) -> bool:
    """Finished or not."""
    return (folder / DESCRIPTION).exists() or (folder / STORE_MARKER).is_file()


def _write(runs: Mapping[str, Run], draft: Path, formats: Sequence[str]) -> list[Path]:
    charts = {name: charts_of(run) for name, run in runs.items()} if "html" in formats else {}
    texts = _texts(runs, charts, formats)
    names = run_names(list(runs.values()), [run.study.dataset.name for run in runs.values()])
    for file, table_of in STATISTICS.items():
        tables = (table_of(run).assign(dataset=name) for run, name in zip(runs.values(), names, strict=True))
        write_table(pd.concat(tables), draft / file)
    if "tex" in formats:  # An earlier report may have had other models.
        for outdated in draft.glob(f"{TABLES}/*"):
            outdated.unlink()
    for file, text in texts.items():
        (draft / file).parent.mkdir(exist_ok=True)
        (draft / file).write_text(text, encoding="utf-8")
    figures = write_figures(_figures(runs, charts), draft / "figures") if charts else []
    return [*(draft / file for file in (*STATISTICS, *texts)), *figures]


def _texts(runs: Mapping[str, Run], charts: Mapping[str, Charts], formats: Sequence[str]) -> dict[str, str]:
    board, paragraphs, texts = leaderboard(list(runs.values())), [*map(methods, runs.values())], {}
    if "md" in formats:
        sheets = {
            f"figures/{latex.file_stem(_prefix(name, runs) + chart.name)}.png": chart.caption
            for name, own in charts.items()
            for chart in own["patches"]
        }
        texts["leaderboard.md"] = markdown.render(board.conclusions, sheets, board.details)
        texts["methods.md"] = "\n".join(f"{p.as_text(markdown.escape)}\n" for p in paragraphs)
    if "tex" in formats:
        lines = (latex.prose(p) for p in paragraphs)
        texts["leaderboard.tex"] = latex.render(board.for_print)
        texts["table1.tex"] = latex.render_float(board.abbreviated)
        for name, run in runs.items():
            for kind, table in article_tables(name, run).items():
                stem = latex.file_stem(_prefix(name, runs) + kind)
                texts[f"{TABLES}/{stem}.tex"] = latex.render_float(table, stem)
        texts["methods.tex"] = "\n\n".join(lines) + "\n"
        texts["references.bib"] = bibtex(work for paragraph in paragraphs for work in paragraph.cited)
    if "html" in formats:
        texts["report.html"] = page.render(runs, board, charts)
    return texts


def _figures(runs: Mapping[str, Run], charts: Mapping[str, Charts]) -> dict[str, Chart]:
    """The charts by the names of their files."""
    return {
        _prefix(name, runs) + chart.name: chart
        for name, run in runs.items()
        for chart in captioned(charts[name], name, run)
    }


def _prefix(name: str, runs: Mapping[str, Run]) -> str:
    """What tells the files of several runs apart."""
    return f"{name}-" if len(runs) > 1 else ""
