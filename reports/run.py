"""Open a finished run, and refuse a folder that is not one."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from reports.csv_files import read_table
from reports.info import FORMAT_VERSION, Study
from reports.summary import CELL, summarise

COLUMNS = {
    "scores.csv": ["dataset", *CELL, "image", "group", "target", "value", "status"],
    "images.csv": ["image", "split", "group", "label", "in_cohort"],
    "task.csv": ["dataset", "model", "accuracy", "balanced_accuracy", "f1", "auc", "images"],
    "predictions.csv": ["dataset", "model", "image", "group", "label", "predicted", "correct"],
    "left_out.csv": ["dataset", *CELL, "image", "left_out"],
}
FLOATS = {"value", "accuracy", "balanced_accuracy", "f1", "auc"}
INTEGERS = {"images", "left_out"}
FLAGS = {"in_cohort", "correct"}
TRUTH = {"true": True, "false": False, "1": True, "0": False}


class Run:
    """A finished run: `info` is its run.json, `study` the typed view of it, the rest its tables."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.info = _read_info(self.folder)
        with _reading(self.folder / "run.json"):
            self.study = Study.model_validate(self.info)
        self.scores = self._read("scores.csv", unique=[*CELL, "image"])
        self.images = self._read("images.csv")
        self.task = self._read("task.csv", unique=["model"])
        self.predictions = self._read("predictions.csv")
        self.left_out = self._read("left_out.csv")

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each model, explainer and metric: its value, interval and counts."""
        return summarise(self.scores, self.study)

    @property
    def failures(self) -> pd.DataFrame:
        """The rows of `scores` whose status is an error."""
        return self.scores[self.scores["status"].str.startswith("error")]

    def _read(self, name: str, unique: list[str] | None = None) -> pd.DataFrame:
        with _reading(self.folder / name):
            table = read_table(self.folder / name)
            _check_columns(table, COLUMNS[name])
            _check_names(table[COLUMNS[name]], self.study)
            if unique and table.duplicated(unique).any():
                raise ValueError(f"two rows have the same {', '.join(unique)}")
            probabilities = [c for c in table if name == "predictions.csv" and c.startswith("p_")]
            return table.assign(**{c: _parse(table[c]) for c in COLUMNS[name] + probabilities})


def _read_info(folder: Path) -> dict[str, Any]:
    path = folder / "run.json"
    if not path.is_file():
        cause = "it has no run.json" if folder.is_dir() else "there is no such folder"
        raise ValueError(
            f"{folder}: not a finished run, as {cause}. "
            "Name the output folder of `harness run`, or run the suite again to finish it."
        )
    with _reading(path):
        info = json.loads(path.read_bytes())
        if not isinstance(info, dict) or not isinstance(info.get("format_version"), int):
            raise ValueError("it has no format_version")
    if info["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path}: format version {info['format_version']} is newer than this program's "
            f"({FORMAT_VERSION}). Upgrade saliency-harness."
        )
    return info


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn whatever is wrong with a file into one message that names it."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise ValueError(
            f"{path}: cannot be read ({_cause(error)}). "
            "Run the suite again into this folder: it writes the file anew from the stored results."
        ) from error


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return str(getattr(error, "strerror", None) or error).strip()


def _check_columns(table: pd.DataFrame, required: list[str]) -> None:
    if absent := [column for column in required if column not in table]:
        raise ValueError(f'it has no column "{absent[0]}"')
    if "status" in required and (table["status"] == "").any():
        raise ValueError("a row has no status")


def _check_names(table: pd.DataFrame, study: Study) -> None:
    for column, known in study.names.items():
        if column in table and (unknown := set(table[column].unique()).difference(known)):
            raise ValueError(f'its {column} "{min(unknown)}" is not in run.json')


def _parse(column: pd.Series) -> pd.Series:
    """A column of text as the type that its name calls for."""
    if column.name in FLOATS or column.name.startswith("p_"):
        return column.replace("", "nan").astype(float)
    if column.name in INTEGERS:
        return column.astype(float).astype(int)  # pandas writes a count as 3.0 once its column held a NaN.
    if column.name in FLAGS:
        flags = column.str.lower().map(TRUTH)
        if flags.isna().any():
            raise ValueError(f'"{column.name}" must be True or False')
        return flags.astype(bool)
    return column
