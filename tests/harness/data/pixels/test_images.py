import os
import shutil

import numpy as np
import pytest

from harness.data import Images
from harness.data.pixels import preparing
from harness.refusal import Refusal
from tests.harness.data.layouts import PATIENT, patch_image, write_dicom, write_image

SQUARES = [patch_image(n, n, 16, 16) for n in range(3)]


@pytest.fixture
def dataset(load, sheet, tmp_path):
    write_image(tmp_path / "a.bmp", SQUARES[0])
    write_image(tmp_path / "b.png", SQUARES[1])
    write_image(tmp_path / "mask.png", np.tri(16, dtype=np.uint8))
    return load("table", sheet("image,label,mask", "a.bmp,x,mask.png", "b.png,y,"))


def test_an_image_at_size_keeps_its_pixels_and_mask(dataset, prepared):
    cached = prepared(dataset)
    assert np.array_equal(cached.pixels([1, 0]), [SQUARES[1], SQUARES[0]])
    assert np.array_equal(cached.mask(0, 0), np.tri(16))
    assert cached.mask(1, 1) is None


def test_a_second_run_opens_no_image(dataset, prepared, monkeypatch):
    digests = prepared(dataset).digests([0, 1])
    monkeypatch.setattr(preparing, "read_image", None)
    monkeypatch.setattr(preparing, "check_header", None)
    assert prepared(dataset).digests([0, 1]) == digests


def test_checking_writes_nothing_and_knows_cached_digests(dataset, prepared, tmp_path):
    planned = Images(dataset, tmp_path / "run" / "cache")
    planned.check()
    assert not (tmp_path / "run").exists()
    assert len(set(planned.digests([0, 1]))) == 2
    digests = prepared(dataset).digests([0, 1])
    planned.check()
    assert planned.digests([0, 1]) == digests


