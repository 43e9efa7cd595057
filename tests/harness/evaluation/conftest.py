import pytest
import torch

from tests.networks import images, small_cnn

MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)


@pytest.fixture
def network():
    return small_cnn()


@pytest.fixture
def size():
    return 16


@pytest.fixture
def pictures(size):
    """Six images of bytes, in [0, 1]."""
    return (images(6, size, seed=3) * 255).round() / 255


@pytest.fixture
def normalised(pictures):
    return (pictures - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


@pytest.fixture
def labels():
    return torch.arange(6) % 3


@pytest.fixture
def masks(size):
    masks = torch.zeros(6, size, size, dtype=torch.bool)
    for index in range(6):
        masks[index, index : index + 6, 4:12] = True
    return masks
