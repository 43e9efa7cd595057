import numpy as np
import pytest
from matplotlib import colormaps
from matplotlib.image import imsave
from PIL import Image
from scipy import ndimage

from harness.data.faults import BadFile
from harness.data.listing import PixelOptions
from harness.data.pixels.decoding import read_image
from harness.data.pixels.intensity import Depth
from harness.data.pixels.masks import read_mask
from harness.refusal import Refusal
from harness.suite.schema import DatasetSpec
from tests.harness.data.layouts import patch_image, write_dicom, write_image

CORNER = np.zeros((20, 30), dtype=bool)
CORNER[:8, :16] = True
ROWS, COLUMNS = np.indices((72, 96))
RADIUS = np.hypot(ROWS - 30.3, (COLUMNS - 51.6) / 1.4)
LESION, CORE, RIM = RADIUS < 20, RADIUS < 11, (RADIUS >= 20) & (RADIUS < 22)
PHOTOGRAPH = patch_image(0, 0, 96, 72)


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("drawn", [CORNER, np.rot90(CORNER, -1)], ids=["on stored pixels", "upright"])
def test_exif_turns_the_image_and_its_mask(tmp_path, name, drawn):
    image = write_image(tmp_path / name, CORNER.astype(np.uint8) * 255, exif=exif(6))
    mask = write_image(tmp_path / "mask.png", drawn.astype(np.uint8))
    assert np.array_equal(np.asarray(read_image(str(image), Depth())) > 0, np.rot90(CORNER, -1))
    assert np.array_equal(read_mask(str(mask), str(image), PixelOptions())[0], np.rot90(CORNER, -1))


def test_one_mask_on_its_side_shows_that_those_of_upside_down_photographs_need_turning(
    tmp_path, load, prepared, sheet
):
    def masks_lie_on_images(drawn):
        for orientation, mask in drawn.items():
            write_image(
                tmp_path / f"{orientation}.jpg", CORNER.astype(np.uint8) * 255, exif=exif(orientation)
            )
            write_image(tmp_path / f"{orientation}.png", mask)
        images = prepared(load("table", sheet("image,label,mask", "3.jpg,a,3.png", "6.jpg,b,6.png")))
        return all(((images.pixels([n])[0, ..., 0] > 127) == images.mask(n, 0)).mean() > 0.95 for n in (0, 1))

    assert masks_lie_on_images({3: CORNER, 6: CORNER})
    assert masks_lie_on_images({3: np.rot90(CORNER, 2), 6: np.rot90(CORNER, -1)})


def test_a_mask_on_its_side_that_no_exif_explains_is_refused(tmp_path):
    image, mask = write_image(tmp_path / "a.png", CORNER), write_image(tmp_path / "mask.png", CORNER.T)
    with pytest.raises(BadFile, match="is 20×30, and its image 30×20"):
        read_mask(str(mask), str(image), PixelOptions())


def palette_mask(palette):
    mask = Image.fromarray(CORNER.astype(np.uint8))
    mask.putpalette(palette)
    return mask


