"""What a run shows, in plain sentences. Each claim rests on a corrected test."""

from collections.abc import Iterator

from reports.document import Notes
from reports.findings.advice import advice
from reports.findings.inherent import accuracy_cost, inherent_against_post_hoc
from reports.findings.limits import limits, metric_harmony, undecided
from reports.findings.models import across_models
from reports.findings.shortcuts import shortcuts
from reports.ranking import Standings
from reports.run import Run


def findings(name: str, run: Run) -> Notes:
    return Notes(f"Findings on {name}", list(_sentences(run, Standings(run))))


def _sentences(run: Run, standings: Standings) -> Iterator[str]:
    yield from limits(run)
    yield from shortcuts(run)
    yield from advice(run, standings)
    yield from inherent_against_post_hoc(standings)
    yield from accuracy_cost(run)
    yield from across_models(standings)
    yield from undecided(standings)
    yield from metric_harmony(run)
