from itertools import permutations

import numpy as np
import pytest

from reports.content.pictures import Scene, colours, scaled, three_planes
from reports.maps import resampled
from reports.placement import Placement


def test_a_signed_map_keeps_its_zero_and_a_one_sided_one_is_stretched():
    signed, high = np.tile([-1.0, 0, 2], 100), np.tile([9.0, 9.5, 10], 100)
    assert scaled(signed)[:3] == pytest.approx([-0.5, 0, 1])
    assert scaled(high)[:3] == pytest.approx([0, 0.5, 1])
    assert scaled(-high)[:3] == pytest.approx([0, -0.5, -1])


def test_rounding_is_not_stretched_into_a_pattern_and_one_pixel_does_not_set_the_scale():
    assert not scaled(np.array([1, 1 + 1e-4])).any()
    assert scaled(np.array([1000.0, *[0, 1] * 500]))[:3] == pytest.approx([1, 0, 1])


def test_no_colour_hides_the_image_and_zero_has_none():
    opacity = colours(np.linspace(-1, 1, 21))[:, 3].astype(int)
    assert (opacity[10], opacity.max() < 210) == (0, True)
    assert (np.diff(opacity[10:]) > 0).all() and (np.diff(opacity[:11]) < 0).all()


def test_a_shrunk_volume_holds_the_means_of_its_blocks():
    volume = np.random.default_rng(0).random((4, 6, 8))
    assert resampled(volume, (2, 2, 2)) == pytest.approx(volume.reshape(2, 2, 2, 3, 2, 4).mean((1, 3, 5)))


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("flipped", [False, True])
def test_however_a_volume_is_stored_its_planes_read_as_a_radiologist_expects(order, flipped):
    """The spot is at the patient's right, back and top. The volume is 8 by 10 by 12 mm."""
    values, affine = np.zeros((8, 10, 6)), np.diag([1.0, 1, 2, 1])
    values[6, 2, 5] = 1
    values, affine = values.transpose(order), affine[:, [*order, 3]]
    if flipped:
        values, affine = values[::-1], affine * [-1, 1, 1, 1]
    scene = Scene((255 * values).astype(np.uint8), None, True, Placement.of(affine, affine, values.shape))
    planes = three_planes(scene.volume, scene.point_of(values))
    spots = [(plane.shape, np.unravel_index(plane.argmax(), plane.shape)) for plane in planes]
    assert dict(zip(scene.planes, spots, strict=True)) == {
        "axial": ((10, 8), (7, 1)), "coronal": ((12, 8), (0, 1)), "sagittal": ((12, 10), (0, 7))
    }  # fmt: skip
