"""How numbers, counts and lists are written."""

from collections.abc import Collection, Iterable, Iterator
from math import isfinite

from reports.document import Cell, Line, Mark
from reports.info import MetricInfo, Study
from reports.ranking import Result, Standings
from reports.statistics.shortcuts import EVERY_CLASS

NO_VALUE = "–"
PARTIAL = "†"
CLOSE = "≈"
UNPROVEN = "°"
ARROWS = {"higher": "↑", "lower": "↓"}
KINDS = {"post_hoc": "post-hoc", "inherent": "inherent", "control": "control"}
TASK_SCORES = {"balanced_accuracy": "(B)ACC", "f1": "F1", "auc": "AUC"}
LONGEST_LIST = 30


def number(value: float | None) -> str:
    """Three significant digits, with a power of ten below 0.001 and from 1000."""
    if value is None or not isfinite(value):
        return NO_VALUE
    if value == 0:
        return "0"
    digits, _, power = f"{value:.2e}".partition("e")
    exponent = int(power)
    return f"{value:.{2 - exponent}f}" if -3 <= exponent <= 2 else f"{digits}e{exponent}"


def result_line(result: Result, standings: Standings, remark: str, mark: Mark, close: bool) -> Line:
    """A result's value and its flags, with a remark in brackets."""
    unproven = result.kind != "control" and standings.beats_controls(result) is False
    flags = PARTIAL if result.partial else UNPROVEN * unproven + CLOSE * close
    return Line(number(result.value), flags + (f" ({remark})" if remark else ""), mark)


def estimate(value: Line, low: float, high: float) -> Cell:
    """A value above its interval, if it has one."""
    return [value, Line(f"[{number(low)}, {number(high)}]")] if isfinite(low) else [value]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str]) -> str:
    items = list(items)
    rest = len(items) - LONGEST_LIST
    return ", ".join(items[:LONGEST_LIST]) + (f" and {rest:,} more" if rest > 0 else "")


def joined(items: Iterable[str], word: str = "and") -> str:
    *first, last = list(items) or [""]
    return f"{', '.join(first)} {word} {last}" if first else last


def models_named(keys: Collection[str], study: Study, if_all: str = "any model") -> str:
    """With the ID by which Table 1 knows each."""
    if len(keys) == len(study.models) > 1:
        return if_all
    return joined(
        key if study.models[key].id == key else f"{key} (ID {study.models[key].id})" for key in keys
    )


def reduced_settings(study: Study) -> Iterator[str]:
    """What every report of such a run must say."""
    if study.quick:
        yield "This is a quick run: its reduced settings give a first look, not the full study's results."
    if study.suite.precision == "screening":
        yield "Precision is screening: metrics use fewer curve points and noise samples."


def randomisation_reading(metric: MetricInfo) -> str:
    """Signed and absolute maps give different verdicts, so the choice is stated wherever the metric is."""
    similarity, maps = (metric.options.get(option, NO_VALUE) for option in ("similarity", "maps"))
    return f"compares {maps} maps, and its score is that of the {similarity} curve"


def similarity_name(similarity: str) -> str:
    percent = similarity.removeprefix("top")
    return f"top-{percent}% overlap" if percent.isdecimal() else similarity.replace("spearman", "Spearman")


def class_name(name: str) -> str:
    return "all classes" if name == EVERY_CLASS else name


def reduced_marks(study: Study) -> list[str]:
    """`reduced_settings`, where there is room only for a few words."""
    return ["quick run"] * study.quick + ["screening precision"] * (study.suite.precision == "screening")
