"""Deep and floating-point pixel values as eight bits."""

from dataclasses import dataclass

import numpy as np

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
        if not np.isfinite(values).all():
            raise ValueError("some pixels are NaN or infinite")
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
