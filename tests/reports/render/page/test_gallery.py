import io
from itertools import product

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import Keys

FIRST = "#gallery .case:nth-of-type(1)"


def picture_of(element):
    return np.asarray(Image.open(io.BytesIO(element.screenshot_as_png)).convert("RGB"), int)


def test_the_gallery_shows_best_and_worst_cases_and_obeys_its_controls(visit, make_thesis):
    page = visit(make_thesis())
    assert page.texts(f"{FIRST} b") == ["scan_7", "8.00", "16.0"]
    page.choose("gallery-order", "Worst first")
    page.click("#gallery-controls")
    assert page.texts(f"{FIRST} b") == ["scan_0", "1.00", "2.00", "0.500"]
    page.click("#more")
    assert len(page.texts("#gallery .case")) == 8
    assert all(page.each("img", "node.naturalWidth"))
    page.one("#strength").send_keys(Keys.HOME)
    assert page.one("#gallery .map").value_of_css_property("opacity") == "0"
    assert page.texts("#gallery .outline")
    page.click("#outline")
    assert not page.texts("#gallery .outline")


def test_a_tile_is_enlarged_and_closed_by_keyboard(visit, make_thesis):
    page = visit(make_thesis())
    page.one(f"{FIRST} button").send_keys(Keys.TAB)
    tile = page.switch_to.active_element
    tile.send_keys(Keys.ENTER)
    assert page.wait_for("#viewer h3") == ["gradient map of scan_7. Model plain (ID 1, DN121)"]
    assert page.one("#viewer .map").size["width"] > 3 * tile.size["width"]
    assert page.texts("#viewer .colour-bar") == ["against none strongest"]
    page.switch_to.active_element.send_keys(Keys.ESCAPE)
    assert (page.texts("#viewer"), page.switch_to.active_element) == ([], tile)


def test_a_map_that_is_high_everywhere_is_no_solid_tile(visit, make_run, add_maps):
    ramp = np.tile(np.linspace(9, 10, 40), (40, 1))
    page = visit(add_maps(make_run({("plain", "gradcam", "focus"): 0.5}), lambda *_: ramp, masks=False))
    red, _, blue = picture_of(page.one(".examples .map")).T[:, :, 30]
    assert (red - blue)[2] < 10
    assert (red - blue)[-3] > 100


def test_short_of_room_every_order_still_starts_with_its_true_end(visit, make_run, add_maps, monkeypatch):
    monkeypatch.setattr("reports.render.page.MOST_GALLERY_BYTES", 45_000)
    generator, labels = np.random.default_rng(0), ["gradient", "gradcam", "own"]
    cells = {("plain", e, m): list(generator.random(60)) for e in labels for m in ("focus", "selectivity")}
    page = visit(add_maps(make_run(cells), lambda *_: generator.normal(size=(24, 24))))
    assert "of the 60 images" in page.texts("#gallery-grid .caption")[0]
    assert len(page.execute_script("return document.getElementById('galleries').textContent")) < 45_000
    for (_, label, metric), order in product(cells, ("Best first", "Worst first")):
        page.choose("gallery-metric", {"focus": "Focus", "selectivity": "Selectivity"}[metric])
        page.choose("gallery-explainer", label)
        page.choose("gallery-order", order)
        pick = np.argmax if (metric == "focus") == (order == "Best first") else np.argmin
        image = f"image{pick(cells['plain', label, metric])}"
        assert f"Enlarge: {label} map of {image}" in page.each(f"{FIRST} button", "node.ariaLabel")


@pytest.mark.parametrize("lacking", ["model", "metrics"])
def test_a_run_without_a_model_or_metrics_has_its_gallery(visit, make_bare, lacking):
    page = visit(make_bare(**{lacking: False}))
    assert len(page.texts("#gallery .case")) == 5
    assert page.texts(".verdict h2") == ["This run gives no verdict."]
    assert bool(page.texts(".ranking")) == bool(page.texts("#gallery-metric")) == (lacking == "model")


def test_the_gallery_copes_with_explainers_that_lack_rows(visit, make_run, add_maps):
    scores = {"gradient": [0.3, 0.4] * 10, "gradcam": [0.0] * 10}
    cells = {("plain", e, m): own for e, own in scores.items() for m in ("focus", "added_faithfulness")}
    cells["plain", "darkness", "added_faithfulness"] = [0.01] * 20
    run = make_run(cells, explainers={"darkness": {"kind": "control"}})
    page = visit(add_maps(run, lambda *_: [[0.0, 1.0], [1.0, 0.0]]))
    assert page.texts(".verdicts tbody tr:first-child td")[:3] == ["plain", "gradient", "informative"]
    page.click("#gallery-controls")
    page.choose("gallery-order", "Worst first")
    assert page.texts(f"{FIRST} figcaption")[-1] == "darkness –"
    assert page.texts(f"{FIRST} figure:nth-child(3)") == ["no map gradcam –"]


def test_a_real_run_of_100_images_shows_truth_prediction_and_each_explainers_worst(visit, project):
    suite = """
        dataset: {name: phantoms, size: 32, images: 560}
        cohort: {limit: 100, select: all, target: predicted}
        training: {epochs: 1, batch_size: 16, learning_rate: 0.02}
        models: {cnn: {arch: "tiny.py:tiny", init: scratch}}
        explainers: {gradient: {}, gradcam: {}}
        metrics: {sparseness: {}}
        controls: false
        patches: false
    """
    project.write("suite.yaml", suite)
    run = project.run()
    page, rows = visit(run), run.predictions.set_index("image")
    for label, name in {"gradient": "Gradient", "gradcam": "Grad-CAM"}.items():
        page.choose("gallery-explainer", name)
        page.choose("gallery-order", "Worst first")
        scores = run.scores[run.scores["explainer"] == label].set_index("image")["value"]
        assert scores[page.texts("#gallery .case p b")].tolist() == scores.nsmallest(5).tolist()
    page.execute_script("while (!more.hidden) more.click()")
    shown = dict(zip(page.texts("#gallery .case p b"), page.texts("#gallery .facts"), strict=True))
    assert len(shown) == 100
    assert 0 < rows.loc[list(shown), "correct"].sum() < 100
    for image, text in shown.items():
        row = rows.loc[image]
        prediction = f"{row.predicted} ({row['p_' + row.predicted]:.0%})" + ", wrong" * (not row.correct)
        assert text == f"Truth: {row.label} Predicted: {prediction} Explained: {row.predicted}"
