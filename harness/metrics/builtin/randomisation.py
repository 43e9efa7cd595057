"""Does the map change when the model forgets its training?"""

from statistics import fmean
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from adapters import Undefined
from harness.metrics.cascade import Descent, down_the_cascade
from harness.metrics.case import Case
from harness.metrics.metric import Workload, register_metric
from harness.metrics.score import Curve, Score
from harness.metrics.similarity import Signs, chances, prepared, profile, similarities
from model_zoo import Classifier

TOPS = (25, 10)
CHANCES = chances(TOPS)
Point = dict[str, float] | None
"""Each similarity to the trained model's map. None where the map has turned constant."""


def _work(options: dict[str, Any], _size: int) -> Workload:
    return Workload(maps_a_block=options["repeats"])


@register_metric(
    "randomisation", family="Randomisation", better="lower", title="Random.", uses=["picture"],
    scorer=down_the_cascade, across_images=True, work=_work, screening={"repeats": 1},
    axes=("Blocks randomised, from the head", "Similarity to the trained model's map"),
    reference="Adebayo et al. 2018",
)  # fmt: skip
def randomisation(
    case: Case,
    *,
    similarity: Literal["spearman", "top25", "top10"] = "spearman",
    maps: Signs = "absolute",
    repeats: Annotated[int, Field(ge=1, le=20)] = 2,
) -> Descent:
    """Distance from chance of the similarity to the trained model's map, summed over the cascade."""
    original = profile(case.map, TOPS, maps).float()
    known: list[list[Point]] = case.known("repeats", [])
    pictured = [case.map] if case.is_pictured else []
    if pictured:
        known.clear()

    def compare(_: Classifier, map_: Tensor) -> Point:
        if pictured:
            pictured.append(map_)
        try:
            return similarities(original, profile(map_, TOPS, maps).float(), TOPS)
        except Undefined:
            return None

    def conclude(points: list[list[Point]]) -> Score:
        known.extend(points)
        score = _distance(known, similarity)
        return score._replace(picture=_picture(pictured[: 1 + len(known[0])])) if pictured else score

    return Descent(compare, conclude, range(len(known), repeats))


def _picture(maps: list[Tensor]) -> NDArray[np.float16]:
    """Each by its own peak: a random model's maps may be too faint for half precision."""
    return prepared(torch.stack(maps), normalise=True).half().cpu().numpy()


def _distance(points: list[list[Point]], similarity: str) -> Score:
    repeats, blocks = len(points), len(points[0])
    curves = [
        Curve(name, list(range(blocks + 1)), [1.0, *(point and point[name] for point in row)], repeat)  # type: ignore[list-item]
        for repeat, row in enumerate(points)
        for name in CHANCES
    ]
    distances = [abs(point[similarity] - CHANCES[similarity]) for row in points for point in row if point]
    left_out = repeats * blocks - len(distances)
    if not distances:
        return Score(None, "constant_when_randomised", left_out, curves)
    # Counted as no distance, a constant map would be a pass. It takes the mean of the others.
    return Score(blocks * fmean(distances), left_out=left_out, curves=curves)
