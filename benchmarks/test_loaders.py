"""Each loader from its files to cached pixels, beside a plain loop that decodes and resizes them."""

from itertools import count

import numpy as np
import pydicom
import pytest
from PIL import Image

from harness.data import Images, load_dataset
from harness.data.loaders.phantoms import draw
from harness.suite.schema import DatasetSpec
from tests.harness.data import layouts

IMAGES, SIZE = {"small": 56, "large": 560}, 224


def in_class_folders(folder, images, classes=("a", "b"), suffix=".png"):
    for n in range(images):
        file = folder / classes[n % len(classes)] / f"{n}{suffix}"
        yield layouts.write_image(file, layouts.patch_image(n, n % len(classes), 600, 450))


def write_folder(folder, images):
    list(in_class_folders(folder, images, suffix=".jpg"))
    return folder


def write_table(folder, images):
    rows = [
        [file.relative_to(folder), file.parent.name]
        for file in in_class_folders(folder, images, suffix=".jpg")
    ]
    return layouts.write_csv(folder / "images.csv", [["image", "label"], *rows])


def write_covidx(folder, images):
    files = in_class_folders(folder, images, ["test"], ".jpg")
    lines = [f"p{n} {file.name} {('negative', 'positive')[n % 2]} made\n" for n, file in enumerate(files)]
    (folder / "test.txt").write_text("".join(lines))
    return folder


def write_herlev(folder, images):
    from harness.data.loaders.herlev import CLASSES

    for n in range(images):
        file = layouts.write_image(
            folder / CLASSES[n % 7] / f"{n}.BMP", layouts.patch_image(n, n % 7, 200, 150)
        )
        layouts.write_image(file.with_name(f"{n}-d.bmp"), Image.new("P", (200, 150), 2))
    return folder


WRITERS = {
    "table": write_table, "folder": write_folder, "covidx": write_covidx, "herlev": write_herlev,
    "isic2018": layouts.write_ham10000, "aptos2019": layouts.write_aptos, "vindr_cxr": layouts.write_vindr,
    "imagenet": layouts.write_imagenet,
}  # fmt: skip


def plain(file):
    image = (
        Image.fromarray(pydicom.dcmread(file).pixel_array) if file.endswith(".dicom") else Image.open(file)
    )
    return np.asarray(image.convert("RGB").resize((SIZE, SIZE)))


@pytest.mark.parametrize("name", [*WRITERS, "phantoms"])
def test_loader(race, scale, name, tmp_path):
    source = (
        {"root": WRITERS[name](tmp_path / "data", IMAGES[scale])}
        if name in WRITERS
        else {"images": IMAGES[scale] // 4}
    )
    spec, caches = DatasetSpec(name=name, size=SIZE, **source), (tmp_path / str(n) for n in count())
    table = load_dataset(spec, seed=0, trains=False).table

    def ours():
        Images(load_dataset(spec, seed=0, trains=False), next(caches)).prepare()

    def peer():
        return [plain(file) if file else draw(image, SIZE) for image, file in table[["image", "file"]].values]

    race(f"`{name}` loader (a plain loop)", ours=ours, peer=peer, rounds=1, warm_up=scale == "small")
