"""Deep and floating-point pixel values as eight bits."""

import numpy as np

BIT_DEPTHS = (8, 10, 12, 14, 16)


def eight_bit(brightness: np.ndarray) -> np.ndarray:
    """From black at 0 to white at 1."""
    return np.rint(np.clip(brightness, 0, 1) * 255).astype(np.uint8)


def stretched(values: np.ndarray, span: np.ndarray) -> np.ndarray:
    """Brightness from the lowest value in `span` to the highest."""
    low, high = float(span.min()), float(span.max())
    return (values.astype(np.float32) - low) / ((high - low) or 1)


def brightness(values: np.ndarray) -> np.ndarray:
    """Brightness of values whose file does not say what white is. 16-bit files often hold 12-bit data."""
    if not np.isfinite(values).all():
        raise ValueError("some pixels are NaN or infinite")
    whites = [1] if values.dtype.kind == "f" else [2**bits - 1 for bits in BIT_DEPTHS]
    low, high = float(values.min()), float(values.max())
    if low < 0 or high > whites[-1]:
        return stretched(values, values)
    return values.astype(np.float32) / next(white for white in whites if high <= white)
