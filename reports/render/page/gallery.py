"""The images and maps that the page holds: each metric's best and worst cases first, while there is room."""

from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter

from reports.content.panels import OUTLINE, coloured
from reports.render.page.data import data_uri
from reports.run import Run
from reports.statistics.scores import ScoreMatrix

SIDE = 128
OUTLINE_SIDE = 256
MOST_IMAGES = 48


def gallery(run: Run, room: int) -> dict[str, Any] | None:
    """`room` is in bytes. Models take turns, so each gets its share."""
    matrices = [matrix for matrix in run.matrices if matrix.metric.per == "image"]
    cohorts = dict(iter(run.cohort.set_index("image").groupby("model", sort=False)["target"]))
    queues = [
        [
            (model, image)
            for image in islice(dict.fromkeys(_best_and_worst(run, matrices, model)), MOST_IMAGES)
        ]
        for model in cohorts
    ]
    pictures: dict[str, dict[str, Any]] = {}
    cases = []
    for model, image in filter(None, (turn for turns in zip_longest(*queues) for turn in turns)):
        if not (maps := _maps(run, model, image)):
            continue
        picture = {} if image in pictures else _picture(run, image)
        scores = _scores(matrices, model, image)
        if (room := room - len(str((maps, picture, scores)))) < 0:
            break
        pictures.setdefault(image, picture)
        case = {"model": model, "image": image, "target": cohorts[model][image]}
        cases.append(case | {"maps": list(maps.items()), "scores": scores})
    cohort = run.cohort["image"].nunique()
    return {"cases": cases, "pictures": list(pictures.items()), "cohort": cohort} if cases else None


def _best_and_worst(run: Run, matrices: list[ScoreMatrix], model: str) -> Iterator[str]:
    """Each metric's best and worst image, by its mean rank over the explainers; then the next ones."""
    orders = []
    for matrix in matrices:
        rows = [
            e.model == model and not run.study.explainers[e.explainer].is_control for e in matrix.competitors
        ]
        ranks = pd.DataFrame(matrix.values[rows].T, matrix.images).rank(pct=True).mean(axis=1).dropna()
        order = list(ranks.sort_values(kind="stable").index)
        orders += [order[:MOST_IMAGES], order[::-1][:MOST_IMAGES]]
    yield from filter(None, (image for images in zip_longest(*orders) for image in images))
    yield from run.cohort.loc[run.cohort["model"] == model, "image"].iloc[:MOST_IMAGES]


def _maps(run: Run, model: str, image: str) -> dict[str, str]:
    maps = {label: run.maps.map(model, label, image) for label in run.study.explainers}
    return {label: data_uri(coloured(map_, SIDE)) for label, map_ in maps.items() if map_ is not None}


def _scores(matrices: list[ScoreMatrix], model: str, image: str) -> list[tuple[str, list]]:
    """One image's scores, by metric and explainer."""
    return [
        (
            matrix.label,
            [(e.explainer, v) for e, v in zip(matrix.competitors, column, strict=True) if e.model == model],
        )
        for matrix in matrices
        for column in matrix.values[:, matrix.images == image].T.tolist()
    ]


def _picture(run: Run, image: str) -> dict[str, Any]:
    photo, mask = run.maps.thumbnail(image), run.maps.mask(image)
    return {"photo": photo and data_uri(photo), "outline": mask and data_uri(_outline(mask))}


def _outline(mask: Image.Image) -> Image.Image:
    inside = mask.resize((OUTLINE_SIDE, OUTLINE_SIDE), Image.Resampling.BILINEAR).point(
        lambda v: 255 * (v > 127)
    )
    blurred = np.asarray(inside.filter(ImageFilter.BoxBlur(2)))
    picture = Image.fromarray(((blurred > 0) & (blurred < 255)).astype(np.uint8))
    picture.putpalette([0, 0, 0, 0, *OUTLINE, 255], "RGBA")
    return picture
