"""Whether each explainer tells something about its model that a blind map does not, and how sure that is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import ceil, comb

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reports.schema import StudyInfo
from reports.statistics.intervals import LEVEL, MIN_GROUPS, Interval, Spread, jackknife, student_interval
from reports.statistics.scores import ScoreMatrix, outcomes
from reports.statistics.trainings import spread_of_means, widened

INFORMATIVE, UNINFORMATIVE, UNDECIDED = "informative", "uninformative", "undecided"
MARGIN = 0.05
"""What a map that never saw the model can reach. An informative explainer is shown to be above it."""
USEFUL = 0.10
"""An uninformative explainer is shown to be below this."""
USUAL_DEVIATION = 0.2
"""Of the scores, over images. It stands in where the patients are too few to measure it."""
UNSEEN_SCORE = 0.35
"""An interval's upper end allows for one more patient who scores this much above the mean."""
LARGEST_SKEW = 0.15
GROWTHS = np.geomspace(1.1, 3000, 100)
"""The multiples of the cohort among which `images_needed` is sought."""
TYPES = dict.fromkeys(["dataset", "model", "explainer", "verdict"], "str")
TYPES |= dict.fromkeys(["value", "low", "high"], "float64") | {"images": "int64", "images_needed": "Int64"}


@dataclass(frozen=True)
class Verdict:
    """A row of verdict.csv, and what else the reports say of it."""

    model: str
    explainer: str
    verdict: str
    value: float
    low: float
    high: float
    images: int
    images_needed: int | None = None
    cause: str = ""
    """Where most images have no value, their commonest status."""
    rival_control: str = ""
    """The control that alone keeps the explainer from being informative."""
    over_trainings: tuple[float, float] | None = None
    """The 95% interval over both patients and trainings, for a model with replicates."""
    place: int = 0
    """Among the run's verdicts, from the highest score down. It stays where the score is withheld."""
    beaten_by: list[str] = field(default_factory=list)
    """For an informative explainer, the informative ones that are shown to score higher."""


def verdicts_of(scores: pd.DataFrame, matrix: ScoreMatrix, study: StudyInfo) -> list[Verdict]:
    """The verdicts, from the rows and the matrix of the verdict's metric.

    The error is divided evenly among the run's verdicts and its planned looks. So a verdict does not depend
    on which look this is, and an explainer that stopped early keeps the one that it stopped with.
    """
    judged = [row for row, c in enumerate(matrix.competitors) if not study.explainers[c.explainer].is_control]
    looks = max(len(study.cohort.looks), 1)
    causes, level = _causes(scores), LEVEL / max(len(judged), 1) / looks
    found = {
        row: _judge(matrix, row, study, level, causes.get(matrix.competitors[row], "")) for row in judged
    }
    for model in study.models:
        rows = [row for row in judged if found[row].model == model and found[row].verdict == INFORMATIVE]
        for row, winner in _losses(matrix, rows, study, LEVEL / looks):
            found[row].beaten_by.append(found[winner].explainer)
    places = pd.Series([v.value for v in found.values()], dtype=float).rank(
        ascending=False, na_option="bottom"
    )
    return [replace(verdict, place=int(place)) for verdict, place in zip(found.values(), places, strict=True)]


def verdict_rows(verdicts: Sequence[Verdict], study: StudyInfo) -> pd.DataFrame:
    """The rows of verdict.csv."""
    rows = [vars(verdict) | {"dataset": study.dataset.name} for verdict in verdicts]
    return pd.DataFrame(rows, columns=list(TYPES)).astype(TYPES)


def _judge(matrix: ScoreMatrix, row: int, study: StudyInfo, level: float, cause: str) -> Verdict:
    model, explainer = matrix.competitors[row]
    controls = {
        other.explainer: values
        for other, values in zip(matrix.competitors, matrix.values, strict=True)
        if other.model == model and study.explainers[other.explainer].is_control
    }
    own, images = matrix.values[row], int(matrix.counts[row])
    # The first row is the explainer's score, and the others are its leads over the controls.
    values = np.array([own, *(own - control for control in controls.values())])
    weights = _class_weights(matrix, row, study.cohort.looks)
    spread = jackknife(values, matrix.groups, weights)
    mean, low, high = interval = _interval(spread, level)
    informative, uninformative = _decisions(interval)
    over_trainings = None
    if matrix.replicates is not None and len(study.models[model].replicates) > 1:
        trainings = spread_of_means(matrix.replicates[[row]], matrix.groups, weights)
        both = widened(student_interval(spread), trainings)
        over_trainings = float(both.low[0]), float(both.high[0])

    needed, rival = None, ""
    if cause:
        verdict = UNDECIDED
    elif informative:
        verdict = INFORMATIVE
    elif uninformative:
        verdict = UNINFORMATIVE
    else:
        verdict, needed = UNDECIDED, _images_needed(spread, level, int(matrix.asked[row].sum()))
        rival = list(controls)[low[1:].argmin()] if low[0] > MARGIN else ""
    numbers = float(mean[0]), float(low[0]), float(high[0])
    return Verdict(model, explainer, verdict, *numbers, images, needed, cause, rival, over_trainings)


