"""Falls in accuracy, in words."""

from collections.abc import Iterator, Mapping

from reports.content.wording import counted, joined, models_named
from reports.run import Run
from reports.statistics.falls import Fall, falls_between

FALL = "Accuracy falls"
WHY = (
    "A model that leans on a shortcut fails where the shortcut is absent. Harder cases, or another mix of "
    "classes, can also be the cause."
)


def falls_in_subgroups(run: Run, model: str | None = None) -> Iterator[str]:
    """For each column, the subgroup that falls furthest. An anonymous report names no subgroup."""
    furthest: dict[tuple[str, str], Fall] = {}
    for fall in sorted(run.falls, key=lambda fall: fall.accuracy - fall.elsewhere):
        if fall.is_shown and model in (None, fall.model):
            furthest.setdefault((fall.model, fall.where), fall)
    for fall in furthest.values():
        whose = f"The accuracy of {models_named([fall.model], run.study)}"
        if run.is_anonymous:
            yield f"{whose} differs by {fall.where}; the full report says how."
        else:
            yield (
                f"{whose} falls to {fall.accuracy:.0%} where {fall.where} is {fall.level} "
                f"({counted(fall.images, 'test image')}), from {fall.elsewhere:.0%} elsewhere."
            )


def no_fall(run: Run, runs: Mapping[str, Run]) -> Iterator[str]:
    """The columns and the other runs by which accuracy was compared, in vain."""
    between = _between(runs)
    shown = {frozenset((fall.level, fall.where)) for fall in between if fall.is_shown}
    others = (f.where for f in between if runs[f.level] is run and {f.level, f.where} not in shown)
    differing = {fall.where for fall in run.falls if fall.is_shown}
    columns = (fall.where for fall in run.falls if fall.where not in differing)
    ways = [
        f"{how} {joined(names, 'or')}"
        for how, found in (("by", columns), ("from that on", others))
        if (names := dict.fromkeys(found))
    ]
    if ways:
        yield (
            f"Accuracy is not shown to differ {', or '.join(ways)}. A small fall, or one in a small "
            "subgroup, would not be seen."
        )


def falls_from_other_runs(run: Run, runs: Mapping[str, Run], model: str | None = None) -> Iterator[str]:
    """Where a model of this run is shown to do worse than the same weights do in another of the `runs`."""
    for fall in _between(runs):
        if fall.is_shown and runs[fall.level] is run and model in (None, fall.model):
            yield (
                f"The accuracy of {models_named([fall.model], run.study)} falls to {fall.accuracy:.0%} on "
                f"{fall.level}, from {fall.elsewhere:.0%} on {fall.where}."
            )


def _between(runs: Mapping[str, Run]) -> list[Fall]:
    return falls_between({name: (one.predictions, one.study) for name, one in runs.items()})
