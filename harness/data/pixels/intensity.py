"""From a file's values to brightness, with black at 0 and white at 1."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.evaluation.arrays import Z_RANGE, ValueRange
from harness.suite.schema import Intensity, Window

BIT_DEPTHS = (8, 10, 12, 14, 16)


def eight_bit(brightness: np.ndarray) -> np.ndarray:
    """From black at 0 to white at 1."""
    return np.rint(np.clip(brightness, 0, 1) * 255).astype(np.uint8)


def stretched(values: np.ndarray, span: np.ndarray) -> np.ndarray:
    """Brightness from the lowest value in `span` to the highest."""
    low, high = float(span.min()), float(span.max())
    return (values.astype(np.float32) - low) / ((high - low) or 1)


class UnclearPixels(ValueError):
    """Values with no clear meaning. The arguments are `BadFile`'s cause and fix."""


@dataclass
class Depth:
    """How many bits an image's whole numbers use. Its file does not say: 16 bits often hold 12-bit data."""

    given: int | None = None
    guessed: int = 0
    """The smallest usual depth that holds its values. It stays 0 if no guess decided a pixel."""

    def brightness(self, values: np.ndarray) -> np.ndarray:
        _require_finite(values)
        low, high, is_whole = float(values.min()), float(values.max()), values.dtype.kind != "f"
        if is_whole and self.given:
            if low < 0 or high >= 2**self.given:
                cause = f"has values from {low:.0f} to {high:.0f}, beyond {self.given} bits"
                raise UnclearPixels(cause, "Raise `dataset.bit_depth`, or make it `each`.")
            return values.astype(np.float32) / (2**self.given - 1)
        if low < 0 or high > (2 ** BIT_DEPTHS[-1] - 1 if is_whole else 1):
            return stretched(values, values)
        if not is_whole or not high:
            return values.astype(np.float32)
        self.guessed = next(bits for bits in BIT_DEPTHS if high < 2**bits)
        return values.astype(np.float32) / (2**self.guessed - 1)


def _require_finite(values: np.ndarray) -> None:
    if values.dtype.kind == "f" and not np.isfinite([values.min(), values.max()]).all():
        raise ValueError("some pixels are NaN or infinite")


def scaled(values: np.ndarray, intensities: Sequence[Intensity]) -> np.ndarray:
    """Each channel, on the last axis, scaled on its own. Several intensities each make a channel of one."""
    _require_finite(values)
    order: Any = "F" if values.ndim == 4 else "C"  # As files store them
    result = np.empty((*values.shape[:-1], values.shape[-1] * len(intensities)), np.float32, order)
    for index in range(result.shape[-1]):
        channel, intensity = values[..., index // len(intensities)], intensities[index % len(intensities)]
        black, white = _black_and_white(channel, intensity)
        brightness = result[..., index]
        np.subtract(channel, black, out=brightness, dtype=float, casting="same_kind")
        brightness /= (white - black) or 1
        if isinstance(intensity, Window):
            brightness.clip(0, 1, out=brightness)
        elif intensity == "zscore_nonzero":
            brightness[channel == 0] = 0.5
    return result


def _black_and_white(channel: np.ndarray, intensity: Intensity) -> Iterable[float]:
    if isinstance(intensity, Window):
        return np.percentile(channel, intensity.percentiles) if intensity.percentiles else intensity.ends
    if intensity == "minmax":
        return float(channel.min()), float(channel.max())
    counted = channel.ravel("K")
    counted = counted[counted != 0] if intensity == "zscore_nonzero" and counted.any() else counted
    mean = counted.mean(dtype=float)
    # In parts, since `std` would copy a whole scan in double precision.
    deviation = (
        math.sqrt(sum(np.square(part - mean).sum() for part in np.array_split(counted, 64)) / len(counted))
        or 1
    )
    return [mean + z * deviation for z in Z_RANGE]


def value_range(intensities: Sequence[Intensity]) -> ValueRange:
    """What the network gets for black and for white, before any `mean` and `std` of its own."""
    first = intensities[0] if intensities else "minmax"
    return ValueRange(*first.to if isinstance(first, Window) else (0, 1) if first == "minmax" else Z_RANGE)


def normalisation(mean: Any, std: Any, held: tuple[float, float]) -> dict[str, Any]:
    """A model's `mean` and `std`, given on the stated scale, for pixels that hold its range as [0, 1]."""
    if held == (0, 1):
        return {"mean": mean, "std": std}
    black, span = held[0], held[1] - held[0]
    mean, std = (np.atleast_1d(mean or 0) - black) / span, np.atleast_1d(std or 1) / span
    return {"mean": tuple(mean.tolist()), "std": tuple(std.tolist())}


def in_words(intensity: Intensity) -> str:
    if not isinstance(intensity, Window):
        return {
            "minmax": "each image's lowest value to its highest as 0 to 1",
            "zscore": "z-scored over each image",
            "zscore_nonzero": "z-scored over each image's values that are not 0",
        }[intensity]
    kind = "each image's percentiles" if intensity.percentiles else "values"
    return "{} {:g} to {:g} as {:g} to {:g}, clipped".format(
        kind, *intensity.percentiles or intensity.ends, *intensity.to
    )
