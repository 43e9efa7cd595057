import csv

import pandas as pd
from hypothesis import example, given, settings
from hypothesis import strategies as st

from reports import write_table
from reports.csv_files import read_table

TEXT = st.text("'=+-@\t\r\n\", a0é皮", max_size=5)


def cells_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_formulas_are_guarded_and_negative_numbers_are_not(tmp_path):
    frame = pd.DataFrame(
        {"=name": ["=1+1", "+1", "-1", "@a", "a=1"], "value": [-1.5, 0.1 + 0.2, 1e-300, None, 2]}
    )
    write_table(frame, tmp_path / "t.csv")
    assert cells_of(tmp_path / "t.csv") == [
        ["'=name", "value"],
        ["'=1+1", "-1.5"],
        ["'+1", "0.30000000000000004"],
        ["'-1", "1e-300"],
        ["'@a", ""],
        ["a=1", "2.0"],
    ]
    assert frame.iloc[0, 0] == "=1+1"


def test_mixed_and_categorical_columns_are_guarded_too(tmp_path):
    frame = pd.DataFrame({"mixed": ["=a", -1], "category": pd.Categorical(["-b", "c"])})
    write_table(frame, tmp_path / "t.csv")
    assert cells_of(tmp_path / "t.csv")[1:] == [["'=a", "'-b"], ["-1", "c"]]


def test_an_undecodable_file_name_does_not_stop_the_writing(tmp_path):
    write_table(pd.DataFrame({"image": ["caf\udce9"]}, dtype=object), tmp_path / "t.csv")
    assert cells_of(tmp_path / "t.csv")[1] == ["caf\\udce9"]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(TEXT, TEXT), max_size=4))
@example([("'=1", "a\rb"), ("", ""), ("NA", " 007")])
def test_any_text_comes_back_as_it_was(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    write_table(pd.DataFrame(rows, columns=["-a", "b"]), path)
    table = read_table(path)
    assert list(table) == ["-a", "b"]
    assert list(table.itertuples(index=False, name=None)) == rows
    assert not any(cell.startswith(tuple("=+-@\t\r")) for row in cells_of(path) for cell in row)
