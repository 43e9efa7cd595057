import os
import tracemalloc
from pathlib import Path

import nibabel
import numpy as np
import pytest
from monai import transforms
from pydicom import dcmread
from pydicom.dataset import Dataset

from harness.data import Images
from harness.refusal import Refusal
from tests.harness.data.layouts import write_dicom, write_image
from tests.harness.data.volumes import OBLIQUE, SHAPE, STRAIGHT, scan, write_nifti, write_series

VALUES, LABELS = scan()
CT = {"low": -1000, "high": 3000}
WINDOWED = (VALUES + 1000) / 4000
CLASSES = ["background", "left", "right"]


@pytest.fixture
def read(load, prepared, sheet):
    """The images of a table with this one scan."""

    def read(image="a.nii.gz", mask="", **keys):
        table = sheet("image,label,mask", f"{image},left,{mask}")
        return prepared(load("table", table, **{"size": SHAPE, "classes": CLASSES} | keys))

    return read


def as_the_network_gets_it(images):
    black, white = images.dataset.value_range
    return np.moveaxis(black + (white - black) * images.pixels([0])[0], -1, 0)


@pytest.mark.parametrize("affine", [STRAIGHT, OBLIQUE], ids=["straight", "oblique"])
@pytest.mark.parametrize(
    ("axes", "mask_axes"), [("RAS", "LPS"), ("LPS", "LPS"), ("SLA", "PIR"), ("PIL", "RAS")]
)
def test_a_scan_and_its_mask_are_the_same_however_they_are_stored(tmp_path, read, affine, axes, mask_axes):
    write_nifti(tmp_path / "a.nii.gz", VALUES, affine, axes)
    write_nifti(tmp_path / "m.nii", LABELS, affine, mask_axes)
    images = read(mask="m.nii", intensity=CT, task="segmentation")
    assert np.allclose(images.pixels([0])[0, ..., 0], WINDOWED)
    assert np.array_equal(images.label_mask(0), LABELS)
    assert np.allclose(images.placement(0).affine, affine, atol=1e-4)


@pytest.mark.parametrize("affine", [STRAIGHT, OBLIQUE], ids=["straight", "oblique"])
def test_a_series_is_its_nifti_twin(tmp_path, read, affine):
    write_series(tmp_path / "ct", VALUES, affine)
    (tmp_path / "ct" / "notes.txt").write_text("no slice")
    write_nifti(tmp_path / "m.nii", LABELS, affine, "LAS")
    images = read("ct", "m.nii", intensity=CT)
    assert np.allclose(images.pixels([0])[0, ..., 0], WINDOWED)
    assert np.array_equal(images.mask(0, 1), LABELS > 0)
    assert np.allclose(images.placement(0).affine, affine, atol=1e-3)


def test_a_series_reversed_is_its_slices_stacked(tmp_path, read):
    slices = [dcmread(file) for file in write_series(tmp_path / "ct", VALUES)]
    stacked = np.stack([one.pixel_array + float(one.RescaleIntercept) for one in slices])
    images = read("ct", size=SHAPE[::-1], orientation="reversed", intensity=CT | {"to": [-1000, 3000]})
    assert np.allclose(as_the_network_gets_it(images)[0], stacked, atol=1e-3)


def test_an_enhanced_file_is_its_series(tmp_path, read):
    def item(source, *tags):
        one = Dataset()
        one.update({tag: source[tag].value for tag in tags})
        return [one]

    slices, groups = [dcmread(file) for file in write_series(tmp_path / "ct", VALUES)[::-1]], []
    for one in slices:
        groups.append(group := Dataset())
        group.PlanePositionSequence = item(one, "ImagePositionPatient")
        group.PixelValueTransformationSequence = item(one, "RescaleSlope", "RescaleIntercept")
    (shared := Dataset()).PlaneOrientationSequence = item(one, "ImageOrientationPatient")
    shared.PixelMeasuresSequence = item(one, "PixelSpacing")
    tags = {"PerFrameFunctionalGroupsSequence": groups, "SharedFunctionalGroupsSequence": [shared]}
    write_dicom(tmp_path / "a.dcm", np.stack([one.pixel_array for one in slices]), **tags)
    assert np.allclose(read("a.dcm", intensity=CT).pixels([0])[0, ..., 0], WINDOWED)


