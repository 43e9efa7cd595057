"""Short names for runs, explainers and metrics that never stand for two things."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reports.run import Run


class NameParts(NamedTuple):
    """An explainer or a metric: its label in the suite, its method, and the method's short name."""

    label: str
    method: str
    short: str


def short_names(entries: Iterable[NameParts]) -> dict[NameParts, str]:
    """Where entries share a short name, the one named after its method keeps it; the rest show labels."""
    distinct = list(dict.fromkeys(entries))
    sharing = Counter(e.short for e in distinct)
    names = [e.short if sharing[e.short] == 1 or e.label == e.method else e.label for e in distinct]
    names = _qualified(names, [e.label for e in distinct], [e.method for e in distinct])
    return dict(zip(distinct, names, strict=True))


def named_runs(runs: Sequence[Run]) -> dict[str, Run]:
    """The runs by the title of each one's data set."""
    if not runs:
        raise ValueError("There is nothing to report. Name at least one finished run.")
    return dict(zip(run_names(runs, [run.study.dataset.title for run in runs]), runs, strict=True))


def run_names(runs: Sequence[Run], datasets: list[str]) -> list[str]:
    """Each run's data set; where that repeats, with the suite's name, the folder's or a number."""
    suites = [run.study.name for run in runs]
    folders = [run.folder.resolve().name if run.folder else "in memory" for run in runs]
    return _qualified(datasets, suites, folders)


def _qualified(names: list[str], *qualifiers: list[str]) -> list[str]:
    """Add to repeated names the first qualifier that tells them apart, or else their position."""
    numbers = [str(i + 1) for i in range(len(names))]
    result = list(names)
    for name in set(names):
        same = [i for i, other in enumerate(names) if other == name]
        if len(same) > 1:
            qualifier = next(q for q in (*qualifiers, numbers) if len({q[i] for i in same}) == len(same))
            for i in same:
                result[i] = f"{name} ({qualifier[i]})"
    return result if len(set(result)) == len(result) else _qualified(result)
