import numpy as np
import pytest
from PIL import Image
from timm.data import create_transform
from torchvision.transforms import CenterCrop, Compose, InterpolationMode, Resize

from harness.data.pixels.geometry import Geometry, Sizing
from harness.refusal import Refusal
from tests.harness.data.layouts import write_image


def noise(seed):
    """Of an odd shape, often smaller than what it is resized to."""
    random = np.random.default_rng(seed)
    return Image.fromarray(random.integers(256, size=(*random.integers(9, 120, 2), 3), dtype=np.uint8))


@pytest.mark.parametrize(
    ("keys", "steps"),
    [
        ({}, [Resize((28, 28))]),
        ({"crop": 0.875}, [Resize(32), CenterCrop(28)]),
        ({"crop": "28/31"}, [Resize(31), CenterCrop(28)]),
        ({"crop": 1}, [Resize(28), CenterCrop(28)]),
        ({"crop": 0.8, "resize": "stretch"}, [Resize((35, 35)), CenterCrop(28)]),
        ({"size": [20, 36]}, [Resize((20, 36))]),
        ({"size": [36, 18], "crop": 0.9, "resize": "stretch"}, [Resize((40, 20)), CenterCrop((36, 18))]),
        ({"size": [20, 36], "resize": "keep"}, [CenterCrop((20, 36))]),
        ({"interpolation": "lanczos"}, [Resize((28, 28), InterpolationMode.LANCZOS)]),
        (
            {"crop": 0.95, "interpolation": "bicubic"},
            create_transform(28, interpolation="bicubic", crop_pct=0.95).transforms[:2],
        ),
    ],
)
def test_pixels_are_those_of_torchvision_and_timm(tmp_path, load, prepared, sheet, keys, steps):
    pictures = [noise(seed).convert("RGB" if seed % 3 else "L") for seed in range(24)]
    rows = [f"{write_image(tmp_path / f'{n}.png', one)},{n % 2}" for n, one in enumerate(pictures)]
    prepared(load("table", sheet("image,label", *rows), size=28, crop=0.5))  # Must not be served again.
    pixels = prepared(load("table", sheet("image,label", *rows), **{"size": 28} | keys)).pixels(range(24))
    assert np.array_equal(pixels, [Compose(steps)(one.convert("RGB")) for one in pictures])


def test_a_crop_given_as_a_ratio_resizes_to_exactly_its_denominator():
    for side in range(224, 897):
        assert Geometry(Sizing((224, 224), "crop", 224 / side), (500, 500)).scaled == (side, side)


@pytest.mark.parametrize(("library", "first_column"), [("torchvision", 2), ("transformers", 1)])
def test_the_libraries_halve_a_margin_of_three_differently(library, first_column):
    columns = Image.fromarray(np.tile(np.arange(11, dtype=np.uint8), (8, 1)))
    assert (
        Geometry(Sizing((8, 8), "crop", 1, crop_like=library), (8, 11)).image(columns)[0, 0, 0]
        == first_column
    )


@pytest.mark.parametrize("crop", [224, "256/224", "1/0", True, float("nan")])
def test_a_crop_is_a_share(load, crop):
    with pytest.raises(ValueError, match=r"is no share between 0\.25 and 1"):
        load("phantoms", crop=crop)


def test_a_strip_that_resizing_would_make_huge_is_refused(tmp_path, load, prepared, sheet):
    for name in "ab":
        write_image(tmp_path / f"{name}.png", np.zeros((1, 9000), dtype=np.uint8))
    with pytest.raises(Refusal, match="is 9000×1, and would have over 80,000,000 pixels"):
        prepared(load("table", sheet("image,label", "a.png,x", "b.png,y"), size=224, crop=1))


@pytest.mark.parametrize(
    ("resize", "rows", "columns"),
    [("stretch", (0, 4), (2, 4)), ("crop", (0, 4), (0, 4)), ("pad", (2, 4), (2, 4))],
)
def test_image_mask_and_box_land_on_the_same_pixels(resize, rows, columns):
    inside = np.zeros((40, 80), dtype=bool)
    inside[:20, 20:40] = True
    expected = np.zeros((8, 8), dtype=bool)
    expected[slice(*rows), slice(*columns)] = True
    geometry = Geometry(Sizing((8, 8), resize), (40, 80))
    assert np.array_equal(
        geometry.image(Image.fromarray(inside.astype(np.uint8) * 255))[..., 0] > 127, expected
    )
    assert np.array_equal(geometry.mask(inside[::5, ::2]), expected)
    assert np.array_equal(geometry.boxes([(20, -3, 40, 20)]), expected)


@pytest.mark.parametrize("crop", [None, 0.7])
@pytest.mark.parametrize("seed", range(20))
def test_a_mask_follows_its_image_at_any_shape(seed, crop):
    random = np.random.default_rng(seed)
    coarse = random.random((3, 4)) < 0.5
    inside = np.kron(coarse, np.ones(random.integers(12, 40, 2), dtype=np.uint8))
    shape = tuple(random.integers(24, 64, 2).tolist())
    geometry = Geometry(Sizing(shape, ["stretch", "crop", "pad"][seed % 3], crop), inside.shape)
    grey, mask = geometry.image(Image.fromarray(inside * 255))[..., 0], geometry.mask(coarse)
    assert mask[grey > 220].all()
    assert not mask[grey < 35].any()


def test_a_finding_smaller_than_a_pixel_keeps_one():
    assert np.argwhere(
        Geometry(Sizing((8, 8), "stretch"), (800, 800)).boxes([(310, 520, 315, 524)])
    ).tolist() == [[5, 3]]
