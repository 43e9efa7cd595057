"""Decide which value wins."""

from collections.abc import Iterable
from dataclasses import dataclass

from reports.run import Run

MIN_COVERAGE = 0.9


@dataclass(frozen=True)
class Result:
    """A row of the summary that has a value. It is `partial` when it rests on too few images to win."""

    explainer: str
    kind: str
    value: float
    low: float
    high: float
    images: int
    missing: int
    partial: bool


Results = dict[tuple[str, str], list[Result]]


def results_of(run: Run) -> Results:
    """The explainers' results for each pair of model and metric."""
    # Images that nobody could score, such as those without a mask, count against nobody.
    scorable = run.summary.groupby("metric")["images"].max().to_dict()
    results: Results = {}
    for row in run.summary[run.summary["images"] > 0].itertuples():
        kind = run.study.explainers[row.explainer].kind
        partial = row.images / scorable[row.metric] < MIN_COVERAGE
        result = Result(row.explainer, kind, row.value, row.low, row.high, row.images, row.missing, partial)
        results.setdefault((row.model, row.metric), []).append(result)
    return results


def best_value(values: Iterable[float], better: str) -> float | None:
    return max(values, default=None) if better == "higher" else min(values, default=None)


def winners(results: Iterable[Result], better: str) -> list[Result]:
    """The best results, several if they tie. Controls and partial results do not compete."""
    return _best([r for r in results if r.kind != "control" and not r.partial], better)


def representative(results: Iterable[Result], kind: str, better: str) -> Result | None:
    """The winner among one kind of explainer or, if all are partial, the best of the most complete."""
    rivals = [r for r in results if r.kind == kind]
    most = max((r.images for r in rivals), default=0)
    chosen = winners(rivals, better) or _best([r for r in rivals if r.images == most], better)
    return chosen[0] if chosen else None


def _best(results: list[Result], better: str) -> list[Result]:
    top = best_value((r.value for r in results), better)
    return [r for r in results if r.value == top]
