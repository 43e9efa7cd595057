"""What a leaderboard says, in no particular format."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from reports.content.document import Document, Notes, Table
from reports.content.findings import Findings, findings
from reports.content.names import named_runs
from reports.content.tables import PARTIAL, extra_tables, model_tables, overview
from reports.content.wording import cohort_sentence, counted, listed, randomisation_reading, reduced_settings
from reports.run import Run
from reports.schema import SCORE_KEY, StudyInfo
from reports.statistics.intervals import MIN_GROUPS
from reports.statistics.scores import MIN_COVERAGE, outcomes

MOST_REASONS = 15
LONGEST_REASON = 300
LEFT_OUT = {
    "Robustness": "Noise samples left out because they changed the prediction",
    "Randomisation": "Maps that turned constant under randomisation, which are not scored as a pass",
}
MEANINGS = {
    "zero_map": "the map is zero everywhere",
    "no_map": "there is no file with its map",
    "no_mask": "the image has no mask",
    "no_positive_attribution": "the map has no positive value",
    "constant_attribution": "the attribution does not vary",
    "constant_output": "the model's output does not vary",
    "prediction_changed": "every noise sample changed the prediction",
    "no_mosaic": "the test split has too few images for a mosaic",
    "fixed_input_size": "the model takes only one image size",
    "constant_map": "the map has one value everywhere",
    "constant_when_randomised": "every randomised model's map has one value everywhere",
    "nan_in_quantus": "Quantus gives NaN",
    "no_bias_to_shift": "the network's first layer is not a convolution with a bias",
    "logit_near_zero": "the target's logit is too near zero to divide by",
    "needs_new_map": "a stored map cannot be made again for a changed image",
    "too_few_samples": "the explainer has no more samples than segments",
    "no_background": "there is no other image to draw from",
    "full_mask": "the mask covers the whole image",
    "one_segment": "the image is a single segment",
    "rewritten_network": "the explainer's copy of the network cannot be shifted",
    "not_finite": "the value is NaN or infinite",
}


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
        *(t for name, run in named.items() for t in extra_tables(name, run).values()),
    ]
    return Leaderboard(
        {name: findings(run) for name, run in named.items()},
        overview(named),
        [*(run_notes(name, run) for name, run in named.items()), reading_notes()],
        [replace(table, title=f"Table {number}: {table.title}") for number, table in enumerate(tables, 2)],
    )


def run_notes(name: str, run: Run) -> Notes:
    items = [*_settings(run.study), *_cohort(run.study), *_missing(run), *_left_out(run)]
    return Notes(f"Notes on {name}", items)


def reading_notes() -> Notes:
    """The rules that hold for every run."""
    coverage = (
        f"A value marked {PARTIAL} rests on fewer than {MIN_COVERAGE:.0%} as many images as the most "
        "complete value of its metric in that run. It never wins, and Table 1 shows it only if the cell has "
        "no other. Where some images have no value, n counts those that have one."
    )
    intervals = (
        "Intervals take the patient or lesion as the unit. They cover the choice of images, not the "
        f"randomness of training. A value from fewer than {MIN_GROUPS} patients or lesions has none."
    )
    tests = (
        "One value beats another if a paired test on the images that both have is significant at 5%, after "
        "Holm's correction over all comparisons of that metric. Overlapping intervals do not rule that out."
    )
    controls = (
        "Controls are maps made without the model. Such a map can be perfectly robust and very sparse, so "
        "robustness and complexity never recommend an explainer alone."
    )
    return Notes("Reading the tables", [coverage, intervals, tests, controls])


def _settings(study: StudyInfo) -> Iterator[str]:
    yield from reduced_settings(study)
    if study.suite.arithmetic != "exact":
        yield f"Arithmetic is {study.suite.arithmetic}, so scores differ a little from exact ones."
    yield f"Suite {study.name}, seed {study.suite.seed}, images of {study.dataset.size} px."
    if medians := [label for label, metric in study.metrics.items() if metric.summary == "median"]:
        yield f"Values are means over images, but medians for {listed(medians)}."
    else:
        yield "Values are means over images."
    if study.dataset.multilabel:
        yield "The task is multilabel, so (B)ACC is the mean accuracy over labels."
    for label, metric in study.metrics.items():
        if metric.method == "randomisation":
            yield (
                f"Metric {label} {randomisation_reading(metric)}. A control does not change with the model, "
                "so it has the worst score."
            )
        if metric.per in ("split", "cell"):
            yield f"Metric {label} has one value for each model and explainer, and so no interval or test."


def _cohort(study: StudyInfo) -> Iterator[str]:
    cohort = study.cohort
    yield cohort_sentence(study)
    yield f"Classes in the cohort: {listed(f'{name} ({n:,})' for name, n in cohort.classes.items() if n)}."
    if absent := [name for name in study.dataset.classes if not cohort.classes.get(name)]:
        yield f"Classes with no image in the cohort: {listed(absent)}."
    if cohort.without_label:
        yield f"Left out for having no finding to explain: {counted(cohort.without_label, 'test image')}."


def _missing(run: Run) -> Iterator[str]:
    scores = run.scores.assign(status=outcomes(run.scores))
    missing = scores[scores["status"] != "ok"]
    yield f"Missing values: {len(missing):,} of {len(scores):,}."
    counts = (
        missing["status"].value_counts(sort=False).sort_index().sort_values(ascending=False, kind="stable")
    )
    for status, count in counts.iloc[:MOST_REASONS].items():
        where = _where(missing[missing["status"] == status], run)
        yield f"{count:,} missing with status {_reason(status)}, in {where}."
    if len(rest := counts.iloc[MOST_REASONS:]):
        yield f"{rest.sum():,} missing for {counted(len(rest), 'other reason')}, given in scores.csv."
    if lacking := (run.pairs["status"] != "ok").sum():
        yield f"Missing values of agreement: {lacking:,} of {len(run.pairs):,}; pairs.csv gives the reasons."


def _reason(status: str) -> str:
    if status in MEANINGS:
        return f"{status} ({MEANINGS[status]})"
    return f'"{status[:LONGEST_REASON]}{"..." if len(status) > LONGEST_REASON else ""}"'


def _left_out(run: Run) -> Iterator[str]:
    """A note for each model and metric; explainers that lost the same samples share it."""
    if run.left_out.empty:
        return
    images = run.scores.groupby(SCORE_KEY).size().rename("images")
    cells = (
        run.left_out.groupby(SCORE_KEY)["left_out"].agg(lost="sum", affected="size").join(images, how="inner")
    )
    shared = cells.reset_index().groupby(["metric", "model", "lost", "affected", "images"])
    for (metric, _, lost, affected, scored), rows in shared:
        info = run.study.metrics[metric]
        samples = info.options.get("samples") if info.family == "Robustness" else None
        drawn = f" of {samples * scored:,}" if isinstance(samples, int) else ""
        what = LEFT_OUT.get(info.family, "Samples left out")
        yield f"{what}: {lost:,}{drawn}, on {counted(affected, 'image')} ({_where(rows, run)})."


def _where(rows: pd.DataFrame, run: Run) -> str:
    """Of the explainers, only those count that these models have."""
    theirs = set(run.summary.loc[run.summary["model"].isin(rows["model"]), "explainer"])
    names = run.study.names | {"explainer": [label for label in run.study.explainers if label in theirs]}
    return "; ".join(_some(noun, set(rows[noun]), known) for noun, known in names.items())


def _some(noun: str, chosen: Collection[str], names: Collection[str]) -> str:
    if len(chosen) == len(names) > 1:
        return f"every {noun}"
    return f"{noun}{'s' if len(chosen) > 1 else ''} {listed(name for name in names if name in chosen)}"
