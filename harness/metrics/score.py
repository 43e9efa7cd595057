"""What a metric gives for one image."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from adapters import Undefined

MOST_POINTS = 65


def spread_positions(count: int, most: int = MOST_POINTS) -> list[int]:
    """Up to `most` of the positions 0 to count − 1, with both ends, denser at the start where curves bend."""
    if count <= most:
        return list(range(count))
    return [rank + round((count - most) * (rank / (most - 1)) ** 2) for rank in range(most)]


class Curve(NamedTuple):
    """The points that a score was computed from. They go to `curves.csv` and are drawn in the report.

    Args:
        name: Tells a score's curves apart. That of the explainer's map is named "map".
        x: The points' positions.
        y: Their heights, with None where one cannot be computed.
        repeat: Which repeat of a random experiment the curve is from.

    Example:
        >>> Curve.of("map", [0, 0.5, 1], [0.9, float("nan"), 0.1])
        Curve(name='map', x=[0.0, 0.5, 1.0], y=[0.9, None, 0.1], repeat=0)
    """

    name: str
    x: list[float]
    y: list[float | None]
    repeat: int = 0

    @classmethod
    def of(cls, name: str, x: Any, y: Any, repeat: int = 0) -> "Curve":
        """Make a curve from sequences, arrays or tensors.

        Args:
            name: The curve's name.
            x: The points' positions.
            y: Their heights.
            repeat: Which repeat it is from.

        Returns:
            A curve of plain numbers, thinned to 65 points if it is longer: it is kept only for drawing.
        """
        kept = spread_positions(len(y))
        xs, ys = ([float(values[position]) for position in kept] for values in (x, y))
        return cls(name, xs, [value if math.isfinite(value) else None for value in ys], repeat)

    def plain(self) -> "Curve":
        return Curve.of(self.name, self.x, [math.nan if y is None else y for y in self.y], int(self.repeat))


class Score(NamedTuple):
    """A metric's result for one image. A metric returns one where a bare number is not enough.

    Args:
        value: The number, or None if it cannot be computed.
        status: "ok", or the reason why there is no value.
        left_out: How many samples did not count toward the value.
        curves: What the value was computed from.
        picture: Maps that show how the value came about, if the case `is_pictured`.
        parts: For a pair of explainers, each similarity by its name.
        sources: Set by the harness: the explainers that the metric ran, and the background if they used it.

    Example:
        >>> score = Score(0.5, curves=[Curve.of("map", [0, 1], [0.9, 0.1])])
        >>> score.value, score.status
        (0.5, 'ok')
    """

    value: float | None
    status: str = "ok"
    left_out: int = 0
    curves: Sequence[Curve] = ()
    picture: NDArray[np.float16] | None = None
    parts: Mapping[str, float | None] = {}
    sources: Collection[str] = ()

    @property
    def record(self) -> list[Any]:
        """What the store keeps."""
        return [self.value, self.status, self.left_out, self.curves, self.parts]

    @classmethod
    def from_record(cls, record: list[Any]) -> "Score":
        value, status, left_out, curves, parts = record
        return cls(value, status, left_out, [Curve(*curve) for curve in curves], parts=parts)

    @classmethod
    def attempt(cls, compute: Callable[[], Any]) -> "Score":
        """What `compute` returns, as a score. If it raises, only this one score has no value."""
        try:
            outcome = compute()
            score = outcome._plain() if isinstance(outcome, Score) else cls(float(outcome))
            if score.value is not None and not math.isfinite(score.value):
                raise ValueError(f"the metric gave {score.value}")
        except (Exception, SystemExit) as error:
            return cls.failed(error)
        return score

    def _plain(self) -> "Score":
        """A plug-in's numbers may be tensors or NumPy's, which the store cannot hold."""
        parts = {name: None if part is None else float(part) for name, part in self.parts.items()}
        value, curves = None if self.value is None else float(self.value), [c.plain() for c in self.curves]
        return self._replace(value=value, left_out=int(self.left_out), curves=curves, parts=parts)

    @classmethod
    def failed(cls, error: BaseException) -> "Score":
        """The error as a status. A lack of memory is raised again: the work is redone in smaller batches."""
        if isinstance(error, torch.OutOfMemoryError):
            raise error
        if isinstance(error, Undefined):
            return cls(None, str(error))
        return cls(None, f"error: {type(error).__name__}: {' '.join(str(error).split())[:300]}")

    @property
    def is_error(self) -> bool:
        return self.status.startswith("error")
