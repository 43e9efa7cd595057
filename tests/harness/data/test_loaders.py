import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression

from adapters.options import OptionError
from harness.data.loaders.phantoms import phantom
from harness.refusal import Refusal
from tests.harness.data import layouts


def by_image(dataset, column):
    return dataset.table.set_index("image")[column].to_dict()


@pytest.mark.parametrize("number", range(5))
def test_a_phantoms_class_shows_only_inside_its_mask(number):
    (first, mask), (second, same_mask) = phantom(number, 0, 32), phantom(number, 1, 32)
    differs = (first != second).any(axis=2)
    assert np.array_equal(mask, same_mask)
    assert not differs[~mask].any()
    assert differs[mask].mean() > 0.5


def test_phantoms_are_told_apart_at_32_pixels_by_their_colours_alone(load, prepared):
    dataset = load("phantoms", images=120, size=32, trains=True)
    colours = prepared(dataset).pixels(range(120)).reshape(120, -1, 3) // 64 @ [16, 4, 1]
    counts = np.log1p([np.bincount(image, minlength=64) for image in colours])
    labels, train, test = dataset.labels(range(120)).argmax(1), dataset.rows("train"), dataset.rows("test")
    model = LogisticRegression(max_iter=500).fit(counts[train], labels[train])
    assert model.score(counts[test], labels[test]) > 0.9


def test_folders_name_classes_and_splits_among_stray_files(load, pictures, tmp_path):
    pictures("Train/cat/1.png", "Train/dog/deep/2.JPG", "valid/cat/3.png", "test/dog/1.png", ".cache/x/4.png")
    for stray in (".DS_Store", "test/dog/._1.png", "test/dog/Thumbs.db", "LICENSE.txt", "test/LICENSE"):
        (tmp_path / stray).write_text("not an image")
    layouts.write_dicom(tmp_path / "test" / "cat" / "IM0001", np.eye(4, dtype=np.uint16))
    dataset = load("folder", tmp_path)
    assert dataset.table[["image", "split", "label"]].to_numpy().tolist() == [
        ["Train/cat/1.png", "train", "cat"],
        ["2", "train", "dog"],
        ["IM0001", "test", "cat"],
        ["test/dog/1.png", "test", "dog"],
        ["3", "val", "cat"],
    ]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["cat/1.png", "2.png"], "2.png is not in a class folder"),
        (["train/cat/1.png", "test/2.png"], "test/2.png is not in <split>/<class>/"),
        (["train/cat/1.png", "holdout/cat/2.png"], "holdout/cat/2.png is not in <split>/<class>/"),
        (["cat/train/1.png", "dog/test/2.png"], "split below another folder"),
    ],
)
def test_an_image_out_of_place_is_refused(load, pictures, tmp_path, names, message):
    pictures(*names)
    with pytest.raises(Refusal, match=message):
        load("folder", tmp_path)


def test_a_volume_in_a_class_folder_is_refused_and_not_skipped(load, pictures, prepared, tmp_path):
    pictures("cat/1.png", "dog/2.png")
    (tmp_path / "dog" / "3.nii.gz").write_bytes(b"volume")
    with pytest.raises(Refusal, match=r"dog/3.nii.gz is a volume"):
        prepared(load("folder", tmp_path))


@pytest.mark.parametrize(
    "name", ["isic2018", "aptos2019", "herlev", "vindr_cxr", "covidx", "imagenet", "folder"]
)
@pytest.mark.parametrize("root", [None, "."], ids=["no folder", "empty folder"])
def test_absent_data_says_how_to_get_it(load, tmp_path, monkeypatch, name, root):
    monkeypatch.chdir(tmp_path)
    way = f"harness fetch {name}" if name in ("isic2018", "herlev") else "Expected layout"
    with pytest.raises(Refusal, match=f"{way}.*--data DIR.*harness run demo"):
        load(name, root)


