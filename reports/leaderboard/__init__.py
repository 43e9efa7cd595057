"""What a leaderboard says, in no particular format."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from reports.document import Document, Notes, Table
from reports.findings import Findings, findings
from reports.leaderboard.details import model_tables
from reports.leaderboard.notes import reading_notes, run_notes
from reports.leaderboard.overview import overview
from reports.leaderboard.sidelights import sidelights
from reports.names import named_runs
from reports.run import Run


@dataclass(frozen=True)
class Leaderboard:
    findings: dict[str, Findings]
    overview: Table
    notes: list[Notes]
    tables: list[Table]

    @property
    def for_reading(self) -> Document:
        return [*self._listed, self.overview, *self.notes, *self.tables]

    @property
    def for_scrolling(self) -> Document:
        """A terminal shows what was printed last."""
        return [*self.tables, *self.notes, *self._listed, self.overview]

    @property
    def _listed(self) -> list[Notes]:
        return [
            Notes(f"Findings on {name}", [f"{topic}. {' '.join(said)}" for topic, said in topics.items()])
            for name, topics in self.findings.items()
        ]


def leaderboard(runs: Sequence[Run]) -> Leaderboard:
    named = named_runs(runs)
    tables = [
        *model_tables(named),
        *(t for name, run in named.items() for t in sidelights(name, run).values()),
    ]
    return Leaderboard(
        {name: findings(run) for name, run in named.items()},
        overview(named),
        [*(run_notes(name, run) for name, run in named.items()), reading_notes()],
        [replace(table, title=f"Table {number}: {table.title}") for number, table in enumerate(tables, 2)],
    )