def test_a_replaced_image_or_mask_is_noticed(dataset, prepared, tmp_path):
    before, status = prepared(dataset).digests([0]), (tmp_path / "a.bmp").stat()
    write_image(tmp_path / "a.bmp", SQUARES[2])
    if os.name == "posix":  # Elsewhere, nothing tells a copy of the same size and date.
        os.utime(tmp_path / "a.bmp", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert prepared(dataset).digests([0]) != before
    write_image(tmp_path / "mask.png", np.eye(16, dtype=np.uint8))
    assert np.array_equal(prepared(dataset).mask(0, 0), np.eye(16))


def test_another_size_in_the_same_folder_is_decoded_afresh(dataset, load, prepared, tmp_path):
    prepared(dataset)
    small = prepared(load("table", tmp_path / "labels.csv", size=8)).pixels([0])
    assert small.mean((0, 1, 2)) == pytest.approx(SQUARES[0].mean((0, 1)), abs=2)


@pytest.mark.parametrize("kept", [0, 10, 500])
def test_a_truncated_cache_is_filled_again(dataset, prepared, tmp_path, kept):
    prepared(dataset)
    for entry in (tmp_path / "run" / "cache").iterdir():
        os.truncate(entry, kept)
    assert np.array_equal(prepared(dataset).pixels([0, 1]), SQUARES[:2])


@pytest.mark.parametrize("position", [40, 500, -10], ids=["header", "pixels", "mask"])
def test_a_flipped_bit_in_the_cache_is_mended(dataset, prepared, tmp_path, position):
    digests = prepared(dataset).digests([0, 1])
    for entry in (tmp_path / "run" / "cache").iterdir():
        content = bytearray(entry.read_bytes())
        content[position] ^= 1
        entry.write_bytes(content)
    cached = prepared(dataset)
    assert cached.digests([0, 1]) == digests
    assert np.array_equal(cached.pixels([0, 1]), SQUARES[:2])
    assert np.array_equal(cached.mask(0, 0), np.tri(16))


def test_a_cache_deleted_during_a_run_never_gives_another_image(dataset, prepared, tmp_path):
    cached = prepared(dataset)
    shutil.rmtree(tmp_path / "run" / "cache")
    write_image(tmp_path / "a.bmp", SQUARES[2][:8])
    assert np.array_equal(cached.pixels([1]), SQUARES[1:2])
    with pytest.raises(Refusal, match="the image a is damaged or gone"):
        cached.pixels([0])


def test_one_picture_has_one_digest_in_any_format(dataset, prepared, tmp_path):
    write_image(tmp_path / "b.png", SQUARES[0])
    assert len(set(prepared(dataset).digests([0, 1]))) == 1


def test_missing_files_are_counted_and_the_first_is_named(load, sheet, pictures, tmp_path):
    pictures("a.png")
    file = sheet("image,label", "a.png,x", "img/b.png,y", "c.png,y", "d.png,y")
    with pytest.raises(Refusal, match=r"labels.csv, line 3: img/b.png does not exist \(and 2 more\)"):
        Images(load("table", file), tmp_path / "cache").check()


def test_files_of_a_split_that_is_not_needed_may_be_absent(load, sheet, pictures, prepared):
    pictures("a.png")
    dataset = load("table", sheet("image,label,split", "a.png,x,test", "b.png,y,train"))
    assert prepared(dataset, splits=["test"]).pixels([0]).any()


def test_a_broken_mask_is_refused_by_its_header(dataset, tmp_path):
    (tmp_path / "mask.png").write_text("<html>")
    with pytest.raises(Refusal, match=r"line 2: the mask mask.png is broken"):
        Images(dataset, tmp_path / "cache").check()


def test_an_image_cut_short_is_refused_with_its_row(dataset, prepared, tmp_path):
    os.truncate(tmp_path / "b.png", 200)
    with pytest.raises(Refusal, match=r"line 3: b.png cannot be read"):
        prepared(dataset)


def test_no_dicom_header_reaches_the_cache(dataset, prepared, tmp_path):
    assert PATIENT.encode() in write_dicom(tmp_path / "b.png", np.eye(16, dtype=np.uint16)).read_bytes()
    assert np.array_equal(prepared(dataset).pixels([1])[0, ..., 2], np.eye(16))
    assert not any(PATIENT.encode() in entry.read_bytes() for entry in (tmp_path / "run" / "cache").iterdir())


@pytest.fixture
def deep(load, sheet, tmp_path):
    """Flat 16-bit images with these values."""

    def deep(*values, **settings):
        for value in values:
            if not (file := tmp_path / f"v{value}.png").exists():
                write_image(file, np.full((16, 16), value, np.uint16))
        return load("table", sheet("image,label", *(f"v{value}.png,{value}" for value in values)), **settings)

    return deep


def test_a_dark_deep_image_is_not_brightened_unasked(deep, prepared):
    for _ in ("decoded", "cached"):
        with pytest.raises(Refusal, match=r"v1000 fit 10 bits and those of v4000 need 12.*bit_depth: 12"):
            prepared(deep(1000, 4000))
    for depth, white in [(12, [4095, 4095]), ("each", [1023, 4095]), ("16", [65535, 65535])]:
        pixels = prepared(deep(1000, 4000, bit_depth=depth)).pixels([0, 1])[:, 0, 0, 0]
        assert pixels == pytest.approx(np.divide([1000, 4000], white))


def test_planning_sees_mixed_depths_in_the_images_that_it_times(deep, tmp_path):
    (planned := Images(deep(1000, 4000), tmp_path / "cache")).check()
    with pytest.raises(Refusal, match="unclear which value is white"):
        planned.decoding_left()


def test_deep_images_that_agree_need_no_depth(deep, prepared):
    pixels = prepared(deep(0, 2000, 2001, 4000)).pixels(range(4))
    assert pixels.shape == (4, 16, 16, 3)
    assert pixels[:, 0, 0, 0] * 4095 == pytest.approx([0, 2000, 2001, 4000])


def test_deep_images_can_be_rounded_to_eight_bits(deep, prepared):
    assert prepared(deep(0, 2000, 4000, eight_bit=True)).pixels([0, 1, 2])[:, 0, 0, 0].tolist() == [
        0,
        125,
        249,
    ]


def test_deep_and_eight_bit_images_share_a_batch(dataset, prepared, tmp_path):
    write_image(tmp_path / "b.png", np.full((16, 16), 3000, np.uint16))
    pixels = prepared(dataset).pixels([0, 1])
    assert pixels == pytest.approx(np.stack([SQUARES[0] / 255, np.full((16, 16, 3), 3000 / 4095)]))


def test_values_beyond_the_given_depth_are_refused(deep, prepared):
    with pytest.raises(Refusal, match=r"v4096.png .* beyond 12 bits. Raise `dataset.bit_depth`"):
        prepared(deep(4095, 4096, bit_depth=12))
