"""Labels from columns of 1, 0 and −1 (uncertain), a column a class."""

from collections.abc import Mapping
from typing import Literal

import pandas as pd

from harness.data.faults import refuse_rows
from harness.data.labels import JOINER
from harness.data.tables.cells import NO_VALUE, plain
from harness.refusal import Refusal

Uncertain = Literal["leave_out", "negative", "positive"]
PRESENT, ABSENT, UNCERTAIN = 1, 0, -1
MEANINGS = (
    dict.fromkeys(["1", "true", "yes", "y", "x"], PRESENT)
    | dict.fromkeys(["0", "-0", "false", "no", "n", *NO_VALUE], ABSENT)
    | dict.fromkeys(["-1", "−1", "−1.0"], UNCERTAIN)
)
del MEANINGS["?"]  # Absent or uncertain: it is refused.


def has_uncertain_labels(labels: pd.Series) -> bool:
    """Whether one column holds 1, 0 and −1, as CheXpert's do. Two classes may well be called −1 and 1."""
    values = set(map(plain, labels.unique()))
    return "-1" in values and values <= {"-1", "0", "1", ""} and not values <= {"-1", "1"}


def read_class_columns(
    rows: pd.DataFrame, classes: Mapping[str, str], uncertain: Uncertain | None
) -> tuple[pd.Series, list[str]]:
    """The label of each row that is kept, and notes. `classes` gives each column's class."""
    marks = pd.DataFrame({name: _marks(rows, column, name) for column, name in classes.items()})
    unsure, notes = (marks == UNCERTAIN).any(axis=1), []
    if blanks := int((rows[list(classes)] == "").to_numpy().sum()):
        notes.append(f"{blanks:,} blank cells in the class columns count as absent.")
    if uncertain is None:
        refuse_rows(
            rows[unsure],
            lambda row: "a class is marked -1, which means uncertain",
            "Say how to count that: set `dataset.uncertain` to leave_out, negative or positive.",
        )
    elif uncertain == "leave_out":
        if unsure.all():
            raise Refusal(
                f"{rows['place'].iloc[0]}: this row and all others have an uncertain label, so none is left. "
                "Set `dataset.uncertain` to negative or positive."
            )
        marks = marks[~unsure]
        notes.append(f"{unsure.sum():,} of {len(rows):,} rows have an uncertain label and are left out.")
    else:
        marks = marks.replace(UNCERTAIN, PRESENT if uncertain == "positive" else ABSENT)
        notes.append(f"Uncertain labels, in {unsure.sum():,} of {len(rows):,} rows, count as {uncertain}.")
    names = marks.columns.to_numpy()
    labels = [JOINER.join(names[present]) for present in marks.to_numpy() == PRESENT]
    return pd.Series(labels, marks.index, dtype=str), notes


def _marks(rows: pd.DataFrame, column: str, name: str) -> pd.Series:
    marks = rows[column].map({text: MEANINGS.get(plain(text)) for text in rows[column].unique()})
    refuse_rows(
        rows[marks.isna()],
        lambda row: f'the column "{name}" holds "{row[column]}", which is not 1, 0, -1 or blank',
        "Correct the cell, or remove the row.",
    )
    return marks.astype(int)
