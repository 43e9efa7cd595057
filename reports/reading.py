"""Read a run's files, and refuse one that is damaged."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from reports.csv_files import read_table
from reports.schema import FORMAT_VERSION, StudyInfo
from reports.statistics.scores import CELL

PAIR = ["model", "metric", "explainer_a", "explainer_b"]
COLUMNS = {
    "scores.csv": ["dataset", *CELL, "image", "group", "target", "value", "status"],
    "images.csv": ["image", "split", "group", "label", "in_cohort"],
    "task.csv": ["dataset", "model", "accuracy", "balanced_accuracy", "f1", "auc", "images"],
    "predictions.csv": ["dataset", "model", "image", "group", "label", "predicted", "correct"],
    "left_out.csv": ["dataset", *CELL, "image", "left_out"],
    "curves.csv": ["dataset", *CELL, "image", "curve", "repeat", "x", "value"],
    "pairs.csv": ["dataset", *PAIR, "image", "group", "similarity", "value", "status"],
    "costs.csv": ["dataset", "model", "explainer", "seconds", "images"],
}
OPTIONAL = {"curves.csv", "pairs.csv", "costs.csv"}
UNIQUE = {"scores.csv": [*CELL, "image"], "task.csv": ["model"], "costs.csv": ["model", "explainer"]}
INTEGERS = {"images", "left_out", "repeat"}
NUMBERS = INTEGERS | {"value", "accuracy", "balanced_accuracy", "f1", "auc", "x", "seconds"}
FLAGS = {"in_cohort", "correct"}
TRUTH = {"true": True, "false": False, "1": True, "0": False}


def read_study(folder: Path) -> tuple[dict[str, Any], StudyInfo]:
    """run.json as it stands, and the typed view of it."""
    info = _read_info(folder)
    with _reading(folder / "run.json"):
        return info, StudyInfo.model_validate(info)


def read_rows(path: Path, study: StudyInfo) -> pd.DataFrame:
    """One of the run's tables. An optional one that is absent is empty."""
    required = COLUMNS[path.name]

    def is_number(name: str) -> bool:
        return name in NUMBERS if name in required else path.name == "predictions.csv" and name[:2] == "p_"

    with _reading(path):
        if path.name in OPTIONAL and not path.exists():
            table = pd.DataFrame({c: pd.Series(dtype=float if is_number(c) else str) for c in required})
        else:
            table = read_table(path, is_number)
        _check_columns(table, required)
        _check_names(table[required], study)
        if (unique := UNIQUE.get(path.name)) and table.duplicated(unique).any():
            raise ValueError(f"two rows have the same {', '.join(unique)}")
        return table.assign(**{column: _parse(table[column]) for column in required})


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


def _check_names(table: pd.DataFrame, study: StudyInfo) -> None:
    for column in table:
        known = study.names.get(column.removesuffix("_a").removesuffix("_b"))
        if known is not None and (unknown := set(table[column].unique()).difference(known)):
            raise ValueError(f'its {column} "{min(unknown)}" is not in run.json')


def _parse(column: pd.Series) -> pd.Series:
    """A column as the type that its name calls for."""
    if column.name in INTEGERS:
        return column.astype(int)  # pandas writes a count as 3.0 once its column held a NaN.
    if column.name in FLAGS:
        flags = column.str.lower().map(TRUTH)
        if flags.isna().any():
            raise ValueError(f'"{column.name}" must be True or False')
        return flags.astype(bool)
    return column
