import json
import shutil

import pytest
from selenium import webdriver

from reports import write_reports

FLAGS = ("--headless=new", "--no-sandbox", "--disable-dev-shm-usage", "--disable-background-networking")


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("chromium and chromium-driver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in (*FLAGS, "--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1366,900"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with pytest.MonkeyPatch.context() as patch:
        # With a driver named, Selenium's manager does not run. If it did, it would stay offline.
        patch.setenv("SE_OFFLINE", "true")
        patch.setenv("SE_AVOID_STATS", "true")
        with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
            yield chrome


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("reports.output.write_figures", lambda *_: [])


@pytest.fixture
def visit(browser, tmp_path, no_figures):
    """Opens the runs' page. Whatever the test then does, the page must log nothing and request nothing."""
    page = tmp_path / "out" / "report.html"

    def open_(*runs, **options):
        write_reports(runs, page.parent, ["html"], **options)
        browser.get_log("performance")
        browser.get(page.as_uri())
        return browser

    yield open_
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = {e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"}
    assert {url for url in urls if not url.startswith("data:")} == {page.as_uri()}
