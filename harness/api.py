"""The commands, from Python. Heavy libraries are imported when one is called."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict, Unpack

if TYPE_CHECKING:
    from harness.planning import Plan
    from harness.study import PathName
    from harness.suite.loading import Settings, Source
    from reports import Run


class Options(TypedDict, total=False):
    data: PathName | None
    out: PathName | None
    quick: bool
    set: Settings
    device: str | None
    batch_size: int | None
    workers: int | None
    scheduler: str | None


def run(suite: Source, **options: Unpack[Options]) -> Run:
    """Train what is missing, score, and write the reports. Run again, it does only what is new.

    `suite` is a path, the name of a shipped suite, or a mapping. The options are the command line's; `set`
    takes `KEY=VALUE` texts or a mapping. Bad input raises `Refusal`.
    """
    from harness.runner import run_study
    from harness.study import open_study

    with open_study(suite, **options) as study:
        return run_study(study)


def plan(suite: Source, **options: Unpack[Options]) -> Plan:
    """Check the suite, data and weights, and estimate the work left. Changes nothing."""
    from harness.planning import plan_study
    from harness.study import open_study

    with open_study(suite, **options) as study:
        return plan_study(study)
