"""Write the reports of finished runs to files or to the terminal."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from reports.atomic import replacing
from reports.csv_files import write_table
from reports.formats import latex, markdown, terminal
from reports.leaderboard import leaderboard
from reports.leaderboard.names import run_names
from reports.run import Run

RENDERERS = {"md": markdown.render, "tex": latex.render}


def write_reports(runs: Sequence[Run], out: Path, formats: Sequence[str] = ("md", "tex")) -> list[Path]:
    """Write summary.csv and a leaderboard in each format into `out`, and return their paths."""
    if unknown := [name for name in formats if name not in RENDERERS]:
        raise ValueError(f'Unknown report format "{unknown[0]}". Choose from {", ".join(RENDERERS)}.')
    document = leaderboard(runs)
    paths = [Path(out, "summary.csv")]
    write_table(_joint_summary(runs), paths[0])
    for name in dict.fromkeys(formats):
        paths.append(Path(out, f"leaderboard.{name}"))
        with replacing(paths[-1]) as temporary:
            temporary.write_text(RENDERERS[name](document), encoding="utf-8")
    return paths


def print_leaderboard(runs: Sequence[Run]) -> None:
    """Print the leaderboard on standard output, split to fit the terminal's width."""
    terminal.show(leaderboard(runs))


def _joint_summary(runs: Sequence[Run]) -> pd.DataFrame:
    names = run_names(runs, [run.study.dataset.name for run in runs])
    return pd.concat(run.summary.assign(dataset=name) for run, name in zip(runs, names, strict=True))
