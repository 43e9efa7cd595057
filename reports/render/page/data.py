"""What the page's scripts draw, as JSON."""

import base64
import json
from dataclasses import is_dataclass
from io import BytesIO
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd
from PIL.Image import Image

from reports.content.charts import Charts, is_wide, mean_maps_by_explainer
from reports.content.panels import BLUE_TO_RED, Chart, explainer_pens
from reports.content.wording import ARROWS
from reports.run import Run
from reports.schema import ModelInfo

SUBGROUP_ROWS = 60_000
CURVE_BYTES = CASCADE_BYTES = 3_000_000
MEAN_BYTES = 1_000_000
LARGEST_PHOTO = 224


def run_data(run: Run, charts: Charts, runs: int) -> dict[str, Any]:
    """One run's data, within its share of the page's size."""
    study, values = run.study, run.summary.groupby("metric")["value"]
    curves = _within(charts["curves"], CURVE_BYTES // runs)
    cascades = _within(charts["cascades"], CASCADE_BYTES // runs)
    means = _within(list(mean_maps_by_explainer(run)), MEAN_BYTES // runs)
    subgroups = _subgroups(run.subgroups, SUBGROUP_ROWS // runs)
    shown = len(curves), len(cascades), len(subgroups)
    return {
        "models": [{"key": key, "title": _title(key, model)} for key, model in study.models.items()],
        "explainers": [
            {"label": label, "colour": pen.colour, "control": study.explainers[label].is_control}
            for label, pen in explainer_pens(study).items()
        ],
        "metrics": [
            metric.model_dump(include={"family", "chance", "per"})
            | {"label": label, "arrow": ARROWS[metric.better], "sign": metric.sign}
            | {"wide": is_wide(values.get_group(label).dropna())}
            for label, metric in study.metrics.items()
            if values.count().get(label)
        ],
        "summary": _columns(run.summary.dropna(subset="value")),
        "subgroups": _columns(subgroups),
        "charts": charts | {"curves": curves, "cascades": cascades, "by_explainer": means, "for_print": []},
        "abridged": shown != (len(charts["curves"]), len(charts["cascades"]), len(run.subgroups)),
        "ramp": BLUE_TO_RED,
    }


def as_json(data: Any) -> str:
    """JSON that is safe inside a script element: no name can close it."""
    return json.dumps(_plain(data), separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def data_uri(picture: Image) -> str:
    """Photographs as JPEG, and maps and outlines without loss."""
    buffer, kind = BytesIO(), "jpeg" if picture.mode == "RGB" else "png"
    if kind == "jpeg":
        picture = picture.copy()
        picture.thumbnail((LARGEST_PHOTO, LARGEST_PHOTO))
    picture.save(buffer, kind, quality=88, compress_level=4)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _title(key: str, model: ModelInfo) -> str:
    known_as = [f"ID {model.id}"] * (model.id != key) + [model.title] * (model.title != key)
    return f"{key} ({', '.join(known_as)})" if known_as else key


def _plain(data: Any) -> Any:
    if isinstance(data, float):
        return float(f"{data:.5g}") if isfinite(data) else None
    if isinstance(data, dict):
        return {key: _plain(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_plain(item) for item in data]
    if isinstance(data, np.ndarray):
        return _plain(data.tolist())
    if isinstance(data, Image):
        return data_uri(data)
    return _plain(vars(data)) if is_dataclass(data) else data


def _within(charts: list[Chart], room: int) -> list[Any]:
    """As many of the charts as fit into `room` bytes."""
    kept = []
    for chart in map(_plain, charts):
        if (room := room - len(json.dumps(chart))) < 0:
            break
        kept.append(chart)
    return kept


def _subgroups(table: pd.DataFrame, room: int) -> pd.DataFrame:
    """Whole columns, from the smallest, as many as fit."""
    sizes = table["column"].value_counts(ascending=True).cumsum()
    return table[table["column"].isin(sizes.index[sizes <= room])]


def _columns(table: pd.DataFrame) -> dict[str, Any]:
    """Text as codes into a list of names, which keeps the page small."""
    columns: dict[str, Any] = {}
    for name, column in table.drop(columns="dataset").items():
        if pd.api.types.is_numeric_dtype(column):
            columns[name] = {"values": column.tolist()}
        else:
            codes, names = pd.factorize(column)
            columns[name] = {"values": codes.tolist(), "names": list(names)}
    return columns
