import numpy as np
import pytest
import torch
from matplotlib import pyplot

from reports import plot_maps

IMAGES = torch.rand(2, 3, 10, 14, generator=torch.Generator().manual_seed(0))
MAPS = torch.zeros(2, 10, 14)
MAPS[:, :3, :4], MAPS[:, 7:, 10:] = 2, -2


def tiles(figure):
    """Shaped (rows, columns, height, width, 3)."""
    axes = figure.axes[0]
    rows = np.split(np.asarray(axes.images[0].get_array(), int), len(axes.get_yticks()))
    return np.array([np.split(row, len(axes.get_xticks()), axis=1) for row in rows])


def at(tile, down, across):
    """The colour at these shares of its height and width."""
    return tile[int(down * tile.shape[0]), int(across * tile.shape[1])]


def names(figure):
    return [
        [text.get_text() for text in axis.get_ticklabels()]
        for axis in (figure.axes[0].yaxis, figure.axes[0].xaxis)
    ]


def is_green(pixels):
    return (pixels[..., 1] > pixels[..., 0] + 120) & (pixels[..., 1] > pixels[..., 2] + 30)


@pytest.mark.parametrize(
    ("images", "maps"),
    [
        (IMAGES.clone().requires_grad_(), MAPS.bfloat16()),
        (IMAGES.permute(0, 2, 3, 1).numpy(), MAPS.numpy()),
        ((255 * IMAGES).round().byte(), MAPS[:, None].expand(2, 3, 10, 14)),
        (list(IMAGES), {"name": list(MAPS)}),
        ((IMAGES - 0.5) / 0.2, MAPS),
    ],
    ids=["tensors", "channels last", "bytes and maps with channels", "lists", "normalised"],
)
def test_every_form_of_the_same_images_and_maps_gives_the_same_picture(images, maps):
    (image, overlaid), _ = tiles(plot_maps(images, maps))
    assert at(image, 0.55, 7.5 / 14) == pytest.approx(255 * IMAGES[0, :, 5, 7], abs=25)
    (red, _, blue), against = at(overlaid, 0.15, 0.15), at(overlaid, 0.85, 0.85)
    assert red > blue + 100, "red for the answer"
    assert against[2] > against[0] + 100, "blue against it"
    assert np.ptp(at(overlaid, 0.5, 0.5)) == 0, "the grey image where the map is zero"


@pytest.mark.parametrize("image", [IMAGES[0], IMAGES[0, 0], IMAGES[:1], IMAGES[0].permute(1, 2, 0)])
def test_a_single_image_needs_no_batch(image):
    assert names(plot_maps(image, MAPS[0], titles="one")) == [["one"], ["Image", "map"]]


def test_a_wide_image_keeps_its_shape_and_has_a_colour_bar():
    figure = plot_maps(IMAGES[:1], MAPS[:1])
    grid, bar = (axes.get_window_extent() for axes in figure.axes)
    assert grid.width / grid.height == pytest.approx(2 * 14 / 10, rel=0.01)
    assert bar.y1 < grid.y0
    assert [text.get_text() for text in figure.axes[1].get_xticklabels()] == ["against", "none", "strongest"]


def test_an_outline_lies_around_its_mask_and_names_stay_text():
    figure = plot_maps(0 * IMAGES, {"$a_": MAPS * np.nan}, masks=MAPS < 0, titles=torch.tensor([4, 5]))
    for tile in tiles(figure)[0]:
        corner = np.argwhere(is_green(tile)).min(0) / tile.shape[:2]
        assert corner == pytest.approx([7 / 10, 10 / 14], abs=0.03)
    assert names(figure) == [["4", "5"], ["Image", "$a_"]]
    assert "green line" in figure.caption
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert not pyplot.get_fignums(), "pyplot would show it a second time"


def test_a_volume_is_cut_in_three_planes_through_each_maps_peak():
    volumes, maps = torch.zeros(1, 1, 12, 12, 12), torch.zeros(1, 12, 12, 12)
    maps[0, 1, 4, 10] = 1
    figure = plot_maps(volumes, {"spot": maps})
    assert names(figure) == [["Image", "spot"], [""]]
    planes = np.array_split(tiles(figure)[1, 0], 3, axis=1)
    for plane, expected in zip(planes, [(4, 10), (1, 10), (1, 4)], strict=True):
        redness = plane[..., 0] - plane[..., 2]
        found = np.unravel_index(redness.argmax(), redness.shape) / np.array(redness.shape)
        assert 12 * found == pytest.approx(np.add(expected, 0.5), abs=1.5)
    assert "three planes" in figure.caption


def test_many_images_are_cut_short_and_the_figure_says_so():
    figure = plot_maps(IMAGES, MAPS, limit=1)
    assert tiles(figure).shape[:2] == (1, 2)
    assert figure.axes[0].get_title() == "1 of 2 images"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"maps": {"own": MAPS[:1]}}, r'maps "own" are shaped \(1, 10, 14\). Give \(2, H, W\)'),
        ({"masks": MAPS[0]}, "masks are shaped"),
        ({"titles": ["a"]}, "1 titles for 2 images"),
        ({"images": torch.rand(2, 5, 10, 14)}, "1 or 3 channels"),
        ({"images": []}, "images are shaped"),
        ({"limit": 0}, "at least 1"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        plot_maps(**{"images": IMAGES, "maps": MAPS} | changes)


def test_a_run_plots_the_images_and_explainers_that_are_asked_for(make_bare):
    run = make_bare()
    assert tiles(run.plot(limit=2)).shape[:2] == (2, 3)
    figure = run.plot("scan_5", explainers=["random"])
    alone = plot_maps(
        np.asarray(run.maps.thumbnail("scan_5")),
        run.maps.map("plain", "random", "scan_5"),
        masks=np.asarray(run.maps.mask("scan_5")),
    )
    np.testing.assert_array_equal(tiles(figure), tiles(alone))
    assert names(figure) == [["scan_5\nTruth: NV\nPredicted: NV\nExplained: NV"], ["Image", "random"]]
    assert figure.axes[0].get_title() == "Model plain"
    for wrong in ({"images": ["scan_9"]}, {"model": "other"}, {"explainers": "lime"}):
        with pytest.raises(ValueError, match=r"The run has no .* It has"):
            run.plot(**wrong)