def test_isic_keeps_its_official_splits_and_class_order(load, prepared, tmp_path):
    for part, numbers in {"Training": range(14), "Validation": [14], "Test": [15, 16]}.items():
        layouts.write_isic_part(tmp_path, part, numbers)
    dataset = load("isic2018", tmp_path, trains=True)
    assert dataset.table["split"].tolist() == ["train"] * 14 + ["val", "test", "test"]
    assert dataset.labels(range(17)).argmax(1).tolist() == [n % 7 for n in range(17)]
    assert prepared(dataset).pixels([16]).any()


def test_isic_is_split_afresh_only_when_its_lesions_are_known(load, tmp_path):
    layouts.write_isic_part(tmp_path, "Training", range(42))
    with pytest.raises(Refusal, match="LesionGroupings"):
        load("isic2018", tmp_path, split="grouped")
    lesions = [["image", "lesion_id"], *([f"ISIC_{n:07}", f"HAM_{n % 21}"] for n in range(42))]
    layouts.write_csv(tmp_path / "ISIC2018_Task3_Training_LesionGroupings.csv", lesions)
    splits = load("isic2018", tmp_path, split="grouped").table["split"].tolist()
    assert splits[:21] == splits[21:]


@pytest.mark.parametrize("metadata", ["HAM10000_metadata.csv", "HAM10000_metadata.tab", "HAM10000_metadata"])
def test_ham10000_is_split_by_lesion(load, prepared, tmp_path, metadata):
    dataset = load("isic2018", layouts.write_ham10000(tmp_path, 42, metadata), trains=True)
    assert (
        dataset.table.groupby("group")["split"].agg(["nunique", "size"]).to_numpy().tolist() == [[1, 2]] * 21
    )
    assert dataset.table["label"][:7].tolist() == layouts.ISIC_CLASSES
    assert set(dataset.subgroups) == {"age", "sex", "localization"}
    assert prepared(dataset).pixels([41]).any()


def test_ham10000_takes_dataverses_test_set(load, pictures, tmp_path):
    layouts.write_ham10000(tmp_path, 7)
    pictures("ISIC2018_Task3_Test_Images/ISIC_0034524.jpg")
    rows = [["lesion_id", "image_id", "dx"], ["HAMTEST_0", "ISIC_0034524", "nv"]]
    layouts.write_csv(tmp_path / "ISIC2018_Task3_Test_GroundTruth.csv", rows)
    test = load("isic2018", tmp_path).table.query("split == 'test'")
    assert test[["label", "group", "file"]].to_numpy().tolist() == [
        ["NV", "HAMTEST_0", str(tmp_path / "ISIC2018_Task3_Test_Images" / "ISIC_0034524.jpg")]
    ]


def test_aptos_ids_stay_text(load, prepared, tmp_path):
    dataset = load("aptos2019", layouts.write_aptos(tmp_path, 15), trains=True)
    assert by_image(dataset, "label")["123456792e10"] == "3"
    assert prepared(dataset).pixels(dataset.rows("test")).shape == (5, 16, 16, 3)


@pytest.mark.parametrize("below", ["", "val"])
def test_imagenet_keeps_each_class_at_its_place_among_the_thousand(load, tmp_path, below):
    dataset = load("imagenet", layouts.write_imagenet(tmp_path, 4) / below)
    assert (len(dataset.classes), dataset.sizing.resize) == (1000, "crop")
    assert dataset.labels(dataset.rows("test")).argmax(1).tolist() == [0, 1, 207, 999]


@pytest.mark.parametrize(("edition", "classes", "tests"), [("physionet", 22, 2), ("kaggle", 14, 8)])
def test_vindr_takes_the_majority_and_the_targets_boxes(load, prepared, tmp_path, edition, classes, tests):
    dataset = load("vindr_cxr", layouts.write_vindr(tmp_path, 8, edition), size=32)
    assert (len(dataset.classes), len(dataset.rows("test")), dataset.multilabel) == (classes, tests, True)
    assert (
        dataset.table["label"].tolist()
        == ["Cardiomegaly", "Pneumothorax", "Cardiomegaly|Pneumothorax", ""] * 2
    )
    images, heart, air = prepared(dataset), *map(dataset.classes.index, ["Cardiomegaly", "Pneumothorax"])
    for row in (2, 6):  # The second is MONOCHROME1.
        grey = 255 * images.pixels([row])[0, ..., 0]
        assert images.mask(row, heart)[grey > 220].all()
        assert grey[images.mask(row, heart)].mean() > 220
        assert grey[images.mask(row, air)].mean() < 35
    assert images.mask(0, air) is None


