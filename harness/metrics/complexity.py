"""Complexity: is the map concise?"""

from functools import partial

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat
from scipy.special import entr

from harness.metrics.case import Case, map_on_cpu
from harness.metrics.metric import register_metric
from harness.quantus.loops import require_quantus, through_quantus

_register = partial(
    register_metric, family="Complexity", uses=(), needs_model=False, across_models="value",
    quantus_values="same",
)  # fmt: skip
LEAST_MAGNITUDE = 1e-7
"""As a share of the largest. Quantus adds it to every pixel."""


def _magnitudes(case: Case) -> NDArray[np.float64]:
    """As shares of the largest."""
    values = map_on_cpu(case, abs=True).flatten().double().numpy()
    return values / values.max()


@_register(
    "sparseness", title="Sparseness", better="higher", reference="Chalasani et al. 2020",
    meaning="How much the map concentrates on a few pixels.",
    quantus_loop=partial(through_quantus, "Sparseness"),
)  # fmt: skip
def sparseness(case: Case) -> float:
    """How much of the attribution is concentrated in few pixels.

    The Gini index of the map's magnitudes.
    """
    rising = np.sort(_magnitudes(case)) + LEAST_MAGNITUDE
    count = len(rising)
    return float((np.arange(1 - count, count, 2) * rising).sum() / (count * rising.sum()))


@_register(
    "complexity", title="Complexity", better="lower", reference="Bhatt et al. 2020",
    meaning="How widely the map is spread over the image.",
    quantus_loop=partial(through_quantus, "Complexity"),
)  # fmt: skip
def complexity(case: Case) -> float:
    """How widely the attribution is spread over the pixels.

    The entropy, in nats, of each pixel's share of the magnitudes.
    """
    magnitudes = _magnitudes(case)
    return float(entr(magnitudes / magnitudes.sum()).sum())


@_register(
    "effective_complexity", title="Effective complexity", better="lower",
    reference="Nguyen and Martínez 2020", always_in_quantus=True, check=require_quantus,
    meaning="How many pixels the map marks at all.",
)  # fmt: skip
def effective_complexity(case: Case, *, eps: NonNegativeFloat = 1e-5, normalise: bool = True) -> float:
    """Number of pixels whose magnitude is above `eps` times the largest."""
    return through_quantus("EffectiveComplexity", case, options={"eps": eps, "normalise": normalise})
