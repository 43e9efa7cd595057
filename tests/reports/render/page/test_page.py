import re

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import ActionChains, Keys

EXPLAINERS = ".ranking tbody td:first-child"
NAMED = {
    "gradcam": {"title": "Grad-CAM", "meaning": "A coarse map."},
    "integrated_gradients": {"title": "Integrated Gradients", "meaning": "It fades the image in."},
    "input_x_gradient": {"title": "Input × Gradient", "meaning": "It weighs each pixel."},
    "random": {"title": "Random control", "meaning": "Mere noise."},
}
IN_VIEW = "(box => box.right <= innerWidth && box.bottom <= innerHeight)(node.getBoundingClientRect())"


def first_words(page, selector):
    return [text.split()[0] for text in page.texts(selector)]


@pytest.fixture
def judged(make_run, add_maps):
    """On `plain`, Grad-CAM is informative and Integrated Gradients is not. On `other`, neither is."""
    noise = np.tile([-0.02, 0.02], 15)
    levels = {"plain": (0.0, 0.35, 0.01), "other": (0.0, 0.0, 0.01)}
    cells = {
        (model, label, "added_faithfulness"): list(level + noise * (1 + position))
        for model, own in levels.items()
        for position, (label, level) in enumerate(
            zip(["integrated_gradients", "gradcam", "random"], own, strict=True)
        )
    }
    run = make_run(cells, explainers={label: NAMED[label] for _, label, _ in cells})
    return add_maps(run, lambda *_: np.pad(np.ones((4, 4)), 6))


@pytest.mark.parametrize("screen", [(1366, 768), (390, 844)])
def test_the_first_screen_says_which_explainer_to_use_and_how_sure_that_is(visit, judged, screen):
    page = visit(judged)
    page.resize(*screen)
    best = judged.verdict.set_index(["model", "explainer"]).loc["plain", "gradcam"]
    assert page.texts(".glance a") == [
        "Model plain: Use Grad-CAM. It follows the model moderately.",
        "Model other: Use none of these explainers.",
    ]
    assert (
        f"0.35 of at most 1, very likely between {best.low:.2f} and {best.high:.2f}"
        in page.texts(".certainty")[0]
    )
    assert page.texts("#verdict-0-0 .row .name") == ["Grad-CAM", "Integrated Gradients", "Best control"]
    assert page.texts("#verdict-0-0 .row .remark")[:2] == ["informative", "uninformative"]
    assert page.each("#verdict-0-0 :is(h2, .certainty, .bar)", IN_VIEW) == [True] * 4
    assert page.each("#verdict-0-0 :is(.map, .next)", IN_VIEW) == [screen[0] > 400] * 4


def test_a_built_in_data_sets_class_codes_are_spelt_out_and_nobody_elses(visit, make_run):
    cells = {("plain", "gradient", "focus"): 0.5}
    page = visit(make_run(cells, "ISIC2018"), make_run(cells, "Mine"))
    assert page.texts(".verdict .classes") == ["MEL: melanoma; NV: melanocytic naevus."]


def test_a_verdicts_bar_spans_its_interval_on_the_axis(visit, judged):
    page = visit(judged)
    ticks = page.each(
        "#verdict-0-0 .tick",
        "[+node.textContent, (box => box.x + box.width / 2)(node.getBoundingClientRect())]",
    )
    ends = page.each(
        "#verdict-0-0 .chosen .bar", "(box => [box.left, box.right])(node.getBoundingClientRect())"
    )
    best = judged.verdict.set_index(["model", "explainer"]).loc["plain", "gradcam"]
    values, places = np.transpose(ticks)
    assert np.polyval(np.polyfit(places, values, 1), ends[0]) == pytest.approx(
        [best.low, best.high], abs=0.003
    )


@pytest.mark.parametrize("anonymous", [False, True])
def test_suspect_patches_are_on_the_first_screen(visit, make_judged, anonymous):
    images = [f"image{i}" for i in range(12)]
    pasted = pd.DataFrame({"dataset": "isic", "model": "plain", "class": "NV", "cluster": 1, "image": images})
    pasted = pasted.assign(group=images, flipped=1.0, flipped_by_chance=0.0, hosts=8)
    plain = make_judged(
        {("plain", "gradient", "focus"): [0.5] * 12}, tables={"pasted": pasted}, patches="examined"
    )
    patches = {("plain", "NV", image): np.full((8, 8, 3), 90, np.uint8) for image in images}
    page = visit(plain.in_memory(plain.info, plain.tables, patches=patches), anonymous=anonymous)
    assert "patch decides NV" in page.texts(".verdict .warning")[0]
    assert page.each(".verdict .warning img", IN_VIEW) == ([] if anonymous else [True] * 12)
    assert ("Decisive patches" in page.texts("h2")) != anonymous


def test_back_shows_the_numbers_of_the_model_in_the_menu(visit, make_study):
    def shown():
        menu = page.each("#model, #gallery-order, #filter, #every-model", "[node.value, node.checked]")
        return menu, page.texts("#ranked-model, #intervals h3, #intervals .value, .ranking td")

    page = visit(make_study(), make_study(["own", "bcos2"], title="Herlev"))
    at_first = shown()
    page.choose("run", "Herlev")
    page.choose("model", "bcos2 (ID 2, B-cos DN121 (converted))")
    page.one("#filter").send_keys("grad", Keys.TAB)
    page.click("nav a[href='#intervals']")
    chosen = shown()
    page.get("data:text/html,elsewhere")
    page.back()
    assert shown() == chosen != at_first
    page.refresh()
    assert shown() == chosen


