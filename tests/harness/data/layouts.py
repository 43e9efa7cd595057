"""Tiny generated data sets in the public data sets' exact formats. Their classes are easy to learn."""

import csv

import numpy as np
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import DigitalXRayImageStorageForPresentation, ExplicitVRLittleEndian, generate_uid

COLOURS = [
    (230, 30, 30),
    (30, 210, 30),
    (40, 60, 240),
    (240, 230, 40),
    (220, 40, 230),
    (30, 220, 230),
    (250,) * 3,
]
WNIDS = {"n01440764": 0, "n01443537": 1, "n02099601": 207, "n15075141": 999}
ISIC_CLASSES = ["MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC"]
VINDR_HEADER = (
    "Aortic enlargement,Atelectasis,Calcification,Cardiomegaly,Clavicle fracture,Consolidation,Edema,"
    "Emphysema,Enlarged PA,ILD,Infiltration,Lung Opacity,Lung cavity,Lung cyst,Mediastinal shift,Nodule/Mass,"
    "Pleural effusion,Pleural thickening,Pneumothorax,Pulmonary fibrosis,Rib fracture,Other lesion,COPD,"
    "Lung tumor,Pneumonia,Tuberculosis,Other diseases,No finding"
)
VINDR_COLUMNS = VINDR_HEADER.split(",")
VINDR_CASES = [["Cardiomegaly"], ["Pneumothorax"], ["Cardiomegaly", "Pneumothorax"], []]
KAGGLE_IDS = {"Cardiomegaly": 3, "Nodule/Mass": 8, "Pneumothorax": 12, "No finding": 14}
EDGES = ["x_min", "y_min", "x_max", "y_max"]
PATIENT = "Doe^Jane"


def write_csv(file, rows, delimiter=","):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, delimiter=delimiter).writerows(rows)
    return file


def write_image(file, pixels, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file, **options)
    return file


def write_dicom(file, values, *, photometric="MONOCHROME2", bits=12, syntax=None, **tags):
    scan = Dataset()
    scan.file_meta = FileMetaDataset()
    scan.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    scan.SOPClassUID, scan.SOPInstanceUID = DigitalXRayImageStorageForPresentation, generate_uid()
    scan.PatientName = PATIENT
    scan.set_pixel_data(values, photometric, bits)
    scan.update(tags)
    if syntax:
        scan.compress(syntax)
    file.parent.mkdir(parents=True, exist_ok=True)
    scan.save_as(file, enforce_file_format=True)
    return file


