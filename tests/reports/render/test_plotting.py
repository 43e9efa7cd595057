import numpy as np
import pytest
import torch
from matplotlib import pyplot

from reports import plot_maps

IMAGES = torch.rand(2, 3, 10, 14, generator=torch.Generator().manual_seed(0))
MAPS = torch.zeros(2, 10, 14)
MAPS[:, :3, :4], MAPS[:, 7:, 10:] = 2, -2


def layers(figure):
    return [np.asarray(picture.get_array()) for axes in figure.axes for picture in axes.images]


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
    image, _, overlay, *_ = layers(plot_maps(images, maps))
    np.testing.assert_allclose(image, IMAGES[0].permute(1, 2, 0), atol=0.02)
    assert overlay[0, 0, 0] > overlay[0, 0, 2], "red for the class"
    assert overlay[-1, -1, 0] < overlay[-1, -1, 2], "blue against it"
    np.testing.assert_array_equal(overlay[..., 3] > 0, MAPS[0] != 0)


@pytest.mark.parametrize("image", [IMAGES[0], IMAGES[0, 0], IMAGES[:1], IMAGES[0].permute(1, 2, 0)])
def test_a_single_image_needs_no_batch(image):
    assert layers(plot_maps(image, MAPS[0], titles="one"))[0].shape == (10, 14, 3)


def test_an_outline_lies_around_its_mask_and_names_stay_text():
    figure = plot_maps(IMAGES, {"$a_": MAPS * np.nan}, masks=MAPS < 0, titles=torch.tensor([4, 5]))
    (outline,) = figure.axes[1].collections[0].get_paths()
    assert outline.vertices.min(0) == pytest.approx([10, 7])
    assert (figure.axes[1].get_title(), figure.axes[2].get_ylabel()) == ("$a_", "5")
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert not pyplot.get_fignums(), "pyplot would show it a second time"


def test_many_images_are_cut_short_and_the_figure_says_so():
    figure = plot_maps(IMAGES, MAPS, limit=1)
    assert len(figure.axes) == 2
    assert "1 of 2 images" in " ".join(figure.get_supxlabel().split())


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
    assert len(run.plot(limit=2).axes) == 2 * 3
    figure = run.plot("scan_5", explainers=["random"])
    image, _, overlay = layers(figure)
    np.testing.assert_allclose(255 * image, run.maps.thumbnail("scan_5"))
    np.testing.assert_array_equal(
        overlay[..., 0] > overlay[..., 2], run.maps.map("plain", "random", "scan_5") > 0
    )
    assert figure.axes[0].get_ylabel() == "NV · scan_5"
    for wrong in ({"images": ["scan_9"]}, {"model": "other"}, {"explainers": "lime"}):
        with pytest.raises(ValueError, match=r"The run has no .* It has"):
            run.plot(**wrong)
