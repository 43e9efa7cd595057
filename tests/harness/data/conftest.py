from pathlib import Path

import pytest

from harness.data import Images, load_dataset
from harness.suite.schema import DatasetSpec
from tests.harness.data.layouts import patch_image, write_csv, write_image


@pytest.fixture
def load():
    def load(name, root=None, *, seed=0, trains=False, **keys):
        return load_dataset(
            DatasetSpec(name=name, root=root, **{"size": 16} | keys), seed=seed, trains=trains
        )

    return load


@pytest.fixture
def prepared(tmp_path):
    def prepared(dataset, **options):
        images = Images(dataset, tmp_path / "run" / "cache", **options)
        images.prepare()
        return images

    return prepared


@pytest.fixture
def sheet(tmp_path):
    """Write a label table from its header and rows, given as comma-separated text."""
    return lambda *lines: write_csv(tmp_path / "labels.csv", [line.split(",") for line in lines])


@pytest.fixture
def pictures(tmp_path):
    """Write distinct images with these names."""
    return lambda *names: [
        write_image(tmp_path / name, patch_image(n, n % 7)) for n, name in enumerate(names)
    ]


@pytest.fixture
def real_data():
    folder = Path(__file__).parents[4] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs samples of the real data sets")
    return folder