def patch_image(number, kind, width=48, height=40):
    """Noise with a large patch in the colour of the class."""
    random = np.random.default_rng(number)
    pixels = random.integers(40, 90, (height, width, 3), dtype=np.uint8)
    top, left = random.integers(height // 8, height // 3), random.integers(width // 8, width // 3)
    pixels[top : top + height // 2, left : left + width // 2] = COLOURS[kind]
    return pixels


def write_aptos(folder, images=60):
    ids = [f"{123456789 + n}e10" for n in range(images)]
    for n, code in enumerate(ids):
        write_image(folder / "train_images" / f"{code}.png", patch_image(n, n % 5))
    write_csv(
        folder / "train.csv", [["id_code", "diagnosis"], *([code, n % 5] for n, code in enumerate(ids))]
    )
    write_csv(folder / "test.csv", [["id_code"], ["0005cfc8afb6"]])
    return folder


def write_imagenet(folder, images=16):
    for n in range(images):
        kind = n % len(WNIDS)
        write_image(
            folder / "val" / list(WNIDS)[kind] / f"ILSVRC2012_val_{n + 1:08}.JPEG", patch_image(n, kind)
        )
    return folder


def write_ham10000(folder, images=70, metadata="HAM10000_metadata.csv"):
    """Images `n` and `n + 7` of each fourteen show one lesion."""
    rows = [["lesion_id", "image_id", "dx", "dx_type", "age", "sex", "localization"]]
    for n in range(images):
        write_image(folder / f"HAM10000_images_part_{1 + n % 2}" / f"ISIC_{n:07}.jpg", patch_image(n, n % 7))
        lesion = f"HAM_{n // 14 * 7 + n % 7:07}"
        rows.append([lesion, f"ISIC_{n:07}", ISIC_CLASSES[n % 7].lower(), "histo", "50.0", "male", "back"])
    write_csv(folder / metadata, rows, delimiter="\t" if metadata.endswith(".tab") else ",")
    return folder


def write_isic_part(folder, part, numbers):
    name = f"ISIC2018_Task3_{part}"
    for n in numbers:
        write_image(folder / f"{name}_Input" / f"ISIC_{n:07}.jpg", patch_image(n, n % 7))
    (folder / f"{name}_Input" / "LICENSE.txt").write_text("CC BY-NC")
    rows = ([f"ISIC_{n:07}", *np.eye(7)[n % 7]] for n in numbers)
    write_csv(folder / f"{name}_GroundTruth" / f"{name}_GroundTruth.csv", [["image", *ISIC_CLASSES], *rows])
    return folder


def write_vindr(folder, images=64, edition="physionet"):
    """Image `n` has the findings `VINDR_CASES[n % 4]`. On PhysioNet, the last quarter is the test set."""
    if edition == "kaggle":
        marks = [mark for n in range(images) for mark in _marks(n, _write_xray(folder / "train", n), 3)]
        rows = ([image, name, KAGGLE_IDS[name], reader, *box] for image, reader, name, *box in marks)
        write_csv(folder / "train.csv", [["image_id", "class_name", "class_id", "rad_id", *EDGES], *rows])
    else:
        _write_vindr_split(folder, "train", range(images - images // 4), readers=3)
        _write_vindr_split(folder, "test", range(images - images // 4, images), readers=1)
    return folder


def _write_vindr_split(folder, split, numbers, readers):
    marks = [mark for n in numbers for mark in _marks(n, _write_xray(folder / split, n), readers)]
    seen = {tuple(mark[:3]) for mark in marks}
    readings = dict.fromkeys(tuple(mark[:2]) for mark in marks)
    votes = [[*reading, *(int((*reading, name) in seen) for name in VINDR_COLUMNS)] for reading in readings]
    columns = [name.replace("diseases", "disease") if split == "test" else name for name in VINDR_COLUMNS]
    sheets = {
        "image_labels": [["image_id", "rad_id", *columns], *votes],
        "annotations": [["image_id", "rad_id", "class_name", *EDGES], *marks],
    }
    for name, rows in sheets.items():
        kept = rows if split == "train" else [[row[0], *row[2:]] for row in rows]
        write_csv(folder / "annotations" / f"{name}_{split}.csv", kept)


def _write_xray(folder, number):
    """Cardiomegaly is a white box and pneumothorax a black one. Every third file is stored inverted."""
    random = np.random.default_rng(number)
    values = random.integers(1800, 2300, (80, 64), dtype=np.uint16)
    halves, boxes = random.permutation(2), {}
    for name in VINDR_CASES[number % 4]:
        white = name == "Cardiomegaly"
        left, top = int(random.integers(2, 24)), int(40 * halves[int(white)] + random.integers(2, 8))
        values[top : top + 30, left : left + 36] = 4000 if white else 100
        boxes[name] = [left, top, left + 36, top + 30]
    inverted = number % 3 == 0
    write_dicom(
        folder / f"{number:032x}.dicom",
        4095 - values if inverted else values,
        photometric="MONOCHROME1" if inverted else "MONOCHROME2",
        WindowCenter=2048,
        WindowWidth=4096,
    )
    return boxes


def _marks(number, boxes, readers):
    """A third reader misses every finding, and draws two nodules that nobody else sees."""
    image = f"{number:032x}"
    for reader in range(1, readers + 1):
        drawn = (
            [("Nodule/Mass", [1, 1, 5, 5]), ("Nodule/Mass", [7, 7, 9, 9])] if reader == 3 else boxes.items()
        )
        for name, box in drawn or [("No finding", [""] * 4)]:
            yield [image, f"R{reader}", name, *box]
