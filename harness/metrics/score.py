"""What a metric gives for one image."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from adapters import Undefined

MOST_POINTS = 65


def spread(count: int, most: int = MOST_POINTS) -> list[int]:
    """Up to `most` of the positions 0 to count − 1, with both ends, denser at the start where curves bend."""
    if count <= most:
        return list(range(count))
    return [rank + round((count - most) * (rank / (most - 1)) ** 2) for rank in range(most)]


class Curve(NamedTuple):
    """What a value was reduced from. A point that cannot be computed is None."""

    name: str
    x: list[float]
    y: list[float | None]
    repeat: int = 0

    @classmethod
    def of(cls, name: str, x: Any, y: Any, repeat: int = 0) -> "Curve":
        """From two sequences of numbers. A long curve is thinned: it is kept for drawing."""
        kept = spread(len(y))
        xs, ys = ([float(values[position]) for position in kept] for values in (x, y))
        return cls(name, xs, [value if math.isfinite(value) else None for value in ys], repeat)

    def plain(self) -> "Curve":
        return Curve.of(self.name, self.x, [math.nan if y is None else y for y in self.y], int(self.repeat))


class Score(NamedTuple):
    value: float | None
    status: str = "ok"
    left_out: int = 0
    """Samples that did not count toward the value."""
    curves: Sequence[Curve] = ()
    picture: NDArray[np.float16] | None = None
    """Maps that show how the value came about, if the subject `is_pictured`."""
    parts: Mapping[str, float | None] = {}
    """Of a pair of explainers: each similarity by its name."""
    sources: Collection[str] = ()
    """The explainers that the metric asked for, and the background if it did."""

    @property
    def record(self) -> list[Any]:
        """What the store keeps."""
        return [self.value, self.status, self.left_out, self.curves, self.parts]

    @classmethod
    def from_record(cls, record: list[Any]) -> "Score":
        value, status, left_out, curves, parts = record
        return cls(value, status, left_out, [Curve(*curve) for curve in curves], parts=parts)

    @classmethod
    def of(cls, compute: Callable[[], Any]) -> "Score":
        """What `compute` gives. If it fails, the failure costs this one score."""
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
        """A lack of memory is raised again: the work is then done in smaller batches."""
        if isinstance(error, torch.OutOfMemoryError):
            raise error
        if isinstance(error, Undefined):
            return cls(None, str(error))
        return cls(None, f"error: {type(error).__name__}: {' '.join(str(error).split())[:300]}")

    @property
    def is_error(self) -> bool:
        return self.status.startswith("error")
