import re

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import Keys

from reports import Run, write_reports
from reports.maps import Volume

IMAGES = [f"image{i}" for i in range(12)]
PIXELS = """(copy => (copy.drawImage(node, 0, 0), [...copy.getImageData(0, 0, node.width, node.height).data]))
    (new OffscreenCanvas(node.width, node.height).getContext("2d"))"""


@pytest.fixture
def make_shown(make_judged):
    """A run whose every image has this map."""

    def make(map_, task="classification", tables=None, **pictures):
        cells = {(model, "gradient", "added_faithfulness"): [0.3, 0.4] * 6 for model in ("plain", "other")}
        run = make_judged(cells)
        info = run.info | {
            "dataset": run.info["dataset"] | {"size": list(map_.shape), "task": task, "channels": 3}
        }
        maps = {(model, "gradient", image): map_ for model in run.study.models for image in IMAGES}
        pictures = {kind: dict.fromkeys(IMAGES, picture) for kind, picture in pictures.items()}
        return Run.in_memory(info, run.tables | (tables or {}), maps=maps, **pictures)

    return make


@pytest.mark.parametrize("shape", [(20, 50), (48, 16)])
def test_an_image_keeps_its_proportions_in_every_tile(visit, make_shown, shape):
    map_ = np.random.default_rng(0).random(shape)
    page = visit(make_shown(map_, thumbnails=np.full((*shape, 3), 99, np.uint8), masks=map_ > 0.5))
    page.click("#gallery figure:nth-child(2) button")
    page.wait_for("#viewer img")
    for place in (".examples", "#gallery", "#viewer", "#evidence"):
        ratios = page.each(f"{place} img", "node.width / node.height")
        assert ratios and ratios == pytest.approx([shape[1] / shape[0]] * len(ratios), rel=0.05), place


def test_a_volume_opens_at_its_maps_peak_and_each_slider_moves_its_own_plane(visit, make_shown):
    scan = np.random.default_rng(0).integers(256, size=(6, 8, 10), dtype=np.uint8)
    map_ = np.zeros(scan.shape)
    map_[4, 2, 7] = 1
    page = visit(make_shown(map_, volumes=Volume(scan, map_ > 0)))

    def planes(layer, channel):
        found = page.each(f"#viewer canvas.{layer}", f"[node.height, {PIXELS}]")
        return [np.reshape(pixels, (height, -1, 4))[..., channel].tolist() for height, pixels in found]

    assert "The first of its 3 channels is shown" in page.texts("#gallery-grid .caption")[0]
    page.click("#gallery figure:nth-child(2) button")
    assert page.wait_for("#viewer figcaption") == [
        "first axis, 5 of 6",
        "second axis, 3 of 8",
        "third axis, 8 of 10",
    ]
    assert planes("photo", 0) == [scan[4].tolist(), scan[:, 2].tolist(), scan[:, :, 7].tolist()]
    assert [np.argwhere(plane).tolist() for plane in planes("map", 3)] == [[[2, 7]], [[4, 7]], [[4, 2]]]
    page.one("#viewer figure:nth-child(2) input").send_keys(Keys.RIGHT)
    assert planes("photo", 0) == [scan[4].tolist(), scan[:, 3].tolist(), scan[:, :, 7].tolist()]
    assert [np.any(plane) for plane in planes("outline", 3)] == [True, False, True]


def test_large_volumes_keep_the_page_within_its_size(make_shown, tmp_path, no_figures, monkeypatch):
    monkeypatch.setattr("reports.render.page.MOST_GALLERY_BYTES", 2_000_000)
    map_ = np.random.default_rng(0).normal(size=(72, 72, 72)).astype(np.float32)
    write_reports([make_shown(map_, volumes=Volume((128 + 20 * map_).astype(np.uint8)))], tmp_path, ["html"])
    assert 1_500_000 < (tmp_path / "report.html").stat().st_size < 2_200_000


def tables_of(task, predictions):
    rows = pd.concat(
        pd.DataFrame({"dataset": "isic", "model": model, "image": IMAGES, "group": IMAGES} | own)
        for model, own in predictions.items()
    )
    return {
        "predictions": rows,
        "task": pd.DataFrame(task).assign(dataset="isic", model=list(predictions), images=12),
    }


def test_a_regression_shows_values_and_errors_and_never_speaks_of_classes(visit, make_shown):
    truth = 3000.0 + 100 * np.arange(12)
    errors = {"plain": np.tile([10.0, -10], 6), "other": np.tile([200.0, -200], 6)}
    predictions = {
        model: {"label": truth, "predicted": truth + own, "error": own} for model, own in errors.items()
    }
    scores = {"mae": [10, 200], "rmse": [10, 200], "correlation": [0.99, 0.85]}
    grey = np.full((8, 8, 3), 99, np.uint8)
    page = visit(
        make_shown(np.pad(np.ones((2, 2)), 3), "regression", tables_of(scores, predictions), thumbnails=grey)
    )
    assert page.texts(".examples .facts")[0] == "Truth: 3,000 Predicted: 3,010"
    assert "off by 200 on average" in page.texts(".whose")[1]
    assert page.texts(".overview th")[-4:-1] == ["MAE ↓", "RMSE ↓", "Correlation ↑"]
    assert page.texts(".overview tbody tr:first-child u")[:3] == ["10.0", "10.0", "0.990"]
    assert (
        re.findall(r".{0,30}(?:class|accura|probabilit|planted).{0,30}", " ".join(page.texts("main")), re.I)
        == []
    )


def test_a_segmentation_shows_dice(visit, make_shown):
    own = {"label": "NV", "predicted": "NV", "target": "NV", "dice": 0.8, "dice_NV": 0.75}
    tables = tables_of({"dice": [0.8, 0.8]}, {"plain": own, "other": own})
    page = visit(make_shown(np.eye(8), "segmentation", tables, thumbnails=np.full((8, 8, 3), 99, np.uint8)))
    assert page.texts(".examples .facts")[0] == "Explained: NV Overlap with the truth: 75% (Dice)"
    assert page.texts(".overview th")[-2] == "Dice ↑"
    assert "by 80% (Dice)" in page.texts(".whose")[0]