def test_covidx_reads_patient_ids_with_spaces_and_asks_for_an_edition(load, tmp_path):
    (tmp_path / "train_COVIDx8B.txt").write_text("COVID 12 a.png positive sirm\n\n7 b.jpg negative rsna\n")
    (tmp_path / "test_COVIDx8B.txt").write_text("COVID 13 c.png positive sirm\n")
    assert by_image(load("covidx", tmp_path), "group") == {"a": "COVID 12", "b": "7", "c": "COVID 13"}
    (tmp_path / "test_COVIDx8A.txt").write_text("COVID 13 c.png COVID-19\n")
    with pytest.raises(OptionError, match="8A, 8B"):
        load("covidx", tmp_path)
    assert load("covidx", tmp_path, edition="8A").labels([0]).tolist() == [[False, False, True]]


def test_covidx_raises_contrast_unless_told_not_to(load, prepared, tmp_path):
    flat = np.random.default_rng(0).integers(120, 136, (128, 128), dtype=np.uint8)
    layouts.write_image(tmp_path / "test" / "a.png", flat)
    (tmp_path / "test.txt").write_text("1 a.png positive cohen\n")
    assert prepared(load("covidx", tmp_path, size=128)).pixels([0]).std() > 2 * flat.std()
    assert (prepared(load("covidx", tmp_path, size=128, clahe=False)).pixels([0])[0, ..., 1] == flat).all()


@pytest.mark.parametrize(("part", "columns"), [("cell", [2, 3]), ("nucleus", [2])])
def test_herlev_masks_are_palette_indices(load, prepared, tmp_path, part, columns):
    cell = tmp_path / "smear2005" / "New database pictures" / "normal_columnar" / "14-15-001"
    regions = Image.fromarray(np.tile(np.array([0, 1, 2, 3, 4, 4, 4, 4], dtype=np.uint8), (8, 1)))
    regions.putpalette([0, 0, 0, 128, 128, 128, 0, 0, 255, 0, 0, 128, 255, 0, 0])
    layouts.write_image(cell.with_name("14-15-001.BMP"), layouts.patch_image(0, 0))
    layouts.write_image(cell.with_name("14-15-001-d.bmp"), regions)
    dataset = load("herlev", tmp_path, size=8, mask=part)
    assert by_image(dataset, "label") == {"14-15-001": "normal_columnar"}
    assert np.flatnonzero(prepared(dataset).mask(0, 2).any(axis=0)).tolist() == columns


def test_real_isic_has_masks_for_training_images_only(load, real_data):
    table = load("isic2018", real_data / "isic2018").table
    assert table.groupby("split")["mask"].agg(lambda masks: masks.map(len).sum()).to_dict() == {
        "train": 1487,
        "test": 0,
    }
    assert (table["split"] == "test").sum() == 1512


def test_real_herlev_cells_all_have_masks(load, prepared, real_data):
    dataset = load("herlev", real_data / "herlev", trains=True)
    images = prepared(dataset)
    assert dataset.labels(range(84)).sum(0).tolist() == [12] * 7
    assert all(images.mask(row, 0).mean() > 0.1 for row in range(84))


def test_real_covidx_decodes(load, prepared, real_data):
    dataset = load("covidx", real_data / "covidx", size=32, trains=True)
    assert (len(dataset.table), len(dataset.rows("test"))) == (150, 42)
    assert prepared(dataset).pixels(range(150)).std(axis=(1, 2, 3)).min() > 10