def _class_weights(matrix: ScoreMatrix, row: int, looks: Sequence[int]) -> NDArray:
    """Each image's weight, such that a growing cohort keeps the classes' shares of its first look.

    Classes are drawn evenly, so those shares are equal, except that a class too small for its share has
    what it could fill. Without this, the mean would drift towards the common classes from look to look.
    """
    weights, asked = np.ones(len(matrix.images)), matrix.asked[row]
    if not looks:
        return weights
    classes = pd.factorize(matrix.targets[row, asked])[0]
    sizes = np.bincount(classes)
    ascending = np.sort(sizes)
    room = looks[0] - (ascending.cumsum() - ascending)
    even_share = (room / np.arange(len(sizes), 0, -1)).max()
    weights[asked] = (np.minimum(sizes, even_share) / sizes)[classes]
    return weights


def _interval(spread: Spread, level: float) -> Interval:
    """Student's interval, made to hold at the small error that one verdict at one look may have."""
    # Further skew is that of one heavy patient, which the jackknife allows for already.
    spread = spread._replace(skew=spread.skew.clip(-LARGEST_SKEW, LARGEST_SKEW))
    # A map that is often zero has a few high scores, and a small cohort may hold none of them.
    with_unseen = spread._replace(error=np.hypot(spread.error, UNSEEN_SCORE / (spread.freedom + 1)))
    return student_interval(spread, level)._replace(high=student_interval(with_unseen, level).high)


def _decisions(interval: Interval) -> tuple[NDArray, NDArray]:
    """Whether it is informative, and whether uninformative. The last axis is the score, then the leads."""
    informative = (interval.low[..., 0] > MARGIN) & (interval.low[..., 1:] > 0).all(-1)
    return informative, ~informative & (interval.high[..., 0] < USEFUL)


@np.errstate(all="ignore")
def _images_needed(spread: Spread, level: float, images: int) -> int | None:
    """The cohort that would decide about half the time. None if no size would."""
    error = np.where(np.isnan(spread.error), USUAL_DEVIATION / np.sqrt(spread.groups), spread.error)
    # Noise carries a mean away from the hardest place, between the two limits, more often than towards it.
    hardest, mean = (MARGIN + USEFUL) / 2, spread.mean.copy()
    offset = mean[0] - hardest
    mean[0] = hardest + np.copysign(np.sqrt(np.maximum(offset**2 - error[0] ** 2 / 4, 0)), offset)
    growths, patients = GROWTHS[:, None], np.minimum(spread.freedom + 1, spread.groups)
    root = np.sqrt(growths)
    grown = Spread(mean, error / root, spread.skew / root, patients * growths - 1, spread.groups)
    decides = np.logical_or(*_decisions(_interval(grown, level))) & (GROWTHS * spread.groups[0] >= MIN_GROUPS)
    needed = ceil(images * GROWTHS[decides.argmax()])
    step = 10 ** max(len(str(needed)) - 2, 0)  # Two digits are more than the estimate is good for.
    return ceil(needed / step) * step if decides.any() else None


def _losses(
    matrix: ScoreMatrix, rows: list[int], study: StudyInfo, level: float
) -> Iterator[tuple[int, int]]:
    """Each of the rows with every other that is shown to score higher, corrected for the pairs."""
    for row in rows if len(rows) > 1 else ():
        weights = _class_weights(matrix, row, study.cohort.looks)
        spread = jackknife(matrix.values[rows] - matrix.values[row], matrix.groups, weights)
        leads = _interval(spread, level / comb(len(rows), 2)).low
        yield from ((row, other) for other, lead in zip(rows, leads, strict=True) if lead > 0)


def _causes(scores: pd.DataFrame) -> dict[tuple[str, str], str]:
    """By model and explainer, where most images have no value, the commonest reason."""
    return {
        key: statuses[statuses != "ok"].mode()[0]
        for key, statuses in outcomes(scores).groupby([scores["model"], scores["explainer"]])
        if (statuses != "ok").mean() > 0.5
    }