MASKS = {
    "ones.png": CORNER.astype(np.uint8),
    "bits.png": CORNER,
    "deep.png": CORNER.astype(np.uint16),
    "lossy.jpg": CORNER.astype(np.uint8) * 255,
    "blue.png": (CORNER[..., None] * [0, 0, 1]).astype(np.uint8),
    "opaque.png": (CORNER[..., None] * [255, 255, 255, 0] + [0, 0, 0, 255]).astype(np.uint8),
    "overlay.png": (CORNER[..., None] * [0, 0, 0, 128]).astype(np.uint8),
    "framed.png": np.dstack([*[CORNER] * 3, np.indices(CORNER.shape)[0] < 18]).astype(np.uint8) * 255,
    "palette.png": palette_mask([0, 0, 0, 128, 0, 0]),
    "viridis.png": palette_mask([68, 1, 84, 253, 231, 37]),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_reads_alike_however_it_was_saved(tmp_path, name):
    image, mask = (
        write_image(tmp_path / "image.png", patch_image(0, 0)),
        write_image(tmp_path / name, MASKS[name]),
    )
    assert np.array_equal(read_mask(str(mask), str(image), PixelOptions())[0], CORNER)


def saved(values, **options):
    return lambda file: write_image(file, np.asarray(values).astype(np.uint8), **options)


def saved_again(save):
    def as_png(file):
        save(file)
        Image.open(file).copy().save(file, format="PNG")

    return as_png


def indexed(indices, colours):
    mask = Image.fromarray(indices.astype(np.uint8))
    mask.putpalette([level for index in range(256) for level in colours.get(index, (0, 0, 0))])
    return lambda file: mask.save(file)


def inside(tmp_path, save, *values):
    save(tmp_path / "mask.png")
    image = write_image(tmp_path / "image.png", PHOTOGRAPH)
    return read_mask(str(tmp_path / "mask.png"), str(image), PixelOptions(mask_values=values or None))[0]


SOFT = ndimage.gaussian_filter(LESION * 1.0, 1.5)
VOC = indexed(LESION + 255 * RIM, {1: (128, 0, 0), 255: (224, 224, 192)})
EXACT = {
    "viridis": lambda file: imsave(file, LESION),
    "jet": lambda file: imsave(file, LESION, cmap="jet"),
    "three labels in magma": lambda file: imsave(file, 1 * LESION + CORE, cmap="magma"),
    "1 and 2": saved(1 + LESION),
    "on grey": saved(128 + 127 * LESION),
    "0, 1 and 2": saved(1 * LESION + CORE),
    "0, 100 and 255": saved(100 * LESION + 155 * CORE),
    "red and green": saved(np.dstack([LESION & ~CORE, CORE, 0 * CORE]) * 255),
    "cut out": saved(np.dstack([PHOTOGRAPH, 255 * LESION])),
    "DICOM": lambda file: write_dicom(file, (1000 + 50 * LESION).astype(np.uint16)),
}
NEARLY = {
    "WebP": saved(255 * LESION, format="WebP", quality=40),
    "AVIF": saved(255 * LESION, format="AVIF", quality=30),
    "JPEG 2000": saved(255 * LESION, format="JPEG2000", irreversible=True, quality_layers=[8]),
    "JPEG in TIFF": saved(255 * LESION, format="TIFF", compression="jpeg"),
    "JPEG, then PNG": saved_again(saved(255 * LESION, format="JPEG", quality=40)),
    "fine JPEG, then PNG": saved_again(saved(255 * LESION, format="JPEG", quality=100)),
    "red JPEG": saved(LESION[..., None] * [255, 0, 0], format="JPEG"),
    "viridis JPEG": saved(colormaps["viridis"](LESION * 1.0, bytes=True)[..., :3], format="JPEG"),
    "soft": saved(255 * SOFT),
    "soft floats": lambda file: write_image(file, SOFT.astype(np.float32), format="TIFF"),
    "soft brush": saved(np.dstack([np.full((72, 96, 3), 200), 255 * SOFT])),
    "anti-aliased": saved(255 * np.round(4 * np.clip(20.5 - RADIUS, 0, 1)) / 4),
}


@pytest.mark.parametrize("name", EXACT | NEARLY)
def test_a_mask_marks_what_was_drawn(tmp_path, name):
    wrong = inside(tmp_path, (EXACT | NEARLY)[name]) != LESION
    assert wrong.sum() <= (0.02 * LESION.sum() if name in NEARLY else 0)


@pytest.mark.parametrize(
    ("save", "cause", "values", "marked"),
    [
        (saved(255 * ~LESION), "with 255 along its border", [0], LESION),
        (saved(255 * ~LESION, format="JPEG"), "with 255 along its border", [0], LESION),
        (saved(2 - LESION + RIM), "with 2 along its border", [1, 3], LESION | RIM),
        (lambda file: imsave(file, LESION, cmap="Reds"), '"#67000c"', ["#67000c"], LESION),
        (saved(LESION + 255 * RIM), '255 may mean "ignore"', [1], LESION),
        (VOC, '255 may mean "ignore"', [1], LESION),
        (VOC, '255 may mean "ignore"', ["#800000"], LESION),
        (saved(np.where(LESION[..., None], [255, 0, 0], PHOTOGRAPH)), "an overlay", ["255-255"], LESION),
        (saved(np.clip(255 - 4 * RADIUS, 0, 255)), "a heat map", ["175-255"], LESION),
        (saved(100 * LESION + 155 * CORE, format="JPEG"), "labels that were", ["180-255"], CORE),
        (saved(LESION * (1 + ROWS // 4 * 12 + COLUMNS // 8)), "different values", ["1-255"], LESION),
    ],
)
def test_an_unclear_mask_is_refused_until_its_values_are_given(tmp_path, save, cause, values, marked):
    with pytest.raises(BadFile, match=f"{cause}.*dataset.mask_values"):
        inside(tmp_path, save)
    assert (inside(tmp_path, save, *values) != marked).sum() <= 0.02 * marked.sum()


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (saved(PHOTOGRAPH), "may be a photograph"),
        (saved(LESION, format="JPEG"), "lossy compression has blurred"),
        (saved(LESION, format="WebP"), "lossy compression has blurred"),
        (saved(np.dstack([*[60 + 100 * LESION] * 3, 255 * (ROWS > 3)])), "transparent margin"),
    ],
)
def test_what_holds_no_mask_is_refused(tmp_path, save, cause):
    with pytest.raises(BadFile, match=cause):
        inside(tmp_path, save)


@pytest.mark.parametrize("seed", range(20))
def test_jpeg_masks_of_any_shape_and_quality_are_read(tmp_path, seed):
    random = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(random.random((72, 96)), random.uniform(1, 8))
    shape = field > np.quantile(field, random.choice([0.5, 0.9, 0.999]))
    save = saved(255 * shape, format="JPEG", quality=int(random.integers(50, 101)))
    assert np.array_equal(inside(tmp_path, save), shape)


@pytest.fixture
def masks_read(tmp_path, load, prepared, sheet):
    def masks_read(*saves, **keys):
        for number, save in enumerate(saves):
            write_image(tmp_path / f"{number}.png", patch_image(number, 0, 96, 72))
            save(tmp_path / f"m{number}.png")
        rows = [f"{number}.png,{number},m{number}.png" for number in range(len(saves))]
        images = prepared(load("table", sheet("image,label,mask", *rows), size=96, resize="pad", **keys))
        return [0 if (mask := images.mask(row, 0)) is None else mask.sum() for row in range(len(saves))]

    return masks_read


def test_one_mask_may_cover_everything_but_not_most_of_them(masks_read):
    whole, some, blank = saved(255 + 0 * ROWS), saved(255 * LESION), saved(0 * ROWS)
    assert masks_read(whole, some, blank) == [ROWS.size, LESION.sum(), 0]
    with pytest.raises(Refusal, match=r"line 2: the mask of 0 covers its whole image.*mask_values"):
        masks_read(whole, whole, some)
    assert masks_read(whole, whole, some, mask_values=255) == [ROWS.size, ROWS.size, LESION.sum()]


def test_drawings_on_white_that_touch_the_border_are_refused(masks_read):
    on_white = saved(255 * ~(LESION | (ROWS == 30)))
    with pytest.raises(Refusal, match=r"black on white, set `dataset.mask_values: \[0\]`"):
        masks_read(on_white, on_white)


def test_a_blank_colour_mapped_mask_is_not_taken_for_a_full_one(masks_read):
    saves = EXACT["viridis"], lambda file: imsave(file, 0 * LESION)
    with pytest.raises(Refusal, match="line 3: the mask of 1 lacks the grey or coloured background"):
        masks_read(*saves)
    assert masks_read(*saves, mask_values=["#FDE724"]) == [LESION.sum(), 0]


def test_mask_values_choose_a_label_and_must_occur(masks_read):
    saves = EXACT["0, 1 and 2"], saved(LESION)
    assert masks_read(*saves) == [LESION.sum(), LESION.sum()]
    assert masks_read(*saves, mask_values=[2]) == [CORE.sum(), 0]
    with pytest.raises(Refusal, match=r"has none of `dataset\.mask_values`"):
        masks_read(*saves, mask_values=[255])


@pytest.mark.parametrize("value", ["red", None, 0.5, True, [255, 0, 0]])
def test_mask_values_are_numbers_colours_or_ranges(value):
    with pytest.raises(ValueError, match="is no whole number, colour"):
        DatasetSpec(name="table", mask_values=[value])
