"""Hold a run's description and tables to the schema, whether they come from files or from memory."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from reports.csv_files import read_table
from reports.schema import DESCRIPTION, FORMAT_VERSION, UNIQUE, StudyInfo, column_type, columns_of

OPTIONAL = {"curves", "pairs", "costs", "pasted", "occluded"}
TRUTH = {"true": True, "false": False, "1": True, "0": False}


def read_description(folder: Path) -> tuple[dict[str, Any], StudyInfo]:
    """run.json as it stands, and the typed view of it."""
    path = folder / DESCRIPTION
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
    with _reading(path):
        return info, StudyInfo.model_validate(info)


def read_rows(folder: Path, name: str, study: StudyInfo) -> pd.DataFrame:
    """One of the run's tables. An optional one that is absent is empty."""
    with _reading(path := folder / f"{name}.csv"):
        if name in OPTIONAL and not path.exists():
            return typed_rows(None, name, study)
        # Counts are read as floats too: pandas writes 3.0 once a column has held a NaN.
        rows = read_table(
            path, is_number=lambda column: column_type(name, column, study.dataset.task) in (int, float)
        )
        return typed_rows(rows, name, study)


def typed_rows(rows: pd.DataFrame | None, name: str, study: StudyInfo) -> pd.DataFrame:
    """The table with the schema's types, or an empty one for None. Raises ValueError if it does not fit."""
    required = list(columns_of(name, study.dataset.task))
    rows = pd.DataFrame(columns=required) if rows is None else rows.reset_index(drop=True)
    if "replicate" in required and "replicate" not in rows and "model" in rows:
        rows.insert(rows.columns.get_loc("model") + 1, "replicate", "")
    if absent := [column for column in required if column not in rows]:
        raise ValueError(f'it has no column "{absent[0]}"')
    rows = pd.DataFrame(
        {column: _typed(rows[column], column_type(name, column, study.dataset.task)) for column in rows}
    )
    if "status" in required and (rows["status"] == "").any():
        raise ValueError("a row has no status")
    for column in required:
        known = study.names.get(column.removesuffix("_a").removesuffix("_b"))
        if known is not None and (unknown := set(rows[column].unique()).difference(known)):
            raise ValueError(f'its {column} "{min(unknown)}" is not in run.json')
    if "replicate" in required:
        for model, replicate in rows[["model", "replicate"]].drop_duplicates().itertuples(index=False):
            if replicate and replicate not in study.models[model].replicates:
                raise ValueError(f'the replicate "{replicate}" of its model "{model}" is not in run.json')
    if (unique := UNIQUE.get(name)) and rows.duplicated(unique).any():
        raise ValueError(f"two rows have the same {', '.join(unique)}")
    return rows


def _typed(column: pd.Series, kind: type) -> pd.Series:
    if kind is str:
        return column.astype(str).fillna("")
    if kind is bool:
        column = column.astype(str).str.lower().map(TRUTH)
        if column.isna().any():
            raise ValueError(f'"{column.name}" must be True or False')
    return column.astype(kind)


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
