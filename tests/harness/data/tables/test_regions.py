import numpy as np
import pytest
from PIL import Image

from adapters.options import OptionError
from harness.data.tables.regions import RunLengths
from harness.refusal import Refusal


@pytest.fixture
def marked(load, sheet, tmp_path):
    """Load a table with these columns for images of 200×100, after one image without a region."""

    def marked(headings, *rows, **keys):
        for n in range(len(rows) + 1):
            Image.new("L", (200, 100), n).save(tmp_path / f"{n}.png")
        lines = [f"{n}.png,b,{row}" for n, row in enumerate(rows, start=1)]
        return load("table", sheet(f"image,label,{headings}", "0.png,a", *lines), **keys)

    return marked


@pytest.mark.parametrize(
    ("headings", "row", "keys"),
    [
        ("x,y,width,height", "100,20,50,40", {}),
        ("bbox_xmin,bbox_ymin,bbox_xmax,bbox_ymax", "100,20,150,60", {}),
        ("y1,x1,y2,x2", "20,100,60,150", {}),
        ("x_center,y_center,w,h", "0.625,0.4,0.25,0.4", {"drawn_on": [1, 1]}),
        ("x,y,w,h", "500,200,250,400", {"drawn_on": [1000, 1000]}),
        ("a,b,c,d", "100,20,150,60", {"columns": {"boxes": list("abcd")}, "box_format": "corners"}),
    ],
)
def test_one_box_in_many_notations(marked, headings, row, keys):
    none, ((label, *edges),) = marked(headings, row, **keys).table["boxes"]
    assert (none, label, edges) == ((), "b", pytest.approx([100, 20, 150, 60]))


@pytest.mark.parametrize(
    ("headings", "rows", "message"),
    [
        ("x,y,w,h", ["0.5,0.2,0.25,0.4"], "line 3: .*fractions"),
        ("x,y,w,h", ["500,200,250,400"], "line 3: .*outside its image of 200×100"),
        ("x,y,w,h", ["100,20,150,60"], "line 3: .*outside"),
        ("x1,y1,x2,y2", ["100,20,50,40"], "line 3: read as corners.*no area"),
        ("x,y,w,h", ["100,20,,40"], "line 3: a box needs four numbers"),
        ("x,y,w,h", [f"{9 * n},{4 * n},5,5" for n in range(10)], "top left quarter"),
        ("rle", ["30000 5"], "line 3: .*reach pixel 30,004 of an image of 20,000"),
        ("rle", ["3 5 9 1", "3 5 9 1", "30 5 9"], "line 5: .*not pairs"),
        ("rle", ["3 5 9 1", "3 5 19 1", "30 5 9 2"], "line 5: .*out of order"),
        ("rle", [f"{100 * n} 5" for n in range(1, 11)], "left quarter"),
    ],
)
def test_regions_in_the_wrong_units_are_refused(marked, headings, rows, message):
    with pytest.raises(Refusal, match=message):
        marked(headings, *rows)


def test_corners_that_are_headed_as_sizes_need_a_key(marked):
    rows = [f"{60 + n},{30 + n},{80 + n},{45 + n}" for n in range(10)]
    with pytest.raises(OptionError, match="corners"):
        marked("x,y,w,h", *rows)
    assert marked("x,y,w,h", *rows, box_format="corners", drawn_on="image").table["boxes"][1] == (
        ("b", 60, 30, 80, 45),
    )


def test_columns_that_are_no_boxes_can_stay_subgroups(marked):
    assert marked("x,y,w,h", "9000,9000,256,256", columns={"boxes": []}).subgroups == tuple("xywh")


@pytest.mark.parametrize("seed", range(5))
def test_run_lengths_give_back_the_mask_that_they_encode(seed):
    mask = np.random.default_rng(seed).random((5, 8)) < 0.4
    changes = np.flatnonzero(np.diff(np.r_[0, mask.ravel(order="F"), 0]))
    steps = np.diff(np.r_[0, changes])
    absolute = np.column_stack([changes[::2] + 1, steps[1::2]]).ravel()
    for numbers, relative in ((absolute, False), (steps, True)):
        assert np.array_equal(RunLengths("", " ".join(map(str, numbers)), relative, (8, 5)).decoded(), mask)


def test_rows_of_one_image_join_their_findings_but_not_0_and_1(load, sheet):
    header = "image,label,reader,x,y,w,h"
    table = load("table", sheet(header, "a,x,r1,1,1,2,2", "a,y,r2,3,3,2,2", "b,No finding,r1")).table
    assert table[["label", "reader"]].to_numpy().tolist() == [["x|y", ""], ["", "r1"]]
    assert table["boxes"][0] == (("x", 1, 1, 3, 3), ("y", 3, 3, 5, 5))
    with pytest.raises(Refusal, match="line 2: a has the label 0"):
        load("table", sheet(header, "a,0,r1", "a,1,r1,3,3,2,2", "b,0,r1"))
