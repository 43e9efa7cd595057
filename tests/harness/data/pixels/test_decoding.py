import cv2
import numpy as np
import pytest
from PIL import Image
from pydicom.dataset import Dataset
from pydicom.uid import JPEG2000Lossless, RLELossless

from harness.data.faults import BadFile
from harness.data.listing import Reading
from harness.data.pixels.decoding import check_header, read_image
from harness.data.pixels.intensity import Depth
from harness.data.pixels.masks import read_mask
from tests.harness.data.layouts import patch_image, write_dicom, write_image

RAMP = np.tile(np.arange(256, dtype=np.uint8), (40, 1))
COLOUR = patch_image(0, 0)
CORNER = np.zeros((20, 30), dtype=bool)
CORNER[:8, :16] = True


def seen(file):
    check_header(str(file))
    return np.asarray(read_image(str(file), Depth())).astype(int)


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("CMYK", "TIFF"), ("RGB", "BMP"), ("P", "GIF")])
def test_colours_survive_any_mode_under_a_wrong_extension(tmp_path, mode, kind):
    colours = COLOUR // 51 * 51  # Those of Pillow's standard palette
    file = write_image(tmp_path / "a.jpg", Image.fromarray(colours).convert(mode), format=kind)
    assert (seen(file) == colours).all()


def test_transparent_pixels_are_black(tmp_path):
    pixels = np.array([[[200, 10, 10, 255], [200, 10, 10, 0]]], dtype=np.uint8)
    assert seen(write_image(tmp_path / "a.png", pixels)).tolist() == [[[200, 10, 10], [0, 0, 0]]]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("16.png", RAMP.astype(np.uint16) * 257),
        ("big-endian.tif", (RAMP.astype(np.uint16) * 256).astype(">u2")),
        ("12.png", RAMP.astype(np.uint16) * 16),
        ("float.tif", RAMP / np.float32(255)),
        ("signed.tif", RAMP.astype(np.int32) * 8 - 1000),
    ],
)
def test_deep_pixels_are_scaled_and_not_clipped(tmp_path, name, values):
    assert abs(seen(write_image(tmp_path / name, values)) - RAMP).max() <= 1


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("drawn", [CORNER, np.rot90(CORNER, -1)], ids=["on stored pixels", "upright"])
def test_exif_turns_the_image_and_its_mask(tmp_path, name, drawn):
    image = write_image(tmp_path / name, CORNER.astype(np.uint8) * 255, exif=exif(6))
    mask = write_image(tmp_path / "mask.png", drawn.astype(np.uint8))
    assert np.array_equal(seen(image) > 0, np.rot90(CORNER, -1))
    assert np.array_equal(read_mask(str(mask), str(image), Reading()), np.rot90(CORNER, -1))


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
        read_mask(str(mask), str(image), Reading())


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("white", [4095, 65535])
def test_deep_colours_are_scaled_as_deep_grey_is(tmp_path, name, white):
    cv2.imwrite(tmp_path / name, np.rint(COLOUR[..., ::-1] / 255 * white).astype(np.uint16))
    assert (seen(tmp_path / name) == COLOUR).all()


def test_a_deep_tiff_in_which_zero_is_white_is_inverted(tmp_path):
    file = write_image(tmp_path / "a.tif", RAMP.astype(np.uint16) * 257, tiffinfo={262: 0})
    assert (seen(file) == 255 - RAMP).all()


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
    image, mask = write_image(tmp_path / "image.png", COLOUR), write_image(tmp_path / name, MASKS[name])
    assert np.array_equal(read_mask(str(mask), str(image), Reading()), CORNER)


@pytest.mark.parametrize("syntax", [None, RLELossless, JPEG2000Lossless])
@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_dicom_is_rescaled_windowed_and_inverted(tmp_path, syntax, photometric):
    stored = np.tile(np.array([0, 400, 450, 550, 600, 4000], dtype=np.uint16), (40, 8))
    tags = {
        "RescaleSlope": 2,
        "RescaleIntercept": -1000,
        "WindowCenter": [0.5, 900],
        "WindowWidth": [401, 50],
    }
    grey = np.array([0, 0, 64, 191, 255, 255])  # Of −1000, −200, −100, 100, 200 and 7000 in a window of ±200
    file = write_dicom(tmp_path / "scan", stored, photometric=photometric, syntax=syntax, **tags)
    assert seen(file)[0, :6].tolist() == list(255 - grey if photometric == "MONOCHROME1" else grey)


