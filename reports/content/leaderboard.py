"""What a leaderboard says, in no particular format."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from reports.anonymous import FEWEST_GROUPS
from reports.content.conclusions import as_notes
from reports.content.document import Document, Notes, Table
from reports.content.findings import Findings, findings
from reports.content.names import glossary, named_runs
from reports.content.tables import PARTIAL, extra_tables, model_tables, overview
from reports.content.verdicts import verdict_table
from reports.content.wording import (
    cohort_sentence,
    counted,
    listed,
    randomisation_reading,
    reduced_settings,
    sampling_unit,
    status_explained,
    what_is_covered,
)
from reports.run import Run
from reports.schema import SCORE_KEY, StudyInfo
from reports.statistics.intervals import MIN_GROUPS
from reports.statistics.scores import MIN_COVERAGE, outcomes

MOST_REASONS = 15
LEFT_OUT = {
    "Robustness": "Noise samples left out because they changed the prediction",
    "Randomisation": "Maps that turned constant under randomisation, which are not scored as a pass",
}


@dataclass(frozen=True)
class Leaderboard:
    conclusions: list[Notes]
    findings: dict[str, Findings]
    verdicts: dict[str, Table]
    """Of the runs that have any."""
    overview: Table
    abbreviated: Table
    """The overview as a journal prints it."""
    notes: list[Notes]
    tables: list[Table]
    glossary: Notes

    @property
    def details(self) -> Document:
        """What follows the conclusions."""
        return [
            *self.verdicts.values(),
            *self._listed,
            self.overview,
            *self.notes,
            *self.tables,
            self.glossary,
        ]

    @property
    def for_print(self) -> Document:
        return [*self.conclusions, *replace(self, overview=self.abbreviated).details]

    @property
    def for_scrolling(self) -> Document:
        """What a terminal prints before the conclusions: the details first, since they scroll away."""
        return [
            *self.tables,
            *self.notes,
            self.glossary,
            *self._listed,
            *self.verdicts.values(),
            self.overview,
        ]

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
        *(t for name, run in named.items() for t in extra_tables(name, run).values()),
    ]
    return Leaderboard(
        [notes for name, run in named.items() for notes in as_notes(name, run, named)],
        {name: findings(run, named) if len(named) > 1 else run.findings for name, run in named.items()},
        {name: verdict_table(name, run) for name, run in named.items() if run.verdicts},
        overview(named),
        overview(named, abbreviated=True),
        [*(run_notes(name, run) for name, run in named.items()), reading_notes(runs)],
        [replace(table, title=f"Table {number}: {table.title}") for number, table in enumerate(tables, 2)],
        Notes(
            "Glossary",
            [f"{name}: {meaning}" for group in glossary(runs).values() for name, meaning in group.items()],
        ),
    )


def run_notes(name: str, run: Run) -> Notes:
    items = [*_withheld(run), *_settings(run.study), *_cohort(run), *_missing(run), *_left_out(run)]
    return Notes(f"Notes on {name}", items)


def reading_notes(runs: Sequence[Run]) -> Notes:
    """How to read the intervals, marks and tests."""
    coverage = (
        f"A value marked {PARTIAL} rests on fewer than {MIN_COVERAGE:.0%} as many images as another value "
        "of its metric in that run, among those that it was given. It never wins, and Table 1 shows it only "
        "if the cell has no other. Where some images have no value, n counts those that have one."
    )
    intervals = (
        f"Intervals take the {sampling_unit(*runs)} as the unit. They cover {what_is_covered(*runs)}. "
        f"A value from fewer than {MIN_GROUPS} {sampling_unit(*runs, plural=True)} has none."
    )
    tests = (
        "One value beats another if a paired test on the images that both have is significant at 5%, after "
        "Holm's correction over all comparisons of that metric. Overlapping intervals do not rule that out."
    )
    controls = (
        "Controls are maps made without the model. Such a map can be perfectly robust and very sparse, so "
        "robustness and complexity never recommend an explainer alone."
    )
    is_scored = any(run.study.metrics for run in runs)
    return Notes("Reading the tables", [coverage, intervals, tests, controls] if is_scored else [intervals])


def _withheld(run: Run) -> Iterator[str]:
    if run.is_anonymous:
        yield (
            f"This report is anonymous. It withholds every value that rests on fewer than {FEWEST_GROUPS} "
            f"{sampling_unit(run, plural=True)}, and the classes, curves, differences and task scores from "
            "which such a value could be worked out."
        )


def _settings(study: StudyInfo) -> Iterator[str]:
    yield from reduced_settings(study)
    if study.suite.arithmetic != "exact":
        yield f"Arithmetic is {study.suite.arithmetic}, so scores differ a little from exact ones."
    sides = "×".join(map(str, study.dataset.shape))
    size = f"volumes of {sides} voxels" if len(study.dataset.shape) == 3 else f"images of {sides} px"
    yield f"Suite {study.name}, seed {study.suite.seed}, {size}."
    if medians := [
        study.metric_name(label) for label, metric in study.metrics.items() if metric.summary == "median"
    ]:
        yield f"Values are means over images, but medians for {listed(medians)}."
    elif study.metrics:
        yield "Values are means over images."
    if study.dataset.multilabel:
        yield "The task is multilabel, so (B)ACC is the mean accuracy over labels."
    for label, metric in study.metrics.items():
        if metric.method == "randomisation":
            yield (
                f"{study.metric_name(label)} {randomisation_reading(metric)}. A control does not change with "
                "the model, so it has the worst score."
            )
        if metric.per == "split":
            yield f"{study.metric_name(label)} has one value a model and explainer, so no interval or test."


def _cohort(run: Run) -> Iterator[str]:
    cohort, classes = run.study.cohort, run.study.dataset.classes
    yield cohort_sentence(run)
    if cohort.looks and run.verdicts and len(classes) > 1:
        yield (
            "Only the verdicts allow for the looks and keep the classes' weights of the first one. Other "
            "tables count every image alike."
        )
    if not run.is_grouped:
        yield "Without groups, images count as independent. If they are not, intervals are too narrow."
    if cohort.classes and len(classes) > 1:
        sizes = (f"{name} ({count:,})" for name, count in cohort.classes.items() if count)
        yield f"Classes in the cohort: {listed(sizes)}."
    explainable = {"classification": classes, "segmentation": classes[1:]}.get(run.study.dataset.task, [])
    if not run.is_anonymous and (absent := [name for name in explainable if not cohort.classes.get(name)]):
        # An image with several findings counts for one of them.
        what = "Findings explained for" if run.study.dataset.multilabel else "Classes with"
        yield f"{what} no image in the cohort: {listed(absent)}."
    if cohort.without_label:
        yield f"Left out for having no finding to explain: {counted(cohort.without_label, 'test image')}."


def _missing(run: Run) -> Iterator[str]:
    scores = run.scores.assign(status=outcomes(run.scores))
    missing = scores[scores["status"] != "ok"]
    if len(scores):
        yield f"Missing values: {len(missing):,} of {len(scores):,}."
    counts = (
        missing["status"].value_counts(sort=False).sort_index().sort_values(ascending=False, kind="stable")
    )
    for status, count in counts.iloc[:MOST_REASONS].items():
        where = _where(missing[missing["status"] == status], run)
        yield f"{count:,} missing with status {status_explained(status)}, in {where}."
    if len(rest := counts.iloc[MOST_REASONS:]):
        yield f"{rest.sum():,} missing for {counted(len(rest), 'other reason')}, given in scores.csv."
    if lacking := (run.pairs["status"] != "ok").sum():
        yield f"Missing values of agreement: {lacking:,} of {len(run.pairs):,}; pairs.csv gives the reasons."


def _left_out(run: Run) -> Iterator[str]:
    """A note for each model and metric; explainers that lost the same samples share it."""
    if run.left_out.empty:
        return
    images = run.scores.groupby(SCORE_KEY).size().rename("images")
    totals = run.left_out.groupby(SCORE_KEY).agg(lost=("left_out", "sum"), affected=("image", "nunique"))
    totals = totals.join(images, how="inner")
    shared = totals.reset_index().groupby(["metric", "model", "lost", "affected", "images"])
    for (metric, _, lost, affected, scored), rows in shared:
        info = run.study.metrics[metric]
        samples = info.options.get("samples") if info.family == "Robustness" else None
        drawn = f" of {samples * scored:,}" if isinstance(samples, int) else ""
        what = LEFT_OUT.get(info.family, "Samples left out")
        yield f"{what}: {lost:,}{drawn}, on {counted(affected, 'image')} ({_where(rows, run)})."


def _where(rows: pd.DataFrame, run: Run) -> str:
    """The models, explainers and metrics of these rows. "Every explainer" means all that they have."""
    scored = run.summary["model"].isin(rows["model"]) & run.summary["metric"].isin(rows["metric"])
    theirs = set(run.summary.loc[scored, "explainer"])
    names = run.study.names | {"explainer": [label for label in run.study.explainers if label in theirs]}
    naming: dict[str, Callable[[str], str]] = {
        "explainer": run.study.explainer_name,
        "metric": run.study.metric_name,
    }
    return "; ".join(
        _some(noun, set(rows[noun]), known, naming.get(noun, str)) for noun, known in names.items()
    )


def _some(noun: str, chosen: Collection[str], labels: Collection[str], name: Callable[[str], str]) -> str:
    if len(chosen) == len(labels) > 1:
        return f"every {noun}"
    return (
        f"{noun}{'s' if len(chosen) > 1 else ''} {listed(name(label) for label in labels if label in chosen)}"
    )