def test_every_table_and_figure_names_its_model(visit, make_thesis):
    page = visit(make_thesis(model="resnet"))
    around = "node.closest('.card, .case, [data-run], .overview').innerText"
    parts = page.each("main :is(.card, .case, table:not(.ranking, .heat))", around)
    assert len(parts) >= 20
    assert [text for text in parts if "resnet" not in text] == []
    assert page.texts("#ranked-model") == ["model resnet (ID 1, DN121)"]


def test_a_name_is_the_same_everywhere_and_shows_its_meaning_to_pointer_and_keyboard(visit, judged):
    page = visit(judged)
    assert not re.search(
        r"gradcam|\bGC\b|integrated_gradients|\bIG\b",
        " ".join(page.texts("header, section:not(#provenance)")),
    )
    assert {"A coarse map.", "Mere noise."} <= set(page.texts("#glossary dd"))
    ActionChains(page).move_to_element(page.one(".plot .term")).perform()
    assert page.texts("#meaning") == ["A coarse map."]
    page.one(".plot .term").send_keys(Keys.TAB)
    assert page.texts("#meaning") == ["It fades the image in."]


def test_the_leaderboard_sorts_best_first_and_back_with_missing_values_last(visit, make_run):
    values = {"gradient": 9.0, "own": "zero_map", "gradcam": 10.0, "random": -1.0}
    page = visit(make_run({("plain", e, m): v for e, v in values.items() for m in ("focus", "selectivity")}))
    orders = []
    for column in (3, 3, 4, 1):
        page.click(f".ranking th:nth-child({column}) button")
        orders.append(" ".join(first_words(page, EXPLAINERS)))
    assert orders == [
        *["gradcam gradient random own", "random gradient gradcam own"],
        *["random gradient gradcam own", "gradcam gradient own random"],
    ]


def test_the_filter_knows_names_and_tags_and_no_hidden_column(visit, make_study):
    def found(text):
        page.one("#filter").clear()
        page.one("#filter").send_keys(text)
        return first_words(page, EXPLAINERS)

    page = visit(make_study(explainers=NAMED))
    assert len(page.texts(EXPLAINERS)) == 7
    assert [found(text) for text in ("IG", "Grad-CAM", "gradcam", "IxG", "plain", "INHERENT")] == [
        ["Integrated"], ["Grad-CAM"], ["Grad-CAM"], ["Input"], [], []
    ]  # fmt: skip
    page.click("#every-model")
    assert (first_words(page, EXPLAINERS), len(found("plain"))) == (["bcos"], 7)


def test_charts_and_subgroups_follow_the_chosen_data_set_and_model(visit, make_thesis, make_run):
    page = visit(make_thesis(), make_run({("plain", "own", "focus"): 0.5}, "Herlev"))
    assert len(page.texts("#curves polyline")) == 4 + 3
    page.choose("subgroup-column", "site")
    assert page.texts("#subgroups .card:first-child .row")[0] == "Graz (n=4) 4.00"
    page.choose("model", "other (ID 2, DN121)")
    assert first_words(page, "#intervals h4") == ["ROAD"]
    assert page.texts("#curves h4")[0] == "gradcam. Model plain", (
        "an experiment on another model stays in view"
    )
    page.choose("run", "Herlev")
    assert first_words(page, EXPLAINERS) == ["own"]
    assert not {"Gallery", "Curves"} & {*page.texts("h2"), *page.texts("nav a")}


@pytest.mark.parametrize("name", ["a_b & 50% <b>|=1+1", "</script><img src=x>\"'<!--", "__proto__"])
def test_names_stay_text(visit, make_thesis, name):
    page = visit(make_thesis(name, model=name))
    page.click("#every-model")
    for place in (".kicker", ".ranking td", "#intervals .name", ".legend span", ".heat th"):
        assert name in page.texts(place), place
    assert f"{name} 16.0" in page.texts("#gallery figcaption")
    assert not page.execute_script(
        "return document.querySelector('img[src=x], main :is(h2, h3, h4, th, dt) b')"
    )


@pytest.mark.parametrize("anonymous", [False, True])
def test_on_a_phone_in_the_dark_nothing_is_too_wide_or_cut_short(visit, make_thesis, anonymous):
    page = visit(make_thesis("a_long_name_" * 8), anonymous=anonymous)
    page.resize(360, 740)
    page.execute_cdp_cmd(
        "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": "dark"}]}
    )
    assert page.execute_script("return document.documentElement.scrollWidth") <= 360
    assert not any(page.each("figcaption, .case p, .name, h4", "node.scrollWidth > node.clientWidth"))
    assert max(map(int, re.findall(r"\d+", page.one("body").value_of_css_property("background-color")))) < 64
    assert bool(page.texts("img")) == bool(page.texts("#privacy")) != anonymous


def test_on_a_phone_the_names_of_a_tables_rows_stay_in_view(visit, make_study):
    page = visit(make_study())
    page.resize(390, 844)
    scrolled = page.each(".scroll", "(node.scrollLeft = 9999, node.scrollLeft)")
    assert sum(map(bool, scrolled)) >= 3
    assert page.texts(".overview td.key") == ["plain (ID 1, DN121)", "bcos (ID 2, B-cos DN121 (converted))"]
    assert all(0 <= left < 150 for left in page.each("td.key", "node.getBoundingClientRect().left"))


def test_a_run_without_values_opens(visit, make_run):
    page = visit(make_run({("plain", "gradient", "focus"): "no_mask"}))
    assert page.texts(EXPLAINERS) == ["gradient post-hoc"]
