"""The command line. Exit status: 0 done, 1 scores or a write failed, 2 refused, 130 interrupted."""

import sys
from dataclasses import dataclass, field
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, CycloptsError, Parameter

from harness import api
from harness.refusal import NO_ROOM, Refusal, refusing

FAILED, REFUSED, INTERRUPTED = 1, 2, 130

app = App(
    name="harness",
    help="Which saliency method, and which model, can you trust? Try: harness run demo",
    default_parameter=Parameter(negative=()),
    result_action="return_int_as_exit_code_else_zero",
    suppress_keyboard_interrupt=False,
)


@Parameter(name="*")
@dataclass(kw_only=True)
class StudyOptions:
    data: Path | None = None
    "Where the data set is; replaces dataset.root."
    out: Path | None = None
    "The run's folder. Default: runs/NAME, or runs/NAME-quick."
    quick: bool = False
    "Merge in the suite's quick block."
    set: Annotated[list[str], Parameter(json_list=False, show_default=False)] = field(default_factory=list)
    "KEY=VALUE: change one key of the suite, such as cohort.limit=20. May be repeated."
    device: str | None = None
    "cpu, cuda or cuda:N. Default: cuda where there is one."
    batch_size: int | None = None
    "Images a pass when explaining and scoring. Changes speed and memory only."
    workers: int | None = None
    "Work in this many processes on this machine; one a GPU where there are several."
    scheduler: str | None = None
    "The address of a Dask scheduler, whose workers then do the work."


@app.command
def run(suite: str, /, *, options: StudyOptions | None = None) -> int:
    """Train what is missing, score, write the reports and print the leaderboard.

    Parameters
    ----------
    suite
        A YAML file, or the name of a shipped suite.
    """
    from harness.execution.allocator import collect_garbage_seldom, keep_freed_memory

    keep_freed_memory()
    collect_garbage_seldom()
    from reports import print_leaderboard

    finished = api.run(suite, **vars(options or StudyOptions()))
    print_leaderboard([finished])
    print(f"The run is in {finished.folder}: open report.html.", file=sys.stderr)
    if failures := len(finished.failures):
        print(f"{failures} scores failed; the `status` column of scores.csv says why.", file=sys.stderr)
    return FAILED if failures else 0


@app.command
def plan(suite: str, /, *, options: StudyOptions | None = None) -> None:
    """Check the suite, data and weights, then print the work left and its time. Changes nothing.

    Parameters
    ----------
    suite
        A YAML file, or the name of a shipped suite.
    """
    print(api.plan(suite, **vars(options or StudyOptions())))


@app.command
def report(
    *runs: Path,
    format: Literal["md", "tex", "html"] | None = None,
    out: Path | None = None,
    anonymous: bool = False,
) -> None:
    """Write the reports again from stored results. Several runs make one table.

    Parameters
    ----------
    runs
        Folders of finished runs.
    format
        Write only this one.
    out
        Default: the run's own folder, or for several runs a folder `combined` beside the first.
    anonymous
        Leave out images, ids and every value from fewer than five patients, for a report that may be shared.
    """
    from harness.folder import report_again
    from reports.output import FORMATS, print_leaderboard

    if not runs:
        raise Refusal("report: name at least one run's folder, such as runs/demo.")
    opened, written = report_again(runs, out, (format,) if format else FORMATS, anonymous=anonymous)
    print_leaderboard(opened)
    print(f"Wrote {len(written)} files into {written[0].parent}.", file=sys.stderr)


@app.command(name="list")
def list_(what: Literal["explainers", "metrics", "models", "datasets", "suites"], /) -> None:
    """Names and options with their defaults, one line each."""
    from harness.listing import LISTS

    print(*LISTS[what](), sep="\n")


@app.command
def fetch(dataset: str, /) -> None:
    """Show a public data set's licence, and download it to ./data/NAME."""
    from harness import data

    with refusing("fetch"):
        print(f"{dataset} is in {data.fetch(dataset, Path('data') / dataset)}.")


def _remedy(error: OSError) -> str:
    return "make room on the disk" if error.errno in NO_ROOM else "mend that"


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A pipe on Windows has no arrows.
    try:
        status = app(sys.argv[1:], exit_on_error=False)
    except CycloptsError:
        status = REFUSED
    except Refusal as refusal:
        print(refusal, file=sys.stderr)
        status = REFUSED
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        print(
            f"{cause}. What was finished is kept: {_remedy(error)}, then run the same command.",
            file=sys.stderr,
        )
        status = FAILED
    except KeyboardInterrupt:
        print("Stopped. What was finished is kept: run the same command to go on.", file=sys.stderr)
        status = INTERRUPTED
    sys.exit(status)
