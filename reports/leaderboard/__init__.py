"""What a leaderboard says, in no particular format."""

from collections.abc import Sequence

from reports.document import Document
from reports.leaderboard.details import model_tables
from reports.leaderboard.names import run_names
from reports.leaderboard.notes import reading_notes, run_notes
from reports.leaderboard.overview import overview
from reports.run import Run


def leaderboard(runs: Sequence[Run]) -> Document:
    """Table 1, the notes on each run, then the full table of each model."""
    if not runs:
        raise ValueError("There is nothing to report. Name at least one finished run.")
    named = dict(zip(run_names(runs, [run.study.dataset.title for run in runs]), runs, strict=True))
    return [
        overview(named),
        *(run_notes(name, run) for name, run in named.items()),
        reading_notes(),
        *model_tables(named),
    ]