def moved(file, millimetres):
    one = dcmread(file)
    one.ImagePositionPatient[2] += millimetres
    one.save_as(file)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda files: files[5].unlink(), "ct lacks a slice: {4} and {6} are 5 mm apart, not 2.5"),
        (lambda files: moved(files[5], 2.5), "ct has two slices in one place"),
        (lambda files: moved(files[5], 1), "ct has unevenly spaced slices: {5} lies 1 mm off"),
        (lambda files: os.truncate(files[0], 400), "ct cannot be read: {0} is broken"),
        (
            lambda files: os.truncate(files[2], files[2].stat().st_size - 9),
            "ct cannot be read: {2} is broken",
        ),
        (lambda files: [file.unlink() for file in files[1:]], "ct holds one slice"),
        (
            lambda files: write_series(files[0].parent, VALUES[..., :2], SeriesInstanceUID="9"),
            "several series",
        ),
        (lambda files: write_series(files[0].parent, VALUES[..., :2], OBLIQUE), "spacings or directions"),
        (
            lambda files: write_dicom(files[3], np.eye(9, dtype=np.uint16)),
            "does not give the position.* of {3}",
        ),
    ],
)
def test_a_series_that_is_no_regular_grid_is_refused_by_name(tmp_path, read, damage, message):
    files = write_series(tmp_path / "ct", VALUES)
    read("ct")  # The cache must not hide it.
    damage(files)
    with pytest.raises(Refusal, match="line 2: .*" + message.format(*(file.name for file in files))):
        read("ct")


