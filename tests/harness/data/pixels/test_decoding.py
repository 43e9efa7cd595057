import cv2
import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread, dcmwrite
from pydicom.dataset import Dataset
from pydicom.uid import JPEG2000Lossless, RLELossless

from harness.data.faults import BadFile
from harness.data.files import image_files
from harness.data.pixels.decoding import check_header, read_image
from harness.data.pixels.intensity import Depth, eight_bit
from tests.harness.data.layouts import patch_image, write_dicom, write_image

RAMP = np.tile(np.arange(256, dtype=np.uint8), (40, 1))
COLOUR = patch_image(0, 0)


def seen(file):
    check_header(str(file))
    pixels = np.asarray(read_image(str(file), Depth()))
    return (pixels if pixels.dtype == np.uint8 else eight_bit(pixels)).astype(int)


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
@pytest.mark.parametrize("white", [4095, 65535])
def test_deep_colours_are_scaled_as_deep_grey_is(tmp_path, name, white):
    cv2.imwrite(tmp_path / name, np.rint(COLOUR[..., ::-1] / 255 * white).astype(np.uint16))
    assert (seen(tmp_path / name) == COLOUR).all()


def test_a_deep_tiff_in_which_zero_is_white_is_inverted(tmp_path):
    file = write_image(tmp_path / "a.tif", RAMP.astype(np.uint16) * 257, tiffinfo={262: 0})
    assert (seen(file) == 255 - RAMP).all()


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


@pytest.mark.parametrize(
    ("photometric", "shape", "inverted"),
    [
        ("MONOCHROME2", "IDENTITY", False),
        ("MONOCHROME2", "INVERSE", True),
        ("MONOCHROME1", "INVERSE", True),
        ("MONOCHROME1", "IDENTITY", True),
    ],
)
def test_dicom_is_inverted_at_most_once(tmp_path, photometric, shape, inverted):
    file = write_dicom(tmp_path / "a.dcm", RAMP, photometric=photometric, bits=8, PresentationLUTShape=shape)
    assert (seen(file) == (255 - RAMP if inverted else RAMP)).all()


@pytest.mark.parametrize("syntax", [None, RLELossless])
@pytest.mark.parametrize("cut", [128, 132])
def test_dicom_needs_no_preamble(tmp_path, cut, syntax):
    file = write_dicom(tmp_path / "a.png", RAMP, bits=8, syntax=syntax)
    file.write_bytes(file.read_bytes()[cut:])
    assert (seen(file) == RAMP).all()


@pytest.mark.parametrize(("implicit", "little"), [(True, True), (False, True), (False, False)])
def test_dicom_without_file_meta_is_found_and_read(tmp_path, implicit, little):
    values = RAMP.astype(np.uint16) * 16
    scan = Dataset(dict(dcmread(write_dicom(tmp_path / "IM0001", values)).items()))
    scan.PixelData = values.astype("<u2" if little else ">u2").tobytes()
    dcmwrite(tmp_path / "IM0001", scan, implicit_vr=implicit, little_endian=little)
    (tmp_path / "notes").write_bytes(bytes([8, 0]) + b"no scan")
    assert (tmp_path / "IM0001").read_bytes()[:2] == (8).to_bytes(2, "little" if little else "big")
    assert image_files(tmp_path) == [tmp_path / "IM0001"]
    assert (seen(tmp_path / "IM0001") == RAMP).all()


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
