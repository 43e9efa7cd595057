import pytest

from harness.refusal import Refusal


@pytest.fixture
def labelled(load, sheet):
    def labelled(labels, header="label", **keys):
        return load(
            "table", sheet(f"image,{header}", *(f"{n}.png,{x}" for n, x in enumerate(labels))), **keys
        )

    return labelled


@pytest.mark.parametrize("cell", ["a|", "|a", "a|a", "A | a"])
def test_a_stray_bar_does_not_change_the_task(labelled, cell):
    dataset = labelled([cell, "b", "a", "b", "a"])
    assert (dataset.multilabel, dataset.table["label"].tolist()) == (False, list("ababa"))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("benign|malignant", "several classes"),
        ("bening", 'looks like "benign"'),
        ("Malig nant", 'looks like "malignant"'),
        ("#REF!", "missing value"),
        ("ask Tom", "this row alone"),
    ],
)
def test_one_odd_label_is_refused_with_its_line(labelled, cell, message):
    with pytest.raises(Refusal, match=f"line 22: .*{message}"):
        labelled(["benign", "malignant"] * 10 + [cell])


@pytest.mark.parametrize(
    "names",
    [("grade 1", "grade 2"), ("stage II", "stage III"), ("HER2+", "HER2-"), ("1.5", "15"), ("-1", "1")],
)
def test_a_rare_grade_is_no_misspelling(labelled, names):
    assert labelled([names[0]] * 5 + [names[1]]).classes == tuple(sorted(names))


def test_no_finding_is_no_class_among_findings(labelled):
    labels = ["a|b", "No Finding", "a", "b", "no_finding"]
    for keys in ({}, {"classes": ["a", "b"]}):
        dataset = labelled(labels, **keys)
        assert (dataset.classes, dataset.table["label"].tolist()) == (("a", "b"), ["a|b", "", "a", "b", ""])
    assert labelled(labels[:4], classes=["No Finding", "a", "b"]).labels([1]).tolist() == [
        [True, False, False]
    ]


def test_no_finding_is_a_class_where_each_image_has_one(labelled):
    dataset = labelled(["No Finding", "Pneumonia"] * 2)
    assert (dataset.classes, dataset.multilabel) == (("No Finding", "Pneumonia"), False)


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        (["1.0,0.0", "0,1.00e+00", "TRUE,", ",yes"], ["B", "A", "B", "A"]),
        (["1,1", "0,1", "0,0"], ["B|A", "A", ""]),
        (["1,0", "0,1", "0,0", ","], ["B", "A", "", ""]),
    ],
)
def test_class_columns_tell_the_task_by_their_values(labelled, rows, labels):
    dataset = labelled(rows, "B,A", columns={"label": ["B", "A"]})
    assert (dataset.classes, dataset.table["label"].tolist()) == (("B", "A"), labels)
    assert dataset.multilabel == ("" in labels)


@pytest.mark.parametrize(("row", "message"), [("0,0", "no class"), ("1,1", "several"), ("10,10", '"10"')])
def test_one_odd_row_of_class_columns_is_refused(labelled, row, message):
    with pytest.raises(Refusal, match=f"line 22: .*{message}"):
        labelled(["1,0", "0,1"] * 10 + [row], "a,b", columns={"label": ["a", "b"]})
