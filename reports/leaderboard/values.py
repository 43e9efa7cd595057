"""How a value stands in a table: with its flags, above its interval."""

from math import isfinite

from reports.document import Cell, Line, Mark
from reports.ranking import Result, Standings
from reports.wording import number

PARTIAL = "†"
CLOSE = "≈"
UNPROVEN = "°"


def result_line(result: Result, standings: Standings, remark: str, mark: Mark, close: bool) -> Line:
    """A result's value and its flags, with a remark in brackets."""
    unproven = result.kind != "control" and standings.beats_controls(result) is False
    flags = PARTIAL if result.partial else UNPROVEN * unproven + CLOSE * close
    return Line(number(result.value), flags + (f" ({remark})" if remark else ""), mark)


def estimate(value: Line, low: float, high: float) -> Cell:
    """A value above its interval, if it has one."""
    return [value, Line(f"[{number(low)}, {number(high)}]")] if isfinite(low) else [value]
