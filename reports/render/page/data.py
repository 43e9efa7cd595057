"""What the page's scripts draw, as JSON."""

import base64
import json
from dataclasses import is_dataclass, replace
from io import BytesIO
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd
from PIL.Image import Image

from reports.content.charts import Charts, is_wide, mean_maps_by_explainer
from reports.content.conclusions import Conclusion
from reports.content.names import TASK_SCORES
from reports.content.panels import BLUE_TO_RED, Chart, ColourBar, explainer_pens
from reports.content.patches import sheet
from reports.content.pictures import BAR_LABELS, OUTLINE, colour_bar
from reports.content.wording import HIDES_PIXELS, what_is_explained
from reports.run import Run
from reports.schema import VERDICT_METHOD
from reports.statistics.verdict import MARGIN, Verdict

SUBGROUP_ROWS = 60_000
CHART_BYTES = dict.fromkeys(["curves", "cascades", "patches"], 3_000_000)
CHART_BYTES |= dict.fromkeys(["mean_maps", "by_explainer", "metrics", "agreement"], 1_000_000)
"""The kinds of chart that the page draws, and the room for each."""
SUSPECT_ROWS = 2
BAR_STOPS = 8
LARGEST_PHOTO = 224
SMALLEST_JPEG = 64 * 64


def run_data(name: str, run: Run, conclusions: list[Conclusion], charts: Charts, runs: int) -> dict[str, Any]:
    """One run's data, within its share of the page's size."""
    study, values, prefix = run.study, run.summary.groupby("metric")["value"], f"{name}. " * (runs > 1)
    channels, shown = study.dataset.channels, (1, 3) if len(study.dataset.shape) == 2 else (1,)
    charts = {**charts, "by_explainer": list(mean_maps_by_explainer(run))}
    drawn = {kind: _within(charts[kind], room // runs) for kind, room in CHART_BYTES.items()}
    subgroups = _subgroups(run.subgroups, SUBGROUP_ROWS // runs)
    return {
        "prefix": prefix,
        "about_images": [
            f"Each image is explained for {what_is_explained(study)}." * run.has_model,
            f"The first of its {channels} channels is shown, under the map of all." * (channels not in shown),
        ],
        "models": [_model(run, conclusion, prefix) for conclusion in conclusions],
        "explainers": [
            {"label": label, "name": study.explainer_name(label), "meaning": explainer.meaning}
            | {"colour": explainer_pens(study)[label].colour, "control": explainer.is_control}
            for label, explainer in study.explainers.items()
        ],
        "metrics": [
            metric.model_dump(include={"meaning", "better", "chance"})
            | {"key": label, "label": label, "name": study.metric_name(label), "sign": metric.sign}
            | {"wide": is_wide(values.get_group(label).dropna())}
            for label, metric in study.metrics.items()
            if values.count().get(label)
        ],
        "task_scores": [
            {"key": key, "label": f"task/{key}", "chance": None} | score._asdict()
            for key, score in TASK_SCORES.items()
            if key in study.task_scores and run.has_model
        ],
        "summary": _columns(run.summary.dropna(subset="value")),
        "subgroups": _columns(subgroups),
        "charts": drawn,
        "abridged": len(subgroups) < len(run.subgroups) or any(len(drawn[k]) < len(charts[k]) for k in drawn),
        "bar": ColourBar(BAR_LABELS, "silver"),
        "margin": MARGIN,
        "ramp": BLUE_TO_RED,
        "outline": int.from_bytes(bytes([*OUTLINE, 255]), "little"),
    }


def _model(run: Run, conclusion: Conclusion, prefix: str) -> dict[str, Any]:
    def row(verdict: Verdict) -> dict[str, Any]:
        is_favoured = run.study.explainers[verdict.explainer].hides_pixels
        return {key: getattr(verdict, key) for key in ("explainer", "verdict", "value", "low", "high")} | {
            "recommended": conclusion.is_recommended and verdict.explainer == conclusion.explainer,
            "remark": verdict.verdict + f" {HIDES_PIXELS}" * is_favoured,
        }

    metric = run.study.metric_of(VERDICT_METHOD)
    controls = [result.value for result in run.standings.controls(conclusion.model, metric)] if metric else []
    suspects = sheet(run, conclusion.model, suspects_only=True)
    return {
        "key": conclusion.model,
        "name": conclusion.name,
        "heading": prefix + (f"Model {conclusion.name}" if run.has_model else "Maps without their model"),
        "explainer": conclusion.explainer,
        "verdicts": [row(verdict) for verdict in conclusion.verdicts],
        "control": max(controls, default=None),
        "suspects": suspects
        and replace(suspects, rows=suspects.rows[:SUSPECT_ROWS], tiles=suspects.tiles[:SUSPECT_ROWS]),
    }


def as_json(data: Any) -> str:
    """JSON that is safe inside a script element: no name can close it."""
    return json.dumps(_plain(data), separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def picture_data(picture: Image) -> dict[str, Any]:
    """Photographs as JPEG; maps, outlines and small patches without loss."""
    is_photo = picture.mode in ("RGB", "L") and picture.width * picture.height > SMALLEST_JPEG
    buffer, kind, aspect = BytesIO(), "jpeg" if is_photo else "png", picture.width / picture.height
    if is_photo and picture.mode == "RGB":
        picture = picture.copy()
        picture.thumbnail((LARGEST_PHOTO, LARGEST_PHOTO))
    picture.save(buffer, kind, quality=88, compress_level=4)
    return {
        "src": f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}",
        "aspect": aspect,
    }


def _plain(data: Any) -> Any:
    if isinstance(data, float):
        return float(f"{data:.5g}") if isfinite(data) else None
    if isinstance(data, dict):
        return {key: _plain(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_plain(item) for item in data]
    if isinstance(data, np.ndarray):
        return _plain(data.tolist())
    if isinstance(data, ColourBar):
        colours = np.asarray(colour_bar(2 * BAR_STOPS + 1, data.ground))[
            0, 0 if data.is_signed else BAR_STOPS :
        ]
        return {"labels": data.labels, "colours": colours.tolist()}
    if isinstance(data, Image):
        return picture_data(data)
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
