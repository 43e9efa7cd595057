import json
import re

import pytest
from selenium import webdriver
from selenium.webdriver.support.select import Select

from reports import write_reports

CSS = "css selector"
EXPLAINERS = ".ranking tbody td:first-child"
SHOWN = """return [...document.querySelectorAll(arguments[0])]
    .filter(node => node.checkVisibility()).map(node => node.textContent)"""


def texts(page, selector):
    return [text.strip() for text in page.execute_script(SHOWN, selector)]


def first_words(page, selector):
    return [text.split()[0] for text in texts(page, selector)]


def click(page, selector):
    element = page.find_element(CSS, selector)
    page.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    element.click()


def choose(page, name, text):
    Select(page.find_element(CSS, f"#{name}")).select_by_visible_text(text)


def test_the_leaderboard_sorts_best_first_and_back_with_missing_values_last(visit, make_run):
    values = {"gradient": 9.0, "own": "zero_map", "gradcam": 10.0, "random": -1.0}
    page = visit(make_run({("plain", e, m): v for e, v in values.items() for m in ("focus", "selectivity")}))
    orders = []
    for column in (3, 3, 4, 1):
        click(page, f".ranking th:nth-child({column}) button")
        orders.append(" ".join(first_words(page, EXPLAINERS)))
    assert orders == [
        *["gradcam gradient random own", "random gradient gradcam own"],
        *["random gradient gradcam own", "gradcam gradient own random"],
    ]


def test_the_leaderboard_filters_by_model_and_by_text(visit, make_study):
    page = visit(make_study())
    assert len(texts(page, EXPLAINERS)) == 7
    page.find_element(CSS, "#filter").send_keys("INHERENT")
    assert texts(page, EXPLAINERS) == []
    click(page, "#every-model")
    assert first_words(page, EXPLAINERS) == ["bcos"]


def test_the_gallery_shows_best_and_worst_cases_and_obeys_its_controls(visit, make_thesis):
    page = visit(make_thesis())
    assert texts(page, "#gallery tbody tr:first-child small") == ["NV · scan_7", "8.00", "16.0"]
    choose(page, "gallery-order", "Worst first")
    click(page, "#gallery-controls")
    assert texts(page, "#gallery tbody tr:first-child small") == ["NV · scan_0", "1.00", "2.00", "0.500"]
    click(page, "#more")
    assert len(texts(page, "#gallery tbody tr")) == 8
    assert page.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")
    page.find_element(CSS, "#strength").send_keys(webdriver.Keys.HOME)
    assert page.find_element(CSS, "#gallery .map").value_of_css_property("opacity") == "0"
    assert texts(page, "#gallery .outline")
    click(page, "#outline")
    assert not texts(page, "#gallery .outline")


def test_charts_and_subgroups_follow_the_chosen_data_set_and_model(visit, make_thesis, make_run):
    page = visit(make_thesis(), make_run({("plain", "own", "focus"): 0.5}, "Herlev"))
    assert len(texts(page, "#curves polyline")) == 4 + 3
    choose(page, "subgroup-column", "site")
    assert texts(page, "#subgroups .card:first-child .dots > span")[:2] == ["Graz (n=4)", "4.00"]
    choose(page, "model", "other (ID 2, DN121)")
    assert first_words(page, "#intervals h4") == ["road"]
    assert texts(page, "#curves h4")[0] == "plain", "an experiment on another model stays in view"
    choose(page, "run", "Herlev")
    assert first_words(page, EXPLAINERS) == ["own"]
    assert not {"Gallery", "Curves"} & {*texts(page, "h2"), *texts(page, "nav a")}


@pytest.mark.parametrize("name", ["a_b & 50% <b>|=1+1", "</script><img src=x>\"'<!--", "__proto__"])
def test_names_stay_text(visit, make_thesis, name):
    page = visit(make_thesis(name, model=name))
    click(page, "#every-model")
    for place in (
        ".kicker",
        ".ranking td",
        "#intervals .dots > span",
        "#gallery th",
        ".legend span",
        ".heat th",
    ):
        assert name in texts(page, place), place
    assert not page.find_elements(CSS, "img[src=x], main :is(h4, p, th) b")


@pytest.mark.parametrize("anonymous", [False, True])
def test_on_a_phone_in_the_dark_nothing_is_wider_than_the_screen(visit, make_thesis, anonymous):
    page = visit(make_thesis("a_long_name_" * 8), anonymous=anonymous)
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}
    dark = {"features": [{"name": "prefers-color-scheme", "value": "dark"}]}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    page.execute_cdp_cmd("Emulation.setEmulatedMedia", dark)
    width = page.execute_script("return document.documentElement.scrollWidth")
    background = page.find_element(CSS, "body").value_of_css_property("background-color")
    page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert width <= 360
    assert max(map(int, re.findall(r"\d+", background))) < 64
    assert bool(page.find_elements(CSS, "img")) == bool(texts(page, "#privacy")) != anonymous


def test_a_run_without_values_opens(visit, make_run):
    assert texts(visit(make_run({("plain", "gradient", "focus"): "no_mask"})), EXPLAINERS) == [
        "gradient post-hoc"
    ]


def test_a_gallery_short_of_room_keeps_the_best_and_worst_cases(
    make_thesis, monkeypatch, tmp_path, no_figures
):
    monkeypatch.setattr("reports.render.page.MOST_GALLERY_BYTES", 25_000)
    write_reports([make_thesis()], tmp_path, ["html"])
    text = re.search(
        r'id="galleries">(.*?)</script>', (tmp_path / "report.html").read_text(encoding="utf-8")
    )[1]
    images = [case["image"] for case in json.loads(text)[0]["cases"] if case["model"] == "plain"]
    assert len(text) < 25_000
    assert {"scan_0", "scan_7"} <= set(images)
    assert len(images) < 8


@pytest.mark.parametrize("lacking", ["model", "metrics"])
def test_a_run_without_a_model_or_metrics_has_its_gallery(visit, make_bare, lacking):
    page = visit(make_bare(**{lacking: False}))
    assert len(texts(page, "#gallery tbody tr")) == 5
    assert bool(texts(page, ".ranking")) == bool(texts(page, "#gallery-metric")) == (lacking == "model")


def test_the_page_has_the_verdicts_and_copes_with_explainers_that_lack_rows(visit, make_run, add_maps):
    scores = {"gradient": [0.3, 0.4] * 10, "gradcam": [0.0] * 10}
    cells = {("plain", e, m): own for e, own in scores.items() for m in ("focus", "added_faithfulness")}
    cells["plain", "darkness", "added_faithfulness"] = [0.01] * 20
    run = make_run(cells, explainers={"darkness": {"kind": "control"}})
    page = visit(add_maps(run, lambda *_: [[0.0, 1.0], [1.0, 0.0]]))
    assert texts(page, ".verdicts tbody tr:first-child td")[:3] == ["plain", "gradient", "informative"]
    click(page, "#gallery-controls")
    choose(page, "gallery-explainer", "darkness")
    assert texts(page, "#gallery tbody tr:first-child small")[-1] == "–"