def test_dicom_without_a_window_spans_its_values(tmp_path):
    file = write_dicom(tmp_path / "a.dcm", RAMP.astype(np.int16) * 4 - 300, bits=16)
    assert (seen(file) == RAMP).all()


def item(**tags):
    one = Dataset()
    one.update(tags)
    return [one]


def lookup(descriptor, data):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", descriptor)
    table.add_new("LUTData", "OW" if isinstance(data, bytes) else "US", data)
    return [table]


def palette(count, bits, data):
    names = [f"{colour}PaletteColorLookupTable" for colour in ("Red", "Green", "Blue")]
    tags = {f"{name}Descriptor": [count, 0, bits] for name in names} | {f"{name}Data": data for name in names}
    return {"photometric": "PALETTE COLOR", **tags}


QUARTERS = np.arange(1024) // 4
SHOWN_ALIKE = {
    "16-bit table": {"VOILUTSequence": lookup([1024, 0, 16], (QUARTERS * 257).tolist())},
    "8-bit table": {"VOILUTSequence": lookup([1024, 0, 8], QUARTERS.tolist())},
    "packed table": {"VOILUTSequence": lookup([1024, 0, 8], QUARTERS.astype("u1").tobytes())},
    "12-bit modality table": {"ModalityLUTSequence": lookup([1024, 0, 12], QUARTERS.tolist())},
    "empty rescale": {"RescaleSlope": None, "RescaleIntercept": None},
    "16-bit palette": palette(1024, 16, (QUARTERS * 257).astype("<u2").tobytes()),
    "8-bit palette": palette(1024, 8, QUARTERS.astype("u1").tobytes()),
    "8-bit palette in words": palette(1024, 8, QUARTERS.astype("<u2").tobytes()),
}


@pytest.mark.parametrize("name", SHOWN_ALIKE)
def test_dicom_follows_its_lookup_tables(tmp_path, name):
    file = write_dicom(
        tmp_path / "a.dcm", np.array([[0, 4, 400, 1020]], dtype=np.uint16), **SHOWN_ALIKE[name]
    )
    assert np.atleast_3d(seen(file))[0, :, 0].tolist() == [0, 1, 100, 255]


def test_enhanced_dicom_has_its_rescale_and_window_in_functional_groups(tmp_path):
    file = write_dicom(
        tmp_path / "a.dcm",
        np.array([[0, 1000, 1100, 4000]], dtype=np.uint16),
        SharedFunctionalGroupsSequence=item(FrameVOILUTSequence=item(WindowCenter=128, WindowWidth=256)),
        PerFrameFunctionalGroupsSequence=item(
            PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-1000)
        ),
    )
    assert seen(file).tolist() == [[0, 0, 100, 255]]


def test_padding_takes_no_grey_levels_from_the_image(tmp_path):
    stored = np.array([[-30000, 0, 400, 1020]], dtype=np.int16)
    file = write_dicom(tmp_path / "a.dcm", stored, bits=16, PixelPaddingValue=-30000)
    assert seen(file).tolist() == [[0, 0, 100, 255]]


def test_colour_dicom_keeps_its_colours(tmp_path):
    assert (seen(write_dicom(tmp_path / "a.dcm", COLOUR, photometric="RGB", bits=8)) == COLOUR).all()


def test_volumes_and_videos_are_named_as_such(tmp_path):
    frames = {"save_all": True, "append_images": [Image.fromarray(255 - RAMP)]}
    files = [write_image(tmp_path / name, RAMP, **frames) for name in ("a.tif", "a.gif")]
    files.append(write_dicom(tmp_path / "a.dcm", np.zeros((3, 4, 4), dtype=np.uint16)))
    for file in [*files, tmp_path / "a.nii.gz", tmp_path / "a.MP4"]:
        with pytest.raises(BadFile, match=r"is a (volume|video)"):
            check_header(str(file))


@pytest.mark.parametrize("name", ["a.tif", "a.mpo"])
def test_a_preview_does_not_make_a_volume(tmp_path, name):
    file = write_image(tmp_path / name, RAMP, save_all=True, append_images=[Image.new("L", (8, 8))])
    assert seen(file).shape == RAMP.shape


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_an_image_past_the_pixel_limit_is_refused_by_its_header(tmp_path, side):
    (tmp_path / "a.pgm").write_bytes(f"P5 {side} {side} 255 ".encode())
    with pytest.raises(BadFile, match="more than 80,000,000 pixels"):
        check_header(str(tmp_path / "a.pgm"))
