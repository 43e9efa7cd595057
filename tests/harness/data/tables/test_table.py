import runpy
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from adapters.options import OptionError
from harness.data import DATASETS, listing, register_dataset
from harness.refusal import Refusal
from harness.suite.paths import anchored

CLEAN = "image,label,split,site\na.png,benign,train,x\nb.png,malignant,test,y\nc.png,benign,test,x\n"
SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": CLEAN.replace("\n", "\n,,,\n\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "title": "Study 4, image list\n\n" + CLEAN,
    "excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "letter case": CLEAN.replace("image,label", "Image,LABEL").replace("test", "Test"),
    "pasted twice": CLEAN + CLEAN,
    "saved index": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_table_reads_alike_however_it_was_saved(load, tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    dataset = load("table", tmp_path / "labels.csv")
    assert dataset.subgroups == ("site",)
    assert dataset.table[["image", "label", "split", "site"]].to_numpy().tolist() == [
        ["a", "benign", "train", "x"],
        ["b", "malignant", "test", "y"],
        ["c", "benign", "test", "x"],
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("x", "é").encode("cp1252"), "not UTF-8"),
        (b"", 'no column "image", "label"'),
        (b"file,label\na.png,x\n", r'no column "image" \(found: file, label\)'),
        (b"image,label\n", "no rows"),
        (b"image,label,Label\na.png,x,y\n", 'line 1: two columns are named "label"'),
        (b"image,label\na.png,x\nb.png,x,y\n", "line 3: 3 cells"),
        (b'image,label\na.png,"x\nb.png,y\n', "line 2: not valid CSV"),
        (
            b"T\n\nimage,label\na.png,x\n\nb.png,\nc.png,y\nd.png\n",
            r"line 6: the label is empty \(and 1 more\)",
        ),
        (b"image,label\na.png,x\nb.png,N/A\nc.png,y\n", "line 3: the label is missing"),
        (b"image,label\na.png,x\n,y\n", "line 3: no image"),
        (b"image,label\na.png,x\n./a.png,y\n", "line 3: a.png is listed a second time"),
        (b"image,label\na.png,x\nb.png,x;y\n", "line 3: .* several findings"),
        (b"image,label\na.png,x\nb.png,x.\n", 'line 3: .* looks like "x"'),
        (b"image,label\na.png,x\nb.png,x\0\n", "line 3: .* invisible character"),
        (b"image,label,split\na.png,x,tset\nb.png,y,test\n", 'line 2: unknown split "tset"'),
        (b"image,label,set\na.png,x,train\nb.png,y,test\n", '"set" seems to hold the split'),
        (b"image,label\na.png,x\nb.png,x\n", "two classes"),
        (b"image,label,split\na.png,x,train\nb.png,y,val\n", "test split is empty"),
    ],
)
def test_a_faulty_table_is_refused_with_its_line(load, tmp_path, content, message):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(Refusal, match=f"labels.csv.*{message}"):
        load("table", tmp_path / "labels.csv")


def test_classes_set_the_order_of_the_logits(load, sheet):
    file = sheet("image,label", "a.png,Benign", "b.png,malignant")
    dataset = load("table", file, classes=["malignant", "other", "benign"])
    assert dataset.labels([0, 1]).tolist() == [[False, False, True], [True, False, False]]
    assert not dataset.classes_guessed


def test_spellings_of_one_label_make_one_class(load, sheet):
    dataset = load("table", sheet("image,label", "a.png,nv", "b.png,NV", "c.png,nv", "d.png,1", "e.png,1.0"))
    assert (dataset.classes, dataset.classes_guessed) == (("1", "nv"), True)


def test_a_label_outside_the_classes_is_named(load, sheet):
    with pytest.raises(Refusal, match=r'line 3: the label "bening" .* Did you mean "benign"'):
        load("table", sheet("image,label", "a.png,benign", "b.png,bening"), classes=["benign", "malignant"])


def test_several_findings_make_the_task_multilabel(load, sheet):
    dataset = load("table", sheet("image,label", "a.png,y | x", "b.png,", "c.png,y"))
    assert dataset.multilabel
    assert dataset.table["label"].tolist() == ["x|y", "", "y"]
    assert dataset.labels([0, 1, 2]).tolist() == [[True, True], [False, False], [False, True]]


def test_an_id_is_the_path_only_where_the_name_repeats(load, sheet):
    file = sheet("image,label", "left/1.png,x", "right\\1.png,y", "left/007.PNG,x", "1.2.840.5,y")
    assert load("table", file).table["image"].tolist() == ["left/1.png", "right/1.png", "007", "1.2.840.5"]


def test_subgroups_never_take_the_name_of_a_column_of_ours(load, sheet):
    dataset = load("table", sheet("image,label,in_cohort,file,place", "a.png,x,1,2,3", "b.png,y,4,5,6"))
    assert dataset.subgroups == ("in_cohort_", "file_", "place_")
    assert dataset.table.loc[1, list(dataset.subgroups)].tolist() == ["4", "5", "6"]


def test_a_column_of_patients_groups_the_images(load, sheet):
    file = sheet("image,label,Patient ID", "a.png,x,p1", "b.png,y,P1", "c.png,y,", "d.png,y,p1")
    assert load("table", file).table["group"].tolist() == ["p1", "p1", "c", "p1"]


def test_a_folder_stands_for_its_only_table(load, sheet):
    assert load("table", sheet("image,label", "a.png,x", "b.png,y").parent).classes == ("x", "y")