@pytest.mark.parametrize(
    ("labels", "affine", "message"),
    [
        (LABELS[:-1], STRAIGHT, "has 19×26×14 voxels, and its scan 20×26×14"),
        (LABELS, STRAIGHT + np.eye(4, k=3) / 2, "lies up to 0.5 voxels off its scan"),
        (LABELS, np.eye(4), "lies up to .* voxels off its scan"),
        (LABELS, STRAIGHT @ np.diag([-1, 1, 1, 1]), "lies up to 19.0 voxels off its scan"),
        (LABELS, None, "does not say where its axes point, and its scan does"),
        (np.stack([LABELS] * 2, -1), STRAIGHT, "has 2 channels"),
        (VALUES, STRAIGHT, "has values from -1000 to"),
        (np.where(LABELS == 2, 255, LABELS), STRAIGHT, "has other labels beside 255"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused_by_name(tmp_path, read, labels, affine, message):
    write_nifti(tmp_path / "a.nii.gz", VALUES)
    nibabel.Nifti1Image(labels, affine).to_filename(tmp_path / "m.nii")
    with pytest.raises(Refusal, match=f"line 2: the mask m.nii {message}"):
        read(mask="m.nii")


def test_mask_values_pick_and_number_labels(tmp_path, read):
    write_nifti(tmp_path / "a.nii.gz", VALUES)
    write_nifti(tmp_path / "m.nii", LABELS * np.float32(2))
    assert np.array_equal(read(mask="m.nii", mask_values=4).mask(0, 1), LABELS == 2)
    labels = read(mask="m.nii", mask_values=[4, 2], task="segmentation").label_mask(0)
    assert np.array_equal(labels, np.array([0, 2, 1])[LABELS])


def test_a_scan_without_an_orientation_is_read_only_as_stored(tmp_path, read):
    nibabel.Nifti1Image(VALUES, None).to_filename(tmp_path / "a.nii.gz")
    with pytest.raises(Refusal, match=r"a\.nii\.gz does not say where its axes point"):
        read()
    assert np.allclose(read(orientation="stored", intensity=CT).pixels([0])[0, ..., 0], WINDOWED)


def test_too_many_voxels_are_refused_from_the_header(tmp_path, read):
    header = nibabel.Nifti1Image(VALUES, STRAIGHT).header
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(Refusal, match="has 2000×2000×2000 voxels, and the limit is 268,435,456"):
        read("a.nii")


@pytest.mark.parametrize(
    ("keys", "steps"),
    [
        ({}, [transforms.ScaleIntensity()]),
        ({"intensity": "zscore"}, [transforms.NormalizeIntensity(channel_wise=True)]),
        ({"intensity": "zscore_nonzero"}, [transforms.NormalizeIntensity(nonzero=True, channel_wise=True)]),
        ({"intensity": {"level": 40, "width": 400}}, [transforms.ScaleIntensityRange(-160, 240, 0, 1, True)]),
        (
            {"intensity": {"percentiles": [2, 99], "to": [-1, 1]}},
            [transforms.ScaleIntensityRangePercentiles(2, 99, -1, 1, clip=True)],
        ),
        (
            {"intensity": "zscore", "resize": "keep", "size": [15, 31, 12]},
            [transforms.NormalizeIntensity(), transforms.ResizeWithPadOrCrop((15, 31, 12))],
        ),
        (
            {"interpolation": "area", "size": [9, 30, 8]},
            [transforms.ScaleIntensity(), transforms.Resize((9, 30, 8))],
        ),
        (
            {"interpolation": "linear", "size": [9, 30, 8], "orientation": "SPL"},
            [transforms.ScaleIntensity(), transforms.Resize((9, 30, 8), mode="trilinear")],
        ),
        ({"orientation": "stored", "size": [26, 14, 20]}, [transforms.ScaleIntensity()]),
    ],
)
def test_the_network_gets_what_monai_would_give_it(tmp_path, read, keys, steps):
    file = write_nifti(tmp_path / "a.nii.gz", VALUES * (VALUES > -700), OBLIQUE, "PIR")
    axes = keys.get("orientation", "RAS")
    turn = [transforms.Orientation(axes, labels=None)] * (axes != "stored")
    expected = transforms.Compose([transforms.LoadImage(ensure_channel_first=True), *turn, *steps])(file)
    assert np.allclose(as_the_network_gets_it(read(**keys)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("keys", "sides"),
    [
        ({"spacing": 0.5, "size": [48, 48, 72]}, [8, 9.6, 20]),  # The finding is 4×4.8×10 mm.
        ({"resize": "pad", "size": [70, 70, 70]}, [8, 9.6, 20]),
        ({"resize": "stretch", "size": [10, 13, 28]}, [2, 3, 8]),
    ],
)
def test_spacing_decides_proportions(tmp_path, read, keys, sides):
    write_nifti(tmp_path / "a.nii.gz", LABELS.clip(0, 1), axes="SAL")
    images = read(mask="a.nii.gz", **keys)
    mask, brightness = images.mask(0, 1), images.pixels([0])[0, ..., 0]
    assert np.ptp(np.argwhere(mask), axis=0) + 1 == pytest.approx(sides, abs=0.9)
    assert mask[brightness > 0.8].all()
    assert not mask[brightness < 0.1].any()


def test_channels_come_from_a_fourth_axis_or_from_windows(tmp_path, read):
    write_nifti(tmp_path / "a.nii.gz", np.stack([VALUES, -VALUES, 0 * VALUES, 3 * VALUES], -1))
    spanned = (VALUES - VALUES.min()) / np.ptp(VALUES)
    assert np.allclose(
        read().pixels([0])[0], np.stack([spanned, 1 - spanned, 0 * spanned, spanned], -1), atol=1e-6
    )
    write_nifti(tmp_path / "a.nii.gz", VALUES)
    pixels = read(intensity=[CT, {"low": 0, "high": 100}]).pixels([0])[0]
    assert np.allclose(pixels, np.stack([WINDOWED, (VALUES / 100).clip(0, 1)], -1))


def test_a_ct_slice_takes_a_window_in_place_of_its_own(tmp_path, read):
    stored = np.tile(np.array([0, 864, 1064, 1164, 4000], np.uint16), (8, 2))
    write_dicom(tmp_path / "a.dcm", stored, RescaleIntercept=-1024, WindowCenter=0, WindowWidth=9)
    pixels = read("a.dcm", size=[8, 10], intensity={"level": 40, "width": 400}).pixels([0])
    assert pixels[0, 0, :5, 2] == pytest.approx([0, 0, 0.5, 0.75, 1])


def test_arrays_have_any_number_of_channels(tmp_path, read):
    values = np.random.default_rng(0).random((8, 12, 9), np.float32)
    np.save(tmp_path / "a.npy", values[..., :5])
    write_image(tmp_path / "m.png", np.tri(8, 12, dtype=np.uint8))
    images = read("a.npy", "m.png", size=[8, 12])
    assert np.array_equal(images.pixels([0])[0], values[..., :5])
    assert np.array_equal(images.mask(0, 1), np.tri(8, 12))
    np.savez(tmp_path / "a.npz", values)
    assert np.array_equal(read("a.npz", size=[8, 12], channels=9).pixels([0])[0], values)
    assert np.array_equal(read("a.npz", size=[8, 12, 9]).pixels([0])[0, ..., 0], values)


def test_an_arrays_scaling_is_stated_and_a_window_passes_its_values_on(tmp_path, read):
    np.save(tmp_path / "a.npy", VALUES / 100)
    assert "is scaled from its lowest value to its highest" in read("a.npy").dataset.notes[-1]
    images = read("a.npy", intensity={"low": -30, "high": 30, "to": [-30, 30]})
    assert np.allclose(as_the_network_gets_it(images)[0], VALUES / 100, atol=1e-5)
    assert not any("scaled" in note for note in images.dataset.notes)


def test_scans_must_agree_in_their_channels(tmp_path, load, sheet):
    write_nifti(tmp_path / "a.nii", VALUES)
    write_nifti(tmp_path / "b.nii", np.stack([VALUES] * 2, -1))
    with pytest.raises(Refusal, match=r"line 3: b.nii has 2 channel\(s\), and the data set 1"):
        Images(load("table", sheet("image,label", "a,x", "b,y"), size=SHAPE), tmp_path / "cache").check()


def test_an_archive_of_volumes_is_not_held_in_memory(tmp_path, load, prepared):
    volumes = np.zeros((120, 64, 64, 64), np.uint8)
    volumes[:, 8:40, 16:24, 32:] = 100 + np.arange(120)[:, None, None, None]
    arrays = {"test_images": volumes, "test_labels": np.arange(120) % 2, "test_masks": volumes > 0}
    np.savez(tmp_path / "organmnist3d.npz", **arrays)
    dataset = load("medmnist", tmp_path, size=[8, 8, 8], interpolation="box")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("harness.data.pixels.images.THREADS", 1)
        tracemalloc.start()
        images, peak = prepared(dataset), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < volumes.nbytes / 4
    assert np.array_equal(images.pixels([0, 119])[..., 0], volumes[[0, 119], ::8, ::8, ::8])
    assert np.array_equal(images.mask(7, 1), volumes[7, ::8, ::8, ::8] > 0)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"size": [300, 300, 300]}, "27,000,000 voxels, and the limit is 16,777,216"),
        ({"size": [8, 8, 8, 8]}, r"give one side, \[H, W\] or \[D, H, W\]"),
        ({"size": 16, "spacing": 1}, "need a `size` of"),
        ({"spacing": [1, 2]}, "one number or three"),
        ({"orientation": "RAL"}, "such as RAS"),
        ({"intensity": [40, 400]}, "windows such as"),
        ({"intensity": {"low": 0, "width": 4}}, "give `low` and `high`, or"),
        ({"intensity": {"low": 400, "high": 40}}, "from its lower value"),
    ],
)
def test_unclear_keys_are_refused(load, keys, message):
    with pytest.raises(ValueError, match=message):
        load("phantoms", **{"size": SHAPE} | keys)


