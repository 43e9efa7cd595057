import base64
import json
import shutil
import subprocess

import pytest
from selenium import webdriver
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from reports import write_reports

FLAGS = ("--headless=new", "--no-sandbox", "--disable-dev-shm-usage", "--disable-background-networking")
SHOWN = "return [...document.querySelectorAll(arguments[0])].filter(node => node.checkVisibility())"


class Reader(webdriver.Chrome):
    """A browser, with what a reader does in it. Only what is visible counts."""

    def one(self, selector):
        return self.execute_script(SHOWN, selector)[0]

    def each(self, selector, expression):
        return self.execute_script(f"{SHOWN}.map(node => {expression})", selector)

    def texts(self, selector):
        return [" ".join(text.split()) for text in self.each(selector, "node.innerText ?? node.textContent")]

    def click(self, selector):
        element = self.one(selector)
        self.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()

    def choose(self, name, text):
        Select(self.one(f"#{name}")).select_by_visible_text(text)

    def wait_for(self, selector):
        return WebDriverWait(self, 20, 0.05).until(lambda _: self.texts(selector))

    def resize(self, width, height):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)

    def print_to(self, file):
        """On A4, without backgrounds, as the print dialogue does by default. Gives each page's text."""
        paper = {"paperWidth": 8.27, "paperHeight": 11.69}
        file.write_bytes(base64.b64decode(self.execute_cdp_cmd("Page.printToPDF", paper)["data"]))
        text = subprocess.run(["pdftotext", "-raw", file, "-"], capture_output=True, check=True).stdout
        return [" ".join(page.split()) for page in text.decode().split("\f")]


@pytest.fixture(scope="session")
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
        with Reader(options, webdriver.ChromeService(driver)) as chrome:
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
        browser.get("data:,")
        browser.resize(1366, 768)
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {})
        browser.get_log("performance")
        browser.get(page.as_uri())
        return browser

    yield open_
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = {e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"}
    assert {url for url in urls if not url.startswith("data:")} == {page.as_uri()}