def test_a_table_past_the_row_limit_is_refused(load, sheet, monkeypatch):
    monkeypatch.setattr(listing, "MOST_ROWS", 2)
    assert len(load("table", sheet("image,label", "a.png,x", "b.png,y")).table) == 2
    with pytest.raises(Refusal, match="more than 2 rows"):
        load("table", sheet("image,label", "a.png,x", "b.png,y", "c.png,y"))


@pytest.mark.parametrize(
    ("name", "keys", "option", "message"),
    [
        ("phantoms", {"sise": 3}, "sise", '"size"'),
        ("phantoms", {"imags": 3}, "imags", '"images"'),
        ("phantoms", {"images": 0}, "images", "greater than"),
        ("phantoms", {"classes": ["a", "A"]}, "classes", "twice"),
        ("isic", {}, "name", '"isic2018"'),
    ],
)
def test_a_fault_of_the_suite_names_its_key(load, name, keys, option, message):
    with pytest.raises(OptionError, match=message) as error:
        load(name, **keys)
    assert error.value.option == option


def test_a_loader_of_a_few_lines_gets_ids_classes_and_splits(load, tmp_path):
    with DATASETS.forgetting(__name__):

        @register_dataset("counted", title="Counted")
        def counted(root, *, count: int = 2):
            return pd.DataFrame({"file": root / f"{n}.png", "label": n % 2, "age": n} for n in range(count))

        dataset = load("counted", tmp_path, count=100, trains=True)
    assert (dataset.title, dataset.classes, dataset.subgroups) == ("Counted", ("0", "1"), ("age",))
    assert dataset.table["split"].value_counts().to_dict() == {"train": 72, "test": 20, "val": 8}


def test_the_documented_loader_works(load, tmp_path):
    page = (Path(__file__).parents[4] / "docs" / "datasets.md").read_text(encoding="utf-8")
    (tmp_path / "knees.py").write_text(page.partition("```python")[2].partition("```")[0])
    (tmp_path / "grades.csv").write_text("id,grade,patient,view\n1,mild,p,AP\n2,severe,q,LAT\n")
    with DATASETS.forgetting("knees"):
        runpy.run_path(tmp_path / "knees.py", run_name="knees")
        dataset = load("knees", tmp_path, view="LAT")
    assert dataset.table[["image", "label", "group"]].to_numpy().tolist() == [["2", "severe", "q"]]


def test_a_repeated_row_is_one_row(load, tmp_path):
    (tmp_path / "test.txt").write_text("1 a.png positive x\n2 b.png negative x\n1 a.png positive x\n")
    assert load("covidx", tmp_path).table["image"].tolist() == ["a", "b"]


def workbook(file, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        page = book.create_sheet(name)
        for row in rows:
            page.append(row)
    book.save(file)
    return book


def test_a_workbook_is_read_as_it_is_shown(load, pictures, tmp_path):
    files = pictures("scans/007.png", "scans/8.png", "scans/9.png")
    rows = [["Our study"], [], ["image", "label", "patient"], [7, 1, "p"], [8.0, 0], [9, 1.0, "q"]]
    book = workbook(tmp_path / "labels.xlsx", notes=[["Read me"]], labels=rows)
    book["labels"]["A4"].number_format = "000"
    book["labels"].merge_cells("C4:C5")
    book.save(tmp_path / "labels.xlsx")
    table = load("table", tmp_path).table
    assert table["file"].tolist() == list(map(str, files))
    assert table[["label", "group"]].to_numpy().tolist() == [["1", "p"], ["0", "p"], ["1", "q"]]


def test_two_sheets_of_labels_need_a_choice(load, tmp_path):
    file, header = tmp_path / "labels.xlsx", ["image", "label"]
    workbook(file, old=[header, ["a", "x"], ["b", None]], new=[header, ["a", "x"], ["b", "y"]])
    with pytest.raises(Refusal, match=r"old, new .*dataset.sheet"):
        load("table", file)
    with pytest.raises(Refusal, match='sheet "old", row 3: the label is empty'):
        load("table", file, sheet="old")
    assert load("table", file, sheet="new").classes == ("x", "y")


def test_a_damaged_workbook_is_refused(load, tmp_path):
    (tmp_path / "labels.xlsx").write_text(CLEAN)
    with pytest.raises(Refusal, match="not a workbook"):
        load("table", tmp_path / "labels.xlsx")


def test_a_name_that_fits_two_files_needs_the_folder(load, sheet, pictures):
    files = pictures("large/1.png", "small/1.png", "small/deep/2.JPG")
    file = sheet("image,label", "1,x", "old\\2.jpg,y")
    with pytest.raises(Refusal, match=r"line 2: 1 could be large/1.png or small/1.png"):
        load("table", file)
    assert load("table", file, images="small").table["file"].tolist() == list(map(str, files[1:]))


def test_a_mask_is_not_taken_for_the_image_of_its_name(load, sheet, pictures):
    image, mask = map(str, pictures("scans/1.png", "masks/1.png"))
    table = load("table", sheet("image,label,mask", "1,x,masks/1.png", "2,y,")).table
    assert (table["file"][0], table["mask"][0]) == (image, (mask,))


def test_images_are_sought_beside_the_suite_and_then_beside_the_table(load, sheet, pictures, tmp_path):
    file, keys = sheet("image,label", "1,x", "2,y"), {"dataset": {"images": "scans"}}
    for image in ("scans/1.png", "study/scans/1.png"):
        pictures(image)
        table = load("table", file, **anchored(keys, tmp_path / "study")["dataset"]).table
        assert table["file"][0] == str(tmp_path / image)