def test_a_box_on_a_volume_is_refused(load, sheet):
    table = sheet("image,label,x,y,width,height", "a.nii,x,1,1,4,4", "b.nii,y,,,,")
    with pytest.raises(Refusal, match="line 2: boxes and run lengths are read for 2D image files"):
        load("table", table, size=SHAPE)


def test_an_archive_holds_values_or_label_masks(tmp_path, load, prepared):
    np.savez(tmp_path / "a.npz", test_images=[VALUES, VALUES], test_labels=[2.5, -1], test_masks=[LABELS] * 2)
    assert load("medmnist", tmp_path, size=SHAPE, task="regression").values([0, 1]).tolist() == [2.5, -1]
    dataset = load("medmnist", tmp_path, size=SHAPE, task="segmentation", classes=CLASSES)
    assert np.array_equal(prepared(dataset).label_mask(1), LABELS)


def test_a_pictures_labels_are_numbered_or_refused(tmp_path, read):
    labels, keys = LABELS[..., 9], {"size": SHAPE[:2], "task": "segmentation"}
    write_image(tmp_path / "a.png", labels)
    write_image(tmp_path / "m.png", np.kron(labels, np.ones((3, 3), np.uint8)))
    assert np.array_equal(read("a.png", "m.png", **keys).label_mask(0), labels)
    write_image(tmp_path / "m.png", np.kron(labels * 127, np.ones((3, 3), np.uint8)))
    with pytest.raises(Refusal, match="unclear which class each is"):
        read("a.png", "m.png", **keys)
    assert np.array_equal(read("a.png", "m.png", mask_values=[127, 254], **keys).label_mask(0), labels)


def test_folders_of_images_and_labels(tmp_path, load):
    for name in ("imagesTr/a_0000", "imagesTr/b_0000", "imagesTs/c_0000", "labelsTr/a", "labelsTr/b"):
        write_nifti(tmp_path / f"{name}.nii.gz", LABELS if "labels" in name else VALUES)
    dataset = load("folder", tmp_path, size=SHAPE, task="regression", label="mask_ml", mask_values=2)
    assert [Path(mask).name for (mask,) in dataset.table["mask"]] == ["a.nii.gz", "b.nii.gz"]
    assert dataset.values([0, 1]) == pytest.approx([2 * 4.8 * 10 / 1000] * 2)
    with pytest.raises(Refusal, match=r"Set `dataset\.task: segmentation`"):
        load("folder", tmp_path, size=SHAPE)
    (tmp_path / "labelsTr" / "b.nii.gz").unlink()
    with pytest.raises(Refusal, match=r"imagesTr/b_0000\.nii\.gz has no mask"):
        load("folder", tmp_path, size=SHAPE, task="segmentation")


def test_series_in_class_folders(tmp_path, load, prepared):
    for seed, name in enumerate(["ill/one", "well/two"]):
        write_series(tmp_path / "data" / name, scan(seed)[0])
    write_nifti(tmp_path / "data" / "ill" / "one_mask.nii.gz", LABELS)
    dataset = load("folder", tmp_path / "data", size=SHAPE)
    assert dataset.table[["image", "label"]].to_numpy().tolist() == [["one", "ill"], ["two", "well"]]
    assert np.array_equal(prepared(dataset).mask(0, 0), LABELS > 0)
