import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from adapters import Probe, Undefined
from tests.networks import classifier_of, images, small_cnn

RAMP = np.arange(256).reshape(16, 16)


@pytest.fixture
def read(tmp_path):
    probe = Probe(classifier_of(small_cnn()), images(1), torch.tensor([0]), ids=["a.1"])
    return lambda: probe.explain("precomputed", folder=tmp_path)[0]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.1.npy", RAMP[None]),
        ("a.1.npy", np.stack([RAMP + 1, -np.ones_like(RAMP)], axis=-1)),
        ("a.1.npy", RAMP.repeat(3, 0).repeat(3, 1)),
        ("a.1.PNG", RAMP.astype(np.uint16)),
        ("a.1.png", np.stack([RAMP] * 3, axis=-1).astype(np.uint8)),
        ("a.1.tiff", RAMP.astype(np.float32)),
    ],
)
def test_maps_as_people_save_them(read, tmp_path, name, values):
    np.save(tmp_path / name, values) if name.endswith("npy") else Image.fromarray(values).save(
        tmp_path / name
    )
    assert_close(read(), torch.tensor(RAMP).float())


def test_what_cannot_be_read_as_a_map_is_not_guessed(read, tmp_path):
    with pytest.raises(Undefined, match="no_map"):
        read()
    Image.new("RGB", (16, 16), "red").save(tmp_path / "a.1.png")
    with pytest.raises(ValueError, match="colour"):
        read()
    np.save(tmp_path / "a.1.npy", np.ones((12, 16)))
    with pytest.raises(ValueError, match="square"):
        read()
