import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from harness.data import Images
from harness.refusal import Refusal


def patients(seed, count=300):
    """Rows of patients with one to four images each, in classes of unequal size."""
    random = np.random.default_rng(seed)
    owners = np.repeat(np.arange(count), random.integers(1, 5, count))
    labels = random.choice(list("abc"), len(owners), p=[0.7, 0.2, 0.1])
    return [f"{n}.png,{label},p{owner}" for n, (label, owner) in enumerate(zip(labels, owners, strict=True))]


def splits(dataset):
    return dataset.table.set_index("image")["split"].to_dict()


@pytest.mark.parametrize("seed", range(5))
def test_splits_are_grouped_stratified_and_blind_to_row_order(load, sheet, seed):
    rows = patients(seed)
    dataset = load("table", sheet("image,label,group", *rows), trains=True, seed=seed)
    assert dataset.table.groupby("group")["split"].nunique().max() == 1
    shares = pd.crosstab(dataset.table["label"], dataset.table["split"], normalize="index")
    assert shares["test"].tolist() == pytest.approx([0.2] * 3, abs=0.03)
    assert shares["val"].tolist() == pytest.approx([0.08] * 3, abs=0.03)
    backwards = sheet("image,label,group", *reversed(rows))
    assert splits(load("table", backwards, trains=True, seed=seed)) == splits(dataset)
    assert splits(load("table", backwards, trains=True, seed=seed + 1)) != splits(dataset)


def test_a_class_of_three_reaches_every_split_and_a_class_of_one_is_learnt(load, sheet):
    rows = [f"{n}.png,{label}" for n, label in enumerate("a" * 30 + "bbbc")]
    found = (
        load("table", sheet("image,label", *rows), trains=True).table.groupby("label")["split"].agg(sorted)
    )
    assert (found["b"], found["c"]) == (["test", "train", "val"], ["train"])


def test_without_training_all_rows_are_test(load, sheet):
    assert set(splits(load("table", sheet("image,label,group", *patients(0)))).values()) == {"test"}


def test_a_given_split_lends_a_tenth_of_training_to_validation(load, sheet):
    rows = [f"{n}.png,{n % 2},{'train' if n < 100 else 'test'}" for n in range(106)]
    dataset = load("table", sheet("image,label,split", *rows), trains=True)
    assert (len(dataset.rows("val")), dataset.rows("test").tolist()) == (10, list(range(100, 106)))


def test_a_fresh_split_is_the_same_whether_or_not_a_model_trains(load, sheet):
    rows = [f"{n}.png,{n % 2},{'train' if n < 100 else 'test'}" for n in range(106)]
    file = sheet("image,label,split", *rows)
    trained = splits(load("table", file, split="grouped", trains=True))
    assert set(trained) == set(map(str, range(100)))
    assert splits(load("table", file, split="grouped")) == trained


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["a,x,test", "b,y,test"], "train split is empty"),
        (["a,x,train", "b,y,train", "c,y,test"], "val split is empty"),
        (["a,x,train", "b,y,val", "c,y,test"], "same label"),
        (["a,x,train", "b,y,", "c,y,test"], "line 3: the split is empty"),
    ],
)
def test_splits_that_cannot_train_a_model_are_refused(load, sheet, rows, message):
    with pytest.raises(Refusal, match=message):
        load("table", sheet("image,label,split", *rows), trains=True)


@pytest.mark.parametrize("side", ["train", "val"])
def test_a_group_on_both_sides_is_refused_unless_accepted(load, sheet, side):
    file = sheet("image,label,split,group", f"a.png,x,{side},p1", "b.png,y,test,p2", "c.png,y,test,p1")
    with pytest.raises(Refusal, match=f'line 4: the group "p1" is in both test and {side}'):
        load("table", file, accept_leaks=["file"])
    assert len(load("table", file, accept_leaks=["group"]).rows("test")) == 2


def test_a_file_on_both_sides_is_refused_unless_accepted(load, sheet, pictures, prepared, tmp_path):
    shutil.copy(pictures("a.png", "b.png")[0], tmp_path / "c.png")
    file = sheet("image,label,split", "a.png,x,train", "b.png,y,test", "c.png,x,test")
    with pytest.raises(Refusal, match="line 4: the test image c is identical to a in train"):
        Images(load("table", file, accept_leaks=["group"]), tmp_path / "cache", splits=["test"]).check()
    assert len(set(prepared(load("table", file, accept_leaks=["file"])).digests([0, 1, 2]))) == 2


def test_a_picture_on_both_sides_in_two_formats_is_refused(load, sheet, pictures, prepared, tmp_path):
    with Image.open(pictures("a.png")[0]) as image:
        image.save(tmp_path / "b.bmp")
    with pytest.raises(Refusal, match="b is identical to a"):
        prepared(load("table", sheet("image,label,split", "a.png,x,train", "b.bmp,y,test")))


def test_files_that_differ_in_one_pixel_are_no_leak(load, sheet, prepared, tmp_path):
    image = Image.new("RGB", (64, 64))
    image.save(tmp_path / "a.bmp")
    image.putpixel((0, 0), (255, 0, 0))
    image.save(tmp_path / "b.bmp")
    images = prepared(load("table", sheet("image,label,split", "a.bmp,x,train", "b.bmp,y,test")))
    assert len(set(images.digests([0, 1]))) == 2


def test_our_own_split_keeps_copies_of_a_file_together(load, sheet, pictures):
    for file in pictures(*(f"{n}.png" for n in range(30))):
        shutil.copy(file, file.with_stem(f"{file.stem}_copy"))
    rows = [f"{n}{ending}.png,{n % 2}" for n in range(30) for ending in ("", "_copy")]
    found = splits(load("table", sheet("image,label", *rows), trains=True))
    assert all(found[str(n)] == found[f"{n}_copy"] for n in range(30))
