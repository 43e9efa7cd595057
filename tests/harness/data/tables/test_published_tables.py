"""Made-up copies of published sets, each read with the YAML that the manual gives for it."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from harness.data import load_dataset
from harness.refusal import Refusal
from harness.suite.paths import anchored
from harness.suite.schema import DatasetSpec
from tests.harness.data.layouts import write_dicom, write_image

MANUAL = (Path(__file__).parents[4] / "docs" / "datasets.md").read_text(encoding="utf-8")


@pytest.fixture
def documented(tmp_path):
    def documented(title, **keys):
        suite = yaml.safe_load(re.search(f"### {title}\n+```yaml(.*?)```", MANUAL, re.DOTALL)[1])
        spec = DatasetSpec(**anchored(suite, tmp_path)["dataset"] | {"size": 16} | keys)
        return load_dataset(spec, seed=0, trains=False)

    return documented


@pytest.fixture
def download(tmp_path):
    """Write a table from its lines, or an image of 16×16."""

    def download(name, *lines, pixels=None):
        file = tmp_path / "downloads" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(0).integers(0, 256, (16, 16)) if pixels is None else pixels
        if lines:
            file.write_text("\n".join(lines), encoding="utf-8")
        elif name.endswith(".dcm"):
            write_dicom(file, pixels.astype(np.uint16))
        else:
            write_image(file, pixels.astype(np.uint8))

    return download


def boxes(*edges):
    mask = np.zeros((16, 16), dtype=bool)
    for left, top, right, bottom in edges:
        mask[top:bottom, left:right] = True
    return mask


def test_chestxray14(documented, download, prepared):
    download(
        "chestxray14/Data_Entry_2017.csv",
        "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,OriginalImage[Width,Height],",
        "00000901_000.png,Mass|Infiltration,0,901,50,2500,2048,",
        "00000901_001.png,No Finding,1,901,51,2500,2048,",
        "00000902_000.png,Mass,0,902,33,2500,2048,",
    )
    download(
        "chestxray14/BBox_List_2017.csv",
        "Image Index,Finding Label,Bbox [x,y,w,h],,,",
        "00000901_000.png,Mass,2.5,8.0,4.2,5.0,,,",
        "00000901_000.png,Infiltrate,9,1,3,2,,,",
        "00000999_000.png,Mass,1,1,3,2,,,",
    )
    for n, name in enumerate(["00000901_000", "00000901_001", "00000902_000"]):
        download(f"chestxray14/images_{n:03}/images/{name}.png")
    dataset = documented("ChestX-ray14")
    assert (dataset.classes, dataset.multilabel) == (("Infiltration", "Mass"), True)
    assert dataset.labels([0, 1, 2]).tolist() == [[True, True], [False, False], [False, True]]
    assert (dataset.table["group"].tolist(), dataset.grouped_by) == (["901", "901", "902"], ("patient_id",))
    assert any("boxes of other images or classes are left out: 1" in note.lower() for note in dataset.notes)
    images = prepared(dataset)
    assert np.array_equal(images.mask(0, 1), boxes((2, 8, 7, 13)))
    assert np.array_equal(images.mask(0, 0), boxes((9, 1, 12, 3)))
    assert images.mask(2, 1) is None


@pytest.fixture
def chexpert(download):
    studies = {
        "patient00901/study1": ",,1.0,,0.0,1.0",
        "patient00901/study2": ",-1.0,,,1.0,",
        "patient00902/study1": ",,,,,",
    }
    paths = {f"CheXpert-v1.0-small/train/{name}/view1_frontal.jpg": row for name, row in studies.items()}
    header = "Path,Sex,No Finding,Atelectasis,Cardiomegaly,Consolidation,Edema,Pleural Effusion"
    download("CheXpert-v1.0-small/train.csv", header, *(f"{path},Male,{row}" for path, row in paths.items()))
    for path in paths:
        download(path)
    return list(paths)


@pytest.mark.parametrize(
    ("uncertain", "labels"),
    [("negative", ["Edema", ""]), ("positive", ["Atelectasis|Edema", ""]), ("leave_out", [""])],
)
def test_chexpert(documented, chexpert, uncertain, labels):
    dataset = documented("CheXpert", uncertain=uncertain)
    assert dataset.table["label"].tolist() == ["Cardiomegaly|Pleural Effusion", *labels]
    assert dataset.table["group"].nunique() == 2
    assert all(Path(file).is_file() for file in dataset.table["file"])


def test_chexpert_needs_a_meaning_for_uncertain_labels(documented, chexpert):
    with pytest.raises(Refusal, match=r"line 3: .*dataset.uncertain"):
        documented("CheXpert", uncertain=None)


def test_one_finding_of_chexpert_is_a_task_of_two_classes(documented, chexpert):
    columns = {"image": "Path", "label": "Atelectasis"}
    dataset = documented("CheXpert", columns=columns, uncertain="positive", classes=["clear", "collapsed"])
    assert (dataset.table["label"].tolist(), dataset.multilabel) == (["clear", "collapsed", "clear"], False)


def test_a_missing_image_is_not_replaced_by_another_patients(documented, chexpert, prepared, tmp_path):
    (tmp_path / "downloads" / chexpert[0]).unlink()
    with pytest.raises(Refusal, match=r"line 2: .*patient00901/study1.* does not exist"):
        prepared(documented("CheXpert"))


def test_rsna_pneumonia(documented, download, prepared):
    rows = ["0a1b,2.0,1.0,3.0,9.0,1", "1e10,,,,,0", "0a1b,10.0,4.0,5.0,2.0,1"]
    download("rsna/stage_2_train_labels.csv", "patientId,x,y,width,height,Target", *rows)
    for name in ("0a1b", "1e10"):
        download(f"rsna/stage_2_train_images/{name}.dcm")
    dataset = documented("RSNA pneumonia")
    assert dataset.table[["image", "label"]].to_numpy().tolist() == [["0a1b", "1"], ["1e10", "0"]]
    assert (dataset.multilabel, dataset.subgroups) == (False, ())
    assert np.array_equal(prepared(dataset).mask(0, 1), boxes((2, 1, 5, 10), (10, 4, 15, 6)))


@pytest.mark.parametrize(
    "masks", [("163 2 14 2 14 2", "17 1"), ("164 2 180 2 196 2", "18 1")], ids=["relative", "absolute"]
)
def test_siim_pneumothorax(documented, download, prepared, masks):
    rows = [f"1.2.3, {masks[0]}", "1.2.4, -1", f"1.2.3, {masks[1]}"]
    download("siim/train-rle.csv", "ImageId, EncodedPixels", *rows)
    for name in ("1.2.3", "1.2.4"):
        download(f"siim/dicom-images-train/{name}.1/{name}.2/{name}.dcm")
    dataset = documented("SIIM pneumothorax")
    assert dataset.table["label"].tolist() == ["pneumothorax", "normal"]
    for columns in ({"image": "ImageId"}, {"image": "ImageId", "label": "EncodedPixels"}):
        assert documented("SIIM pneumothorax", columns=columns).table.equals(dataset.table)
    images = prepared(dataset)
    assert np.array_equal(images.mask(0, 1), boxes((10, 3, 13, 5), (1, 1, 2, 2)))
    assert images.mask(1, 0) is None


def test_isic2019(documented, download):
    rows = [f"ISIC_{n:07}," + ",".join(str(float(n == k)) for k in range(9)) for n in (1, 0, 7)]
    download("isic2019/ISIC_2019_Training_GroundTruth.csv", "image,MEL,NV,BCC,AK,BKL,DF,VASC,SCC,UNK", *rows)
    download("isic2019/ISIC_2019_Training_Input/ISIC_0000001.jpg")
    dataset = documented("ISIC 2019")
    assert (dataset.table["label"].tolist(), dataset.multilabel) == (["NV", "MEL", "SCC"], False)
    assert (dataset.labels([0, 1, 2]).argmax(1).tolist(), dataset.classes_guessed) == ([1, 0, 7], False)
    assert dataset.table["file"][0].endswith("Training_Input/ISIC_0000001.jpg")


def test_busi(documented, download, prepared):
    masks = {
        "benign/benign (1)_mask": boxes((1, 1, 4, 4)),
        "benign/benign (1)_mask_1": boxes((8, 9, 12, 12)),
        "normal/normal (1)_mask": boxes(),
    }
    for name, mask in masks.items():
        download(f"Dataset_BUSI_with_GT/{name}.png", pixels=255 * mask)
        download(f"Dataset_BUSI_with_GT/{name.partition('_')[0]}.png")
    dataset = documented("BUSI")
    assert dataset.table["image"].tolist() == ["benign (1)", "normal (1)"]
    images = prepared(dataset)
    assert np.array_equal(images.mask(0, 0), boxes((1, 1, 4, 4), (8, 9, 12, 12)))
    assert images.mask(1, 1) is None
    download("Dataset_BUSI_with_GT/benign/benign (2)_mask.png")
    with pytest.raises(Refusal, match=r"\(2\)_mask.png is named like a mask"):
        documented("BUSI")


@pytest.mark.parametrize("mask", ["{}/masks/{}.png", "masks/{}/{}.png", "{}/images/mask_{}.png"])
def test_masks_in_folders_of_their_own_are_masks(load, pictures, tmp_path, mask):
    pictures("a/images/1.jpg", "b/images/2.jpg", mask.format("a", 1), mask.format("b", 2))
    table = load("folder", tmp_path).table
    assert table["mask"].tolist() == [(str(tmp_path / mask.format(*pair)),) for pair in ("a1", "b2")]


@pytest.fixture
def npz(tmp_path):
    def npz(shape=(16, 16), labels=((1,), (0,)), seed=0, dtype=np.uint8):
        (tmp_path / "downloads").mkdir(exist_ok=True)
        images = np.random.default_rng(seed).integers(0, 256, (3, 2, *shape)).astype(dtype)
        splits = ("train", "val", "test")
        arrays = {f"{split}_images": part for split, part in zip(splits, images, strict=True)}
        arrays |= {f"{split}_labels": np.array(labels) for split in splits}
        np.savez_compressed(tmp_path / "downloads" / "pneumoniamnist.npz", **arrays)
        return images.reshape(6, *shape)

    return npz


@pytest.mark.parametrize("shape", [(16, 16), (16, 16, 1), (16, 16, 3)])
def test_medmnist(documented, npz, prepared, shape):
    for seed in range(2):  # The second file takes the first one's place, and must not be read from the cache.
        stored = npz(shape, seed=seed).reshape(6, 16, 16, -1)
        dataset = documented("MedMNIST")
        assert (prepared(dataset).pixels(range(6)) == stored).all()
    assert dataset.table["label"].tolist() == ["pneumonia", "normal"] * 3
    assert dataset.rows("test").tolist() == [4, 5]
    assert len(pickle.dumps(dataset.pixel_options)) < 1000


def test_medmnist_with_a_column_a_finding(documented, npz):
    npz(labels=[[1, 0, 1], [0, 0, 0]])
    dataset = documented("MedMNIST", name="table", classes=None)
    assert (dataset.table["label"].tolist(), dataset.multilabel) == (["0|2", ""] * 3, True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shape": (8, 8, 8)}, r"as a volume has .* Give `dataset.size: \[D, H, W\]`"),
        ({"shape": (3, 16, 16)}, "has its channels first"),
        ({"dtype": complex}, "complex128, and not plain numbers"),
        ({"labels": [None, {}]}, "cannot be read"),
        ({"labels": [0, 1, 1]}, "for 2 images"),
        ({"labels": [0, 0.5]}, "whole numbers"),
    ],
)
def test_an_npz_file_of_another_kind_is_refused(documented, npz, prepared, keys, message):
    npz(**keys)
    with pytest.raises(Refusal, match=message):
        prepared(documented("MedMNIST"))
