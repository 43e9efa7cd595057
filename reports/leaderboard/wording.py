"""How numbers, counts and lists are written."""

from collections.abc import Iterable
from math import isfinite

from reports.document import Line, Mark
from reports.ranking import Result

NO_VALUE = "–"
PARTIAL = "†"
ARROWS = {"higher": "↑", "lower": "↓"}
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


def result_line(result: Result, remark: str, mark: Mark) -> Line:
    """A result's value, flagged if it is partial, with a remark in brackets."""
    suffix = (PARTIAL if result.partial else "") + (f" ({remark})" if remark else "")
    return Line(number(result.value), suffix, mark)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str]) -> str:
    items = list(items)
    rest = len(items) - LONGEST_LIST
    return ", ".join(items[:LONGEST_LIST]) + (f" and {rest:,} more" if rest > 0 else "")
